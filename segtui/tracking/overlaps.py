"""How well the objects of two mask sequences agree, gathered a frame at a time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from segtui.metrics.overlap import Overlap


class Overlaps:
    """A pair's IoU is its mean over the frames in which either is visible, so an absent object earns nothing."""

    def __init__(self) -> None:
        self.frames = 0
        self.true: Counter[int] = Counter()  # for each object, the frames in which it is visible
        self.found: Counter[int] = Counter()
        self._both: Counter[tuple[int, int]] = Counter()
        self._sums: defaultdict[tuple[int, int], float] = defaultdict(float)

    def add(self, true: np.ndarray, found: np.ndarray) -> dict[tuple[int, int], float]:
        """Returns this frame's IoU for each pair of ids that overlap. Void pixels of `true` do not count."""
        counted = ((true > 0) | (found > 0)) & (true >= 0)
        codes, sizes = np.unique(true[counted].astype(np.int64) << 32 | found[counted], return_counts=True)
        shared = {divmod(code, 1 << 32): size for code, size in zip(codes.tolist(), sizes.tolist(), strict=True)}
        true_areas: Counter[int] = Counter()
        found_areas: Counter[int] = Counter()
        for (t, f), size in shared.items():
            true_areas[t] += size
            found_areas[f] += size
        ious = {
            (t, f): float(Overlap(size, true_areas[t], found_areas[f]).iou)
            for (t, f), size in shared.items()
            if t and f
        }
        self.frames += 1
        self.true.update(t for t in true_areas if t)
        self.found.update(f for f in found_areas if f)
        self._both.update((t, f) for t in true_areas if t for f in found_areas if f)
        for pair, iou in ious.items():
            self._sums[pair] += iou
        return ious

    def iou(self, true: int, found: int) -> float:
        either = self.true[true] + self.found[found] - self._both[true, found]
        return self._sums.get((true, found), 0.0) / either if either else 0.0

    def matching(self, found: Sequence[int] | None = None) -> dict[int, int]:
        """True id to found id, one to one, for the highest total IoU."""
        from scipy.optimize import linear_sum_assignment  # slow to import

        true, found = sorted(self.true), sorted(self.found) if found is None else found
        table = np.array([self.iou(t, f) for t in true for f in found]).reshape(len(true), len(found))
        pairs = zip(*linear_sum_assignment(table, maximize=True), strict=True)
        return {true[row]: found[column] for row, column in pairs if table[row, column] > 0}
