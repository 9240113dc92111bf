"""The images to label, with the labels that they come with: of a dataset, a plain folder or a review."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from segtui.config.labels import LabelOptions
from segtui.data.classes import IGNORE, Class, default_colour
from segtui.data.dataset import Case, Dataset, open_dataset
from segtui.data.formats.label_folder.stored import CLASS, HIGHEST_NUMBER, NUMBER, blank_cells
from segtui.data.formats.reader import UnknownLayout, Unlabelled
from segtui.data.instances import Instances
from segtui.data.labels.class_tables import ClassTable
from segtui.data.rasters import RASTER_SUFFIXES, list_rasters, raster_stem
from segtui.data.video import VIDEO_SUFFIXES, video_info
from segtui.errors import InputError
from segtui.inference.items.images import Images
from segtui.review.index import Origin, Review, ScoredImage
from segtui.review.maps import Maps, slice_maps
from segtui.review.objects import objects_of, of_each

_DATASET_FILES = (".json", ".yaml", ".yml")


@dataclass(frozen=True, eq=False)
class Item:
    name: str
    origin: Origin
    original: Callable[[], np.ndarray] | None = None  # reads its labels as cells, with the collection's class ids


@dataclass(frozen=True)
class Collection:
    items: Sequence[Item]
    classes: Sequence[Class] = ()
    has_objects: bool = False
    intensity: dict[str, Any] | None = None  # if one is known to suit them all
    is_dataset: bool = False  # `train` can read it beside the new labels
    is_ranked: bool = False  # the first are those to label first
    bands: int | None = None  # that a model takes, for a TIFF that leaves open what its planes are

    @classmethod
    def of_dataset(cls, options: LabelOptions) -> Collection | None:
        """None if the data has no labels."""
        data = options.data
        if data and data.is_file() and data.suffix.lower() not in _DATASET_FILES:
            return None
        try:
            dataset = open_dataset(options.model_copy(update={"skip_unlabelled": True}), _Quiet())
        except InputError as error:
            if isinstance(error, UnknownLayout | Unlabelled) and not options.masks:
                return None
            advice = f"{error.advice}\nTo label its images from nothing, set original_labels=false."
            raise InputError(error.message, advice.strip()) from None
        repeats = Counter(case.name for case in dataset.cases)
        items = [
            Item(_tidy(f"{split}/{case.name}" if repeats[case.name] > 1 else case.name), Origin.of(case.raster), read)
            for split, cases in dataset.splits.items()
            for case, read in ((case, partial(_cells_of_case, case)) for case in cases)
        ]
        has_objects = dataset.cases[0].slices[0].read_instances() is not None
        items += _without_labels(dataset)
        return cls(items, dataset.classes, has_objects, dataset.intensity.to_json(), is_dataset=True)

    @classmethod
    def of_images(cls, data: Path, bands: int | None) -> Collection:
        """Whatever `predict` takes. Each frame of a clip is an image."""
        images, items = Images(data, bands or 1), []
        for entry in images.entries:
            name, (path, *more) = images.locate(entry)
            stem = _tidy(images.mask_stem(name))
            if path.suffix.lower() in set(VIDEO_SUFFIXES) - set(RASTER_SUFFIXES):
                frames = range(video_info(path).frames or 1)
                items += [Item(f"{stem}/{frame:05}", Origin(str(path), frame=frame)) for frame in frames]
            else:
                items.append(Item(stem, Origin(str(path), more=tuple(map(str, more)))))
        return cls(items, bands=bands)

    @classmethod
    def of_review(cls, review: Review) -> Collection:
        """They start from the very labels that the review shows."""
        first = {name: place for place, name in enumerate(review.to_label)}
        items = [
            Item(_name_of(entry), entry.origin, partial(_cells_of_entry, review, entry) if review.has_truth else None)
            for entry in sorted(review.images, key=lambda entry: first.get(entry.name, len(first)))
            if entry.origin
        ]
        classes = [Class(one.id, one.name, one.colour) for one in review.labels if one.id in (one.members or [one.id])]
        has_objects = any(entry.shows_objects for entry in review.images)
        return cls(items, classes, has_objects, review.intensity, is_ranked=True)

    def with_classes(self, table: ClassTable) -> Collection:
        classes = [Class(one.id, one.name, one.colour or default_colour(one.id)) for one in table.entries]
        return dataclasses.replace(self, classes=classes)

    def in_turn(self) -> Sequence[Item]:
        """Neighbours in a folder are often frames of one video, so each is far from those before it."""
        if self.is_ranked:
            return self.items
        return [self.items[place] for place in sorted(range(len(self.items)), key=lambda n: f"{n:032b}"[::-1])]


class _Quiet:
    """`check-data` tells of a dataset's faults. Here they are to be mended."""

    def phase(self, name: str, total: float | None = None, unit: str = "") -> None: ...
    def step(self, *, advance: float = 1) -> None: ...
    def warn(self, key: str, message: str) -> None: ...


def _tidy(name: str) -> str:
    """As a path within the folder of labels, with no part of it hidden."""
    return "/".join(part.lstrip(".") or "_" for part in name.split("/"))


def _name_of(entry: ScoredImage) -> str:
    assert entry.origin
    path, frame = Path(entry.origin.path), entry.origin.frame
    if frame is not None:
        return _tidy(f"{path.stem}/{frame:05}")
    return _tidy(entry.name.removesuffix(path.name.removeprefix(raster_stem(path))))


def _without_labels(dataset: Dataset) -> Iterator[Item]:
    used = {part.path for case in dataset.cases for part in (case.raster, *case.raster.more)}
    used |= {case.labels[0].path for case in dataset.cases}
    for listing in dataset.listings.values():
        if listing.root and f"unlabelled-{listing.source}" in listing.notes:
            for path in (path for path in list_rasters(listing.root) if path not in used):
                used.add(path)
                name = (path.parent.relative_to(listing.root) / raster_stem(path)).as_posix()
                yield Item(_tidy(name), Origin(str(path)))


def _cells_of_case(case: Case) -> np.ndarray:
    cells = blank_cells((case.raster.slices, *case.raster.shape))
    for labels, one in zip(cells[CLASS], case.slices, strict=True):
        labels[:] = one.read_labels()
    if cuts := [found.take(~found.crowd) for one in case.slices if (found := one.read_instances()) is not None]:
        objects = Instances.stacked(cuts) if case.raster.is_stack else cuts[0]
        # Where objects of two classes overlap, the classes say which is in front.
        for class_id in np.unique(objects.class_ids):
            own = np.flatnonzero(objects.class_ids == class_id)
            numbers = objects.take(own).painted(_checked(own + 1, case.name))
            np.copyto(cells[NUMBER], numbers, where=cells[CLASS] == class_id)
    return cells


def _cells_of_entry(review: Review, entry: ScoredImage) -> np.ndarray:
    def truth(of: ScoredImage) -> np.ndarray:
        slices = slice_maps(review, of) if of.tally or of.volume else [Maps(review, of)]
        rows = [np.repeat(runs[1], runs[0]) for maps in slices for _, runs in maps.bands()]
        return np.concatenate(rows).reshape(-1, *of.shape)

    labels = truth(replace(entry, tally=None))
    cells = blank_cells(labels.shape)
    if entry.shows_objects:
        numbers = truth(entry) if entry.tally else labels
        cells[NUMBER] = _checked(numbers.clip(min=0), entry.name)
    if entry.objects is not None:  # only the objects that were prompted are known
        labels = np.where(labels > 0, of_each(objects_of(review, entry)["class_id"], labels), IGNORE)
    cells[CLASS] = labels
    return cells


def _checked(numbers: np.ndarray, name: str) -> np.ndarray:
    if numbers.max(initial=0) > HIGHEST_NUMBER:
        raise InputError(f"{name} has over {HIGHEST_NUMBER:,} objects, which is the limit.", "Cut it into parts.")
    return numbers.astype(np.int16)
