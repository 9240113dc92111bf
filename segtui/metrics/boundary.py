"""How far predicted outlines are from labelled ones, by MONAI's definitions but without torch.

A class's outline is those of its pixels that have a side on another class, on ignored pixels or on the image's border.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from segtui.data.classes import IGNORE, Region

MOST_POINTS = 20_000_000  # on the outlines of one image or volume; a search tree of them takes about 1 GB
_PIXELS_AT_ONCE = 1 << 22


@dataclass(frozen=True, slots=True)
class BoundaryScore:
    """A class that is only labelled, or only predicted, scores 0 and is infinitely far away."""

    f_score: float
    surface_dice: float
    hd95: float


class Outlines:
    """The outlines of one image or, given a `spacing` of three (slice, row, column), the surfaces of one volume.

    A volume is added a slice at a time, in order, and only three of its slices are held.
    """

    def __init__(self, spacing: Sequence[float] = (1, 1), regions: Sequence[Region] = ()) -> None:
        self._spacing, self._shape = spacing, (0, 0)
        self._unions = [one for one in regions if one.members != (one.id,)]
        self._parts = {part for one in self._unions for part in one.members} - {one.id for one in regions}
        # For the labels and for the prediction: the classes, and then each union, as unions may overlap.
        self._sides = [[_Side(in_3d=len(spacing) == 3) for _ in range(1 + len(self._unions))] for _ in range(2)]

    def add(self, truth: np.ndarray, predicted: np.ndarray, index: int = 0) -> None:
        self._shape, nothing = truth.shape, np.int16(IGNORE)
        for (classes, *unions), ids in zip(
            self._sides, (truth, np.where(truth == IGNORE, nothing, predicted)), strict=True
        ):
            classes.add(ids, index)
            for side, one in zip(unions, self._unions, strict=True):
                side.add(np.where(np.isin(ids, one.members), np.int32(one.id), nothing), index)

    def scores(self, tolerance: float) -> dict[int, BoundaryScore] | None:
        """By class id, for the classes that are labelled or predicted. None if the outlines are too long to measure."""
        true, predicted = map(self._points, self._sides)
        if true is None or predicted is None:
            return None
        scores = dict.fromkeys(true.keys() | predicted.keys(), BoundaryScore(0, 0, math.inf))
        for one in true.keys() & predicted.keys():
            there, back = self._distances(predicted[one], true[one]), self._distances(true[one], predicted[one])
            precision, recall = float(np.mean(there <= tolerance)), float(np.mean(back <= tolerance))
            scores[one] = BoundaryScore(
                f_score=2 * precision * recall / (precision + recall) if precision else 0.0,
                surface_dice=(precision * len(there) + recall * len(back)) / (len(there) + len(back)),
                hd95=float(max(np.percentile(there, 95), np.percentile(back, 95))),
            )
        return scores

    def _points(self, sides: Sequence[_Side]) -> dict[int, np.ndarray] | None:
        points: dict[int, np.ndarray] = {}
        for side in sides:
            if (own := side.finish()) is None:
                return None
            points |= own
        return {one: own for one, own in points.items() if one not in self._parts}

    def _distances(self, points: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """From each point to the nearest target. Both are sorted, which finds the shared ones without a search."""
        distances = np.zeros(len(points), np.float32)
        apart = targets.take(np.searchsorted(targets, points), mode="clip") != points
        if apart.any():
            tree = KDTree(self._places(targets), leafsize=32, balanced_tree=False)
            distances[apart] = tree.query(self._places(points[apart]))[0]
        return distances

    def _places(self, points: np.ndarray) -> np.ndarray:
        height, width = self._shape
        axes = points // (height * width), points // width % height, points % width
        return np.column_stack(axes[-len(self._spacing) :]) * np.array(self._spacing, float)


class _Side:
    """The outline pixels of the labels, or of the prediction, as flat indices by class id."""

    def __init__(self, in_3d: bool) -> None:
        self.shape = 0, 0
        self._in_3d = in_3d
        self._slices: dict[int, np.ndarray] = {}
        self._points: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        self._count = 0

    def add(self, ids: np.ndarray, index: int) -> None:
        self.shape = ids.shape
        last = max(self._slices, default=None)
        self._slices[index] = ids
        if last is not None:
            self._trace(last)
            self._slices = {last: self._slices[last], index: ids}

    def finish(self) -> dict[int, np.ndarray] | None:
        if self._slices:
            self._trace(max(self._slices))
            self._slices = {}
        if self._count > MOST_POINTS:
            return None
        return {one: np.concatenate(parts) for one, parts in self._points.items()}

    def _trace(self, index: int) -> None:
        (height, width), ids = self.shape, self._slices[index]
        step = max(_PIXELS_AT_ONCE // width, 1)
        for top in range(0, height, step):
            if self._count > MOST_POINTS:
                return
            rows, above = slice(top, top + step), min(top, 1)
            edges = _edges(ids[top - above : top + step + 1])[above : above + step]
            for neighbour in map(self._slices.get, (index - 1, index + 1)) if self._in_3d else ():
                edges |= True if neighbour is None else neighbour[rows] != ids[rows]
            edges &= ids[rows] != IGNORE
            points, owners = np.flatnonzero(edges) + (index * height + top) * width, ids[rows][edges]
            self._count += len(points)
            for one in np.unique(owners).tolist():
                self._points[one].append(points[owners == one])


def _edges(ids: np.ndarray) -> np.ndarray:
    edges = np.ones(ids.shape, bool)
    down, across = ids[1:, 1:-1] != ids[:-1, 1:-1], ids[1:-1, 1:] != ids[1:-1, :-1]
    edges[1:-1, 1:-1] = down[1:] | down[:-1] | across[:, 1:] | across[:, :-1]
    return edges
