"""A case is one labelled photo, stack or volume. Whatever works on flat images takes its slices."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Protocol

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.instances import Instances
from segtui.data.labels.class_mapping import ClassMapping
from segtui.data.labels.listing import Labels
from segtui.data.masks.coded import CodedMask, is_blank
from segtui.data.rasters import Raster
from segtui.data.rasters.familiar import Look
from segtui.data.rasters.geometry import Geometry
from segtui.data.rasters.header import Window, within
from segtui.data.rasters.recent import recent
from segtui.data.rle import RunMask
from segtui.errors import InputError


@dataclass(frozen=True, slots=True)
class LabelCounts:
    """What the labels of one slice hold."""

    pixels: Mapping[int, int]  # of each class id that occurs
    objects: int  # where the labels do not tell objects apart, each class but the background is one
    crowds: int
    digest: str  # of the classes
    outlines: int  # a checksum of the objects, where they are shapes
    recovered: bool  # from a blurred mask
    border_class: int | None  # the class id, or IGNORE, that holds most of a mask's border


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    """It holds no pixels and no open file, so it can be pickled."""

    name: str  # unique within its split
    group: str  # shared by cases that a split must not part: those of one patient or video, and copies
    raster: Raster
    digest: str  # of the image's files
    mapping: ClassMapping
    labels: Sequence[Labels]  # of each slice
    counts: Sequence[LabelCounts]  # of each slice
    coco_id: str | None = None
    painted: Sequence[np.ndarray] | None = None  # whether each slice, row and column is labelled, if only some are
    look: Look | None = None
    has_objects: bool = False  # its labels tell objects apart
    is_relabelled: bool = False  # a later dataset has given it other labels
    beneath: Case | None = None  # the same image, whose labels hold wherever these have none

    @property
    def path(self) -> Path:
        return self.raster.path

    @property
    def geometry(self) -> Geometry:
        return self.raster.geometry

    @property
    def slices(self) -> list[Slice]:
        indices = range(len(self.labels)) if self.raster.is_stack else [None]
        return [Slice(self, index) for index in indices]

    @property
    def pixels(self) -> Counter[int]:
        """Of each class id that occurs."""
        return class_pixels(self.counts)


@dataclass(frozen=True, slots=True)
class Slice:
    """One flat image of a case. A photo is its own only slice, with the index None."""

    case: Case
    index: int | None
    spacing = None  # flat images are not resized by the size of their pixels

    @property
    def name(self) -> str:
        return self.case.name if self.index is None else f"{self.case.name}:{self.index}"

    @property
    def raster(self) -> Raster:
        return self.case.raster

    @property
    def path(self) -> Path:
        return self.case.path

    @property
    def shape(self) -> tuple[int, int]:
        return self.case.raster.shape

    @property
    def digest(self) -> str:
        """Checkpoints list these, to know what they trained on."""
        if self.index is None:
            return self.case.digest
        return hashlib.sha256(f"{self.case.digest} {self.index}".encode()).hexdigest()[:32]

    @property
    def labels(self) -> Labels:
        return self.case.labels[self.index or 0]

    @property
    def counts(self) -> LabelCounts:
        return self.case.counts[self.index or 0]

    @property
    def pixels(self) -> Mapping[int, int]:
        return self.counts.pixels

    @property
    def slices(self) -> list[Slice]:
        return [self]

    def by_slice(self, values: np.ndarray) -> np.ndarray:
        return values[None]

    def read_raw(self, window: Window | None = None) -> np.ndarray:
        """[h, w, bands] in the file's own number type."""
        return self.raster.read(self.index, window)

    def read_labels(self, window: Window | None = None) -> np.ndarray:
        """int16 [h, w] of class ids and IGNORE."""
        own = self._own_labels(window)
        if self.case.beneath is None:
            return own
        return np.where(own == IGNORE, Slice(self.case.beneath, self.index).read_labels(window), own)

    def _own_labels(self, window: Window | None = None) -> np.ndarray:
        coded = self._coded() if window is None else recent("coded", self.labels.path, self.labels, self._coded)
        ids = self._class_ids(coded)
        labels = coded.translated(ids, np.int16, window)
        if (painted := self.case.painted) and not painted[0][self.index]:
            rows, columns = within(window, self.shape)
            ids |= {code: IGNORE for code, marking in coded.markings.items() if is_blank(marking)}
            return np.where(
                painted[1][rows, None] | painted[2][columns], labels, coded.translated(ids, np.int16, window)
            )
        return labels

    def read_instances(self, *, or_classes: bool = False) -> Instances | None:
        """None where the labels do not tell objects apart, unless each class is then to count as one object."""
        own = self._own_instances(or_classes)
        if self.case.beneath is None or (older := Slice(self.case.beneath, self.index).read_instances()) is None:
            return own
        # An earlier object stays unless most of it has become another class, or part of a new object.
        labels, new = self._own_labels(), own.take(~own.crowd) if own else None
        taken = new.id_map() > 0 if new else np.zeros(self.shape, bool)
        kept = []
        for one in older:
            box, pixels = one.mask.cropped()
            lost = taken[box] | ~np.isin(labels[box], (IGNORE, one.class_id))
            kept.append(2 * np.count_nonzero(lost & pixels) < one.mask.area)
        older = older.take(np.array(kept, bool))
        if not new:
            return older
        return Instances.joined([older, replace(new, properties={"value": -new.properties["value"]})], self.shape)

    def _own_instances(self, or_classes: bool) -> Instances | None:
        mapping = self.case.mapping
        if (shapes := self.labels.instances()) is not None:
            kept = [one for one in shapes if mapping.is_object(mapping.ids.get(one.marking, IGNORE))]
            class_ids, crowd = [mapping.ids[one.marking] for one in kept], [one.crowd for one in kept]
            masks, values = [RunMask.from_coco(one.rle) for one in kept], [one.value for one in kept]
            return Instances.of_masks(masks, self.shape, class_ids, crowd=crowd, value=values)
        if not (mapping.numbers_objects or or_classes):
            return None
        coded = self._coded()
        objects = {code: number for code, number in self._class_ids(coded).items() if mapping.is_object(number)}
        return coded.instances(objects)

    def _coded(self) -> CodedMask:
        return self.labels.coded(exact=not self.counts.recovered)

    def _class_ids(self, coded: CodedMask) -> dict[int, int]:
        try:
            return {code: self.case.mapping.ids[marking] for code, marking in coded.markings.items()}
        except KeyError:
            raise InputError(f"{self.labels.path} has changed since it was checked.", "Start the run again.") from None


def laid_over(case: Case, beneath: Case) -> Case:
    """A few strokes on an image must not wipe out the whole mask that another dataset has for it."""
    case, counts = replace(case, beneath=beneath, has_objects=case.has_objects or beneath.has_objects), []
    for one, older in zip(case.slices, beneath.counts, strict=True):
        pixels, objects = np.bincount(one.read_labels().ravel() - IGNORE)[1:], one.read_instances()
        crowds = int(objects.crowd.sum()) if objects else 0
        counted = replace(
            one.counts,
            pixels={int(class_id): int(pixels[class_id]) for class_id in np.flatnonzero(pixels)},
            objects=max(one.counts.objects, older.objects) if objects is None else len(objects) - crowds,
            crowds=crowds,
            digest=hashlib.sha256((one.counts.digest + older.digest).encode()).hexdigest()[:16],
            outlines=one.counts.outlines ^ older.outlines,
        )
        counts.append(counted)
    return replace(case, counts=counts)


class Counted(Protocol):
    @property
    def pixels(self) -> Mapping[int, int]: ...


def slices_of(cases: Iterable[Case]) -> list[Slice]:
    return [one for case in cases for one in case.slices]


def class_pixels(labelled: Iterable[Counted]) -> Counter[int]:
    totals: Counter[int] = Counter()
    for one in labelled:
        totals.update(one.pixels)
    return +totals


def hold_out(cases: Sequence[Case], share: float, seed: int) -> tuple[list[Case], list[Case]]:
    """The cases to train on and those to validate with. Each group stays on one side."""
    sizes = Counter(case.group for case in cases)
    groups = list(sizes)
    count = min(max(round(share * len(groups)), 1), len(groups) - 1) if share else 0
    drawn = [groups[place] for place in np.random.default_rng(seed).permutation(len(groups))]
    # A group that is most of the data would leave little to learn from, so it is drawn last.
    drawn.sort(key=lambda group: sizes[group] > max(2 * share * len(cases), 1))
    enough = bisect_left(list(accumulate(sizes[group] for group in drawn)), share * len(cases) / 2) + 1
    if share and sizes[drawn[min(enough, len(drawn)) - 1]] <= len(cases) / 2:  # small groups must not leave one image
        count = min(max(count, enough), len(drawn) - 1)
    held = set(drawn[:count])
    return [case for case in cases if case.group not in held], [case for case in cases if case.group in held]
