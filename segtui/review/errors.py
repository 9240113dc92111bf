"""Which pixels are missed, false or of the wrong class, how many, and where the largest patches of them lie."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from segtui.config.install import require_complete
from segtui.data.classes import IGNORE
from segtui.review.index import Box, Review, ScoredImage
from segtui.review.maps import Maps, PlaneMaps, maps_of
from segtui.review.objects import objects_of, of_each
from segtui.review.planes import Plane

MOST_PATCHES = 50
_GRID_SIDE = 2048


class Kind(IntEnum):
    NOTHING = 0  # rightly found to hold nothing of interest
    FOUND = 1
    IGNORED = 2
    MISSED = 3
    FALSE = 4
    WRONG = 5
    MERGED = 6
    SPLIT = 7


PIXEL_ERRORS = (Kind.MISSED, Kind.FALSE, Kind.WRONG)
ERRORS = (Kind.MISSED, Kind.FALSE, Kind.MERGED, Kind.SPLIT, Kind.WRONG)


@dataclass(frozen=True)
class Patch:
    """Errors of one kind that touch, or a wrong object."""

    kind: Kind
    pixels: int
    box: Box
    point: tuple[int, int]  # the row and column of one of them, well inside
    text: str
    position: int | None = None  # of the point along the axis through the plane, if it may be another


class Errors:
    """With a class, only that class is of interest: the rest counts as background. A volume is seen in one plane."""

    def __init__(
        self, review: Review, entry: ScoredImage, class_id: int | None = None, plane: Plane | None = None
    ) -> None:
        self.review, self.entry, self.class_id, self.plane = review, entry, class_id, plane
        self.shape = plane.shape if plane else entry.shape
        self._union = review.classes[class_id].members if class_id in review.classes else ()

    @cached_property
    def maps(self) -> Maps | PlaneMaps:
        return maps_of(self.review, self.entry, self.plane)

    def of_interest(self, labels: np.ndarray) -> np.ndarray:
        if self.entry.shows_objects:
            class_ids = objects_of(self.review, self.entry)["class_id"]
            return (labels > 0) & (self.class_id is None or of_each(class_ids == self.class_id, labels))
        if self.class_id is not None:
            return np.isin(labels, self._union) if self._union else labels == self.class_id
        return (labels != IGNORE) & (labels != self.review.background)

    def kinds(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        true, found = self.of_interest(truth), self.of_interest(predicted)
        if self.class_id is None:
            true |= predicted == IGNORE  # to give a pixel no class at all misses even the background
        cases = {
            Kind.IGNORED: truth == IGNORE,
            Kind.FOUND: true & (found if self._union else truth == predicted),
            Kind.WRONG: true & found,
            Kind.MISSED: true,
            Kind.FALSE: found,
        }
        return np.select(list(cases.values()), list(map(np.uint8, cases)), np.uint8(Kind.NOTHING))

    def counts(self) -> Counter[Kind]:
        totals = sum(np.bincount(self.kinds(*runs[1:]), runs[0], len(Kind)) for _, runs in self.maps.bands())
        return Counter(dict(zip(Kind, map(int, np.asarray(totals)), strict=True)))

    def possible(self, counts: Counter[Kind]) -> list[Kind]:
        """The kinds for a legend. With no background none is missed or false, and with one class none is wrong."""
        backed = self.class_id is not None or self.entry.shows_objects or self.review.background is not None
        return [kind for kind in PIXEL_ERRORS if counts[kind] or (kind != Kind.WRONG) == backed]

    def name(self, kind: Kind) -> str:
        noun = self.review.noun if self.entry.objects is None else "object"
        return f"wrong {noun}" if kind == Kind.WRONG else kind.name.lower()

    def amount(self, counts: Counter[Kind], kind: Kind) -> str:
        """A share of the scored pixels, where a few never read as none. A scan is mostly air, so it has a count."""
        if self.entry.volume:
            return f"{counts[kind]:,}"
        if not (scored := counts.total() - counts[Kind.IGNORED]):
            return "n/a"
        return "<0.1%" if 0 < counts[kind] < scored / 1000 else f"{counts[kind] / scored:.1%}"

    def label_name(self, label: int, ignored: str = "nothing") -> str:
        if label == IGNORE:
            return ignored
        if not self.entry.shows_objects:
            return self.review.class_name(label)
        class_ids = objects_of(self.review, self.entry)["class_id"]
        return f"{self.review.class_name(int(class_ids[label]))} {label}" if 0 < label < len(class_ids) else "nothing"

    def patches(self) -> list[Patch]:
        """Largest first. A large image is searched in cells of several pixels, so patches that nearly touch are one."""
        require_complete("Finding the largest error")
        from scipy import ndimage  # it takes a while to import, and only a jump needs it

        step = -(-max(self.shape) // _GRID_SIDE)
        grids, found = self._grids(step), []
        for kind, grid in grids.items():
            numbers, _ = ndimage.label(grid, np.ones((3, 3)))
            sizes, places = np.bincount(numbers.ravel(), grid.ravel())[1:], ndimage.find_objects(numbers)
            largest = np.argsort(-sizes, kind="stable")[:MOST_PATCHES]
            found += [(int(sizes[index]), kind, numbers, index + 1, places[index]) for index in largest]
        patches = []
        for pixels, kind, numbers, number, place in sorted(found, key=lambda each: -each[0])[:MOST_PATCHES]:
            depth = ndimage.distance_transform_cdt(np.pad(numbers[place] == number, 1))[1:-1, 1:-1]
            deepest = np.argwhere(depth == depth.max())
            row, column = deepest[len(deepest) // 2] + [place[0].start, place[1].start]
            top, left = (side.start * step for side in place)
            bottom, right = (min(side.stop * step, end) for side, end in zip(place, self.shape, strict=True))
            point = self._pixel_in_cell(kind, row * step, column * step, step)
            box = top, left, bottom - top, right - left
            patches.append(Patch(kind, pixels, box, point, f"{pixels:,} px {self.name(kind)}"))
        return patches

    def _grids(self, step: int) -> dict[Kind, np.ndarray]:
        """For each kind of error, its pixels in each cell."""
        height, width = self.shape
        grids = {kind: np.zeros((-(-height // step), -(-width // step)), np.int32) for kind in PIXEL_ERRORS}
        for top, runs in self.maps.bands():
            kinds = np.repeat(self.kinds(*runs[1:]), runs[0]).reshape(-1, width)
            for kind, grid in grids.items():
                rows, columns = np.nonzero(kinds == kind)
                np.add.at(grid, ((rows + top) // step, columns // step), np.int32(1))
        return grids

    def _pixel_in_cell(self, kind: Kind, top: int, left: int, step: int) -> tuple[int, int]:
        height, width = self.shape
        rows, columns = np.arange(top, min(top + step, height)), np.arange(left, min(left + step, width))
        row, column = np.argwhere(self.kinds(*self.maps.sample(rows, columns)) == kind)[0]
        return int(rows[row]), int(columns[column])
