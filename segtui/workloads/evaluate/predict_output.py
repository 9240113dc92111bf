"""The objects in an output of `predict`: label images in `ids/`, with their classes and scores in `objects.csv`."""

from __future__ import annotations

import csv
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from segtui.data.dataset import Dataset, Slice
from segtui.data.formats.class_files import OWN_FILE
from segtui.data.instances import Instances
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.predicted import PredictedMasks
from segtui.data.masks.coded import is_blank
from segtui.data.prediction import Prediction
from segtui.data.rasters import list_rasters, raster_stem
from segtui.errors import InputError
from segtui.record.storage.output import spreadsheet_text
from segtui.worker.reporter import Reporter
from segtui.workloads.evaluate.mask_files import own_classes
from segtui.workloads.evaluate.mask_folder import MaskFolder
from segtui.workloads.evaluate.model_classes import match_model
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.source import Source, Unusable

IDS, TABLE = "ids", "objects.csv"
_AXES = {"frame": "T"}  # the table heads any other axis with its letter


@dataclass(frozen=True)
class Output:
    root: Path
    part: Path  # the folder or file that is to be scored, within `ids/`

    @classmethod
    def at(cls, path: Path) -> Output | None:
        """If this is an output that has label images, a folder of its masks, or anything in its `ids/`."""
        for root in (path, *path.parents):
            if (root / OWN_FILE).is_file() and (root / IDS).is_dir():
                part = path.relative_to(root / IDS if path.is_relative_to(root / IDS) else root)
                return cls(root, part) if (root / IDS / part).exists() else None
        return None

    def class_masks(self) -> list[Path]:
        files = list_rasters(path) if (path := self.root / self.part).is_dir() else [path] * path.is_file()
        return [file for file in files if file.relative_to(self.root).parts[0] != IDS]


@dataclass
class _Listed:
    """The rows of one image or volume."""

    objects: dict[int, tuple[int, float]] = field(default_factory=dict)  # by id: the class id and the score
    by_slice: bool = False  # a model of flat images does not join the objects of a stack


_Place = tuple[tuple[str, int], ...]  # the series and time point, within which ids count from 1


class PredictedObjects(Source):
    has_objects = True

    def __init__(
        self, output: Output, dataset: Dataset, samples: Sequence[Slice], options: EvaluateOptions, report: Reporter
    ) -> None:
        own = own_classes(output.root)
        mapping, self._match = ClassMapping(own, {}), match_model(own, dataset, samples, options, report)
        self._things, self.classes = [one.id for one in own if mapping.is_object(one.id)], self._match.classes
        self._root, self._min_score = output.root, options.min_score
        self._ids = MaskFolder(output.root / IDS / output.part, dataset, samples, options.name_suffix, report)
        self.missing, self.advice, self._maps = self._ids.missing, self._ids.advice, None
        if files := output.class_masks():
            self._maps = MaskFolder(output.root / output.part, dataset, samples, options.name_suffix, report, files)
            self._masks = PredictedMasks(mapping, self._maps.markings.values(), options.palette)
        self._table: dict[str, dict[_Place, _Listed]] = {}
        if (output.root / TABLE).is_file():
            self._table = _read_table(output.root / TABLE, {spreadsheet_text(one.name): one.id for one in own})
        else:
            report.warn("no-table", f"{output.root} has no {TABLE}, so mask AP takes every object to be certain.")

    def predict(self, sample: Slice) -> tuple[Prediction, Sequence[str]]:
        labels, listed = None, self._listed(sample)
        strangers: Sequence[str] = []
        if self._maps and sample.path in self._maps.names:
            labels, strangers = self._masks.read(self._maps.read(sample))
        coded = self._ids.read(sample, exact=True)
        found = coded.instances({code: 1 for code, marking in coded.markings.items() if not is_blank(marking)})
        rows = [
            listed.objects.get(value) or (self._class_under(found, place, labels, sample), 1.0)
            for place, value in enumerate(found.properties["value"].tolist())
        ]
        class_ids, scores = np.array(rows).reshape(-1, 2).T
        found = replace(found, class_ids=class_ids.astype(np.int64), scores=scores)
        if labels is None:
            labels = found.take(scores >= self._min_score).class_map()
        found = replace(found, properties={}) if listed.by_slice else found
        return Prediction(self._match.translated(labels), instances=self._match.objects(found)), strangers

    def _listed(self, sample: Slice) -> _Listed:
        path = (self._ids.folder / self._ids.names[sample.path]).relative_to(self._root / IDS)
        axes = sample.case.geometry.slice_axes
        steps = np.unravel_index(sample.index or 0, [axis.length for axis in axes] or [sample.raster.slices])
        here = {("series", sample.raster.series), *zip((axis.name for axis in axes), map(int, steps), strict=False)}
        places = self._table.get(spreadsheet_text(_stem(path)), {})
        return next((listed for place, listed in places.items() if here.issuperset(place)), _Listed())

    def _class_under(self, found: Instances, place: int, labels: np.ndarray | None, sample: Slice) -> int:
        """For an object that the table lacks, as one that somebody has drawn in since."""
        if len(self._things) == 1:
            return self._things[0]
        if labels is None:
            raise Unusable(f"Neither {TABLE} nor a mask of classes says what the objects of {sample.case.name} are.")
        box, pixels = found.masks[place].cropped()
        return max(self._things, key=lambda one: np.count_nonzero(labels[box][pixels] == one))


def _stem(path: Path) -> str:
    return path.with_name(raster_stem(path)).as_posix()


def _read_table(path: Path, class_ids: dict[str, int]) -> dict[str, dict[_Place, _Listed]]:
    """By each image's name both with and without its suffix, as its masks keep that where two names would clash."""
    images: dict[str, dict[_Place, _Listed]] = defaultdict(lambda: defaultdict(_Listed))
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        reader = csv.DictReader(file, restval="")
        try:
            axes = [name for name in reader.fieldnames or () if name in ("series", *_AXES) or len(name) == 1]
            for row in reader:
                place = tuple((_AXES.get(name, name), int(row[name])) for name in axes if row[name])
                listed = images[row["image"]][place]
                if not math.isfinite(score := float(row["score"] or 1)):
                    raise ValueError(row["score"])
                listed.objects[int(row["id"])] = class_ids[row["class"]], score
                listed.by_slice = bool(row.get("slice"))
        except (KeyError, ValueError, csv.Error):
            raise InputError(
                f"Line {reader.line_num} of {path} does not give an image, an id, a class of {OWN_FILE} and a score.",
                "Mend it, or run predict again.",
            ) from None
    return {_stem(Path(name)): places for name, places in images.items() if Path(name).name} | images
