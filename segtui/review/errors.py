"""Which pixels are missed, false or of the wrong class, how many, and where the largest patches of them lie."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from segtui.config.install import require_complete
from segtui.data.classes import IGNORE
from segtui.review.index import Box, Review, ScoredImage
from segtui.review.maps import Maps

MOST_PATCHES = 50
_GRID_SIDE = 2048


class Kind(IntEnum):
    NOTHING = 0  # rightly found to hold nothing of interest
    FOUND = 1
    IGNORED = 2
    MISSED = 3
    FALSE = 4
    WRONG = 5


ERRORS = (Kind.MISSED, Kind.FALSE, Kind.WRONG)


@dataclass(frozen=True)
class Patch:
    """Errors of one kind that touch."""

    kind: Kind
    pixels: int
    box: Box
    point: tuple[int, int]  # the row and column of one of them, well inside


def share_text(counts: Counter[Kind], kind: Kind) -> str:
    """Of the scored pixels. A few wrong pixels never read as none."""
    if not (scored := counts.total() - counts[Kind.IGNORED]):
        return "n/a"
    return "<0.1%" if 0 < counts[kind] < scored / 1000 else f"{counts[kind] / scored:.1%}"


class Errors:
    """With a class, only that class is of interest: the rest counts as background."""

    def __init__(self, review: Review, entry: ScoredImage, class_id: int | None = None) -> None:
        self.review, self.entry, self.class_id = review, entry, class_id
        self.maps = Maps(review, entry)

    def of_interest(self, labels: np.ndarray) -> np.ndarray:
        if (objects := self.entry.objects) is not None:
            chosen = [number for number, each in enumerate(objects, 1) if each == self.class_id]
            return labels > 0 if self.class_id is None else np.isin(labels, chosen)
        if self.class_id is not None:
            return labels == self.class_id
        return (labels != IGNORE) & (labels != self.review.background)

    def kinds(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        true, found = self.of_interest(truth), self.of_interest(predicted)
        if self.class_id is None:
            true |= predicted == IGNORE  # to give a pixel no class at all misses even the background
        cases = {
            Kind.IGNORED: truth == IGNORE,
            Kind.FOUND: true & (truth == predicted),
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
        backed = self.class_id is not None or self.entry.objects is not None or self.review.background is not None
        return [kind for kind in ERRORS if counts[kind] or (kind != Kind.WRONG) == backed]

    def patches(self) -> list[Patch]:
        """Largest first. A large image is searched in cells of several pixels, so patches that nearly touch are one."""
        require_complete("Finding the largest error")
        from scipy import ndimage  # it takes a while to import, and only a jump needs it

        step = -(-max(self.entry.shape) // _GRID_SIDE)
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
            bottom, right = (min(side.stop * step, end) for side, end in zip(place, self.entry.shape, strict=True))
            point = self._pixel_in_cell(kind, row * step, column * step, step)
            patches.append(Patch(kind, pixels, (top, left, bottom - top, right - left), point))
        return patches

    def _grids(self, step: int) -> dict[Kind, np.ndarray]:
        """For each kind of error, its pixels in each cell."""
        height, width = self.entry.shape
        grids = {kind: np.zeros((-(-height // step), -(-width // step)), np.int32) for kind in ERRORS}
        for top, runs in self.maps.bands():
            kinds = np.repeat(self.kinds(*runs[1:]), runs[0]).reshape(-1, width)
            for kind, grid in grids.items():
                rows, columns = np.nonzero(kinds == kind)
                np.add.at(grid, ((rows + top) // step, columns // step), np.int32(1))
        return grids

    def _pixel_in_cell(self, kind: Kind, top: int, left: int, step: int) -> tuple[int, int]:
        height, width = self.entry.shape
        rows, columns = np.arange(top, min(top + step, height)), np.arange(left, min(left + step, width))
        row, column = np.argwhere(self.kinds(*self.maps.sample(rows, columns)) == kind)[0]
        return int(rows[row]), int(columns[column])
