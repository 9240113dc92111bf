"""How well the objects of two mask sequences agree, gathered a frame at a time."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict

import numpy as np

from segtui.data.instances import Instances
from segtui.metrics.matching import Pairs, overlapping


class Overlaps:
    """A pair's IoU is its mean over the frames in which either is visible, so an absent object earns nothing."""

    def __init__(self) -> None:
        self.true: Counter[int] = Counter()  # for each object, the frames in which it is visible
        self.found: Counter[int] = Counter()
        self._both: Counter[tuple[int, int]] = Counter()
        self._sums: defaultdict[tuple[int, int], float] = defaultdict(float)

    def add(self, true: np.ndarray, found: np.ndarray) -> dict[tuple[int, int], float]:
        """Returns this frame's IoU for each pair of ids that overlap. Void pixels of `true` do not count."""
        objects = Instances.of_labels(true), Instances.of_labels(np.where(true < 0, 0, found))
        true_ids, found_ids = (side.properties["value"].tolist() for side in objects)
        pairs = overlapping(*objects)
        each = zip(pairs.true, pairs.found, pairs.ious.tolist(), strict=True)
        ious = {(true_ids[row], found_ids[column]): iou for row, column, iou in each}
        self.true.update(true_ids)
        self.found.update(found_ids)
        self._both.update(itertools.product(true_ids, found_ids))
        for pair, iou in ious.items():
            self._sums[pair] += iou
        return ious

    def iou(self, true: int, found: int) -> float:
        either = self.true[true] + self.found[found] - self._both[true, found]
        return self._sums.get((true, found), 0.0) / either if either else 0.0

    def matching(self) -> dict[int, int]:
        """True id to found id, one to one, for the highest total IoU."""
        ids = sorted(self._sums)
        true, found = np.array(ids, np.int64).reshape(-1, 2).T
        best = Pairs(true, found, np.array([self.iou(*pair) for pair in ids])).one_to_one()
        return dict(zip(best.true.tolist(), best.found.tolist(), strict=True))
