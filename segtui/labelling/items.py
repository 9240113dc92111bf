"""The images to label, with the labels that they come with: of a dataset, a plain folder or a review."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segtui.config.labels import LabelOptions
from segtui.data.classes import Class, default_colour
from segtui.data.dataset import Case, Dataset
from segtui.data.dataset.loading import read_sources
from segtui.data.dataset.sources import list_sources
from segtui.data.formats.label_folder.stored import CLASS, HIGHEST_NUMBER, NUMBER, blank_cells
from segtui.data.formats.reader import UnknownLayout, Unlabelled
from segtui.data.instances import Instances
from segtui.data.labels.class_tables import ClassTable
from segtui.data.rasters import RASTER_SUFFIXES, list_rasters, raster_stem
from segtui.data.video import VIDEO_SUFFIXES, video_info
from segtui.errors import InputError
from segtui.inference.items.images import Images
from segtui.review.index import Origin, Review, ScoredImage
from segtui.review.maps import Maps

_TRACKED = (Class(0, "background", default_colour(0)), Class(1, "object", default_colour(1)))
_DATASET_FILES = (".json", ".yaml", ".yml")


@dataclass(frozen=True, eq=False)
class Item:
    name: str
    origin: Origin
    original: Callable[[], np.ndarray] | None = None  # reads its labels as cells, with the collection's class ids
    is_held_out: bool = False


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
    def of_dataset(cls, options: LabelOptions, as_read: Sequence[LabelOptions] = ()) -> Collection | None:
        """None if the data has no labels. `as_read` are the options that a run read each of its datasets with."""
        data = options.data
        if data and data.is_file() and data.suffix.lower() not in _DATASET_FILES:
            return None
        try:
            sources = list_sources(options.model_copy(update={"skip_unlabelled": True}), as_read)
            dataset = read_sources(sources, _Quiet())
        except InputError as error:
            if isinstance(error, UnknownLayout | Unlabelled) and not options.masks:
                return None
            advice = f"{error.advice}\nTo label its images from nothing, set original_labels=false."
            raise InputError(error.message, advice.strip()) from None
        repeats, items = Counter(case.name for case in dataset.cases), []
        for split, cases in dataset.splits.items():
            for case in cases:
                name = _tidy(f"{split}/{case.name}" if repeats[case.name] > 1 else case.name)
                items.append(Item(name, Origin.of(case.raster), partial(_cells_of_case, case), split != "train"))
        has_objects = all(case.has_objects for case in dataset.cases)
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
        """For a run that read no dataset. The objects of a clip that was tracked start from their true masks."""
        is_tracked = review.noun == "object"
        items = [
            Item(_name_of(entry), entry.origin, partial(_cells_of_frame, review, entry) if is_tracked else None)
            for entry in review.images
            if entry.origin
        ]
        classes = [Class(one.id, one.name, one.colour) for one in review.labels if one.id in (one.members or [one.id])]
        has_objects = is_tracked or any(entry.shows_objects for entry in review.images)
        return cls(items, _TRACKED if is_tracked else classes, has_objects, review.intensity)

    def ranked_by(self, review: Review) -> Collection:
        """The review's images lead: those to label next, and then the worst."""
        first = {name: place for place, name in enumerate(review.to_label)}
        entries = sorted(review.images, key=lambda entry: first.get(entry.name, len(first)))
        places = {(one.origin.path, one.origin.frame): n for n, one in reversed([*enumerate(entries)]) if one.origin}
        items = sorted(self.items, key=lambda item: places.get((item.origin.path, item.origin.frame), len(entries)))
        return replace(self, items=items, is_ranked=True)

    def with_classes(self, table: ClassTable) -> Collection:
        classes = [Class(one.id, one.name, one.colour or default_colour(one.id)) for one in table.entries]
        return replace(self, classes=classes)

    def in_turn(self) -> Sequence[Item]:
        """Neighbours in a folder are often frames of one video, so each is far from those before it."""
        if self.is_ranked:
            return self.items
        spread = (self.items[place] for place in sorted(range(len(self.items)), key=lambda n: f"{n:032b}"[::-1]))
        return sorted(spread, key=lambda item: (item.original is not None, item.is_held_out))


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


def _cells_of_frame(review: Review, entry: ScoredImage) -> np.ndarray:
    numbers, _ = Maps(review, entry).sample(*map(np.arange, entry.shape))
    cells = blank_cells((1, *entry.shape))
    cells[CLASS], cells[NUMBER] = numbers.clip(max=1), _checked(numbers.clip(min=0), entry.name)
    return cells


def _checked(numbers: np.ndarray, name: str) -> np.ndarray:
    if numbers.max(initial=0) > HIGHEST_NUMBER:
        raise InputError(f"{name} has over {HIGHEST_NUMBER:,} objects, which is the limit.", "Cut it into parts.")
    return numbers.astype(np.int16)
