"""Predictions in a COCO file: a whole dataset, or a list of results as pycocotools takes it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segtui.data.classes import IGNORE, Class, default_colour
from segtui.data.dataset import Dataset, Slice
from segtui.data.formats.coco import MAX_FILE_BYTES
from segtui.data.formats.json_files import field, identifier, load_json
from segtui.data.instances import Instances
from segtui.data.labels.class_match import match_classes
from segtui.data.labels.listing import Shape
from segtui.data.labels.shapes import Shapes, compress, numbers
from segtui.data.masks.coded import Marking
from segtui.data.prediction import Prediction
from segtui.errors import InputError
from segtui.units import some_names
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.file_names import match_names
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.source import Source, Unusable, wrong_size

Entry = dict[str, Any]
_ADVICE = "Each predicted object needs an image_id, a category_id and a segmentation."


class CocoFile(Source):
    has_objects = True

    def __init__(
        self, path: Path, dataset: Dataset, samples: Sequence[Slice], options: EvaluateOptions, report: Reporter
    ) -> None:
        if stack := next((sample for sample in samples if sample.index is not None), None):
            raise InputError(f"{stack.path} is a stack, which COCO can't describe.", "Give the predictions as stacks.")
        document = load_json(path, MAX_FILE_BYTES, _ADVICE)
        document = {"annotations": document} if isinstance(document, list) else document
        if not isinstance(document, dict) or not isinstance(document.get("annotations"), list):
            raise InputError(f"{path} is neither a COCO dataset nor a list of COCO results.", _ADVICE)
        self._path, self._min_score = path, options.min_score
        self._background = min(dataset.mapping.backgrounds, default=IGNORE)
        self._objects: defaultdict[str, list[tuple[int, Entry]]] = defaultdict(list)  # by image id, with their places
        for place, entry in enumerate(document["annotations"]):
            self._objects[self._field(entry, "image_id", f"object {place}")].append((place, entry))
        self._images = self._by_id(document, "images")
        self._match_images(dataset, samples, options.name_suffix, report)
        self._match_categories(self._by_id(document, "categories"), dataset, options, report)

    def _field(self, entry: Any, key: str, where: str) -> str:
        try:
            return identifier(field(entry, key))
        except ValueError as error:
            raise InputError(f"{self._path}: {where} {error}.", _ADVICE) from None

    def _by_id(self, document: Entry, key: str) -> dict[str, Entry]:
        entries = document[key] if isinstance(document.get(key), list) else []
        found = {self._field(entry, "id", f"{key}[{place}]"): entry for place, entry in enumerate(entries)}
        if len(found) < len(entries):
            raise InputError(f"{self._path}: two of its {key} have the same id.", "Give each an id of its own.")
        return found

    def _match_images(self, dataset: Dataset, samples: Sequence[Slice], suffix: str, report: Reporter) -> None:
        """By file name where the file has names, else by the labels' own COCO ids, else by an id that is a name."""
        described = self._images or {key: own[0][1] for key, own in self._objects.items()}
        named = bool(described) and all(entry.get("file_name") for entry in described.values())
        if not named and all(sample.case.coco_id for sample in samples):
            self._ids = {sample.path: str(sample.case.coco_id) for sample in samples}
            if len(set(self._ids.values())) < len(samples):
                message = f"{self._path} has only image ids, and several splits use the same ones."
                raise InputError(message, "Set split to the one that it is of, or list its images by file_name.")
            self.missing = {
                one.path: f"{one.case.name} has no prediction."
                for one in samples
                if self._images and one.case.coco_id not in self._images
            }
            self.advice = "List every image in the file."
            known = {case.coco_id for case in dataset.cases}
            extra = [f"image_id {key}" for key in self._objects if key not in known]
        else:
            digits = {str(int(stem)): stem for one in samples if (stem := one.path.stem).isdecimal()}
            keys = {str(entry["file_name"]) if named else digits.get(key, key): key for key, entry in described.items()}
            if len(keys) < len(described):
                raise InputError(f"{self._path} gives two of its images the same file name.", "List each image once.")
            match = match_names(keys, dataset, samples, suffix)
            self._ids = {path: keys[name] for path, name in match.names.items()}
            # A list of results leaves out the images in which nothing was found.
            self.missing = match.missing if self._images else match.ambiguous
            self.advice = match.advice
            extra = [*match.extra, *(f"image_id {key}" for key in self._objects if key not in described)]
        empty = [one.case.name for one in samples if self._ids.get(one.path) not in self._objects]
        if not self._images and self._objects and len(empty) == len(samples):
            raise InputError(
                f"No object in {self._path} is of a scored image: it has image_id {some_names(list(self._objects))}.",
                "An image_id must be the image's id in the labels' COCO file, or its name. Check split too.",
            )
        if extra:
            report.warn("extra", f"These predictions are of no image, and are not scored: {some_names(extra)}.")
        if empty and not self._images:
            report.warn(
                "no-objects", f"{self._path.name} has no object for {some_names(empty)}, so all there counts as missed."
            )

    def _match_categories(
        self, categories: dict[str, Entry], dataset: Dataset, options: EvaluateOptions, report: Reporter
    ) -> None:
        """A list of results has no names, so its ids are the labels' own category ids, or else class ids."""
        self.classes = dataset.classes
        self._categories = dataset.category_ids or {str(one.id): one.id for one in dataset.classes}
        self._names = {key: f'"{entry["name"]}"' for key, entry in categories.items() if entry.get("name")}
        if not self._names:
            if options.class_map:
                raise InputError(f"class_map is set, but {self._path} names no classes.", "Add its categories.")
            return
        # Where the labels have no names either, a category stands for the class of its id.
        numbered = {int(key) if key.isdecimal() else -2 - place: key for place, key in enumerate(self._names)}
        given = [Class(number, str(categories[key]["name"]), default_colour(0)) for number, key in numbered.items()]
        match = match_classes(given, dataset.classes, options.class_pairs)
        self.classes, self._categories = match.classes, {numbered[number]: own for number, own in match.ids.items()}
        report.warn("predicted-classes", " ".join(match.notes))

    def predict(self, sample: Slice) -> tuple[Prediction, Sequence[str]]:
        key = self._ids.get(sample.path, "")
        shapes, strangers = Shapes(self._path, sample.shape), {}
        rles, class_ids, scores = [], [], []
        where = f"the image {key}"
        try:
            image = self._images.get(key, {})
            if image.get("height") and image.get("width"):
                size = tuple(int(side) for side in numbers([image["height"], image["width"]], "size"))
                if size != sample.shape:
                    raise wrong_size(f"{self._path}: {where}", size, sample)
            for place, entry in self._objects.get(key, ()):
                where = f"object {place}, of {sample.case.name},"
                category, score = identifier(field(entry, "category_id")), _score(entry)
                if "segmentation" not in entry or (
                    not entry["segmentation"] and entry.get("bbox") and entry.get("area") != 0
                ):
                    raise ValueError("has a box or less, and no mask")
                if (rle := compress(entry["segmentation"], sample.shape)) is None:
                    continue
                if (number := self._categories.get(category)) is None:
                    strangers[f"category {self._names.get(category, category)}"] = True
                elif number != IGNORE and str(entry.get("iscrowd")).lower() not in ("1", "true"):
                    rles.append(rle)
                    class_ids.append(number)
                    scores.append(score)
                if score >= self._min_score:
                    shapes.drawn.append(Shape(Marking(value=IGNORE if number is None else number), rle))
        except ValueError as error:
            raise Unusable(f"{self._path}: {where} {error}.") from None
        coded = shapes.coded()
        ids = {
            code: self._background if marking.value is None else marking.value
            for code, marking in coded.markings.items()
        }
        objects = Instances.of_coco(rles, sample.shape, class_ids, scores)
        return Prediction(coded.translated(ids, np.int16), instances=objects), list(strangers)


def _score(entry: Entry) -> float:
    try:
        score = float(1 if entry.get("score") is None else entry["score"])
    except (TypeError, ValueError, OverflowError):
        score = math.nan
    if not math.isfinite(score):
        raise ValueError("has a score that is no number")
    return score
