"""Objects that may overlap, as one true and one predicted map of object numbers."""

from __future__ import annotations

import statistics
from collections import defaultdict

import numpy as np

from segtui.data.classes import IGNORE


class Objects:
    """Each object is painted as it comes, so an image with hundreds of them never holds all their masks."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.classes: list[int] = []
        self._truth, self._right, self._wrong = np.zeros((3, *shape), np.int32)
        self._ignored = np.zeros(shape, bool)
        self._areas = [np.inf]
        self._ious: dict[int, list[float]] = defaultdict(list)

    def add(self, class_id: int, truth: np.ndarray | None, predicted: np.ndarray | None) -> None:
        """An object's true mask (below 0 where it is ignored) and the mask predicted for it. Either may be missing."""
        nothing = np.zeros(self._truth.shape, bool)
        true, ignored = (nothing, nothing) if truth is None else (truth > 0, truth < 0)
        found = nothing if predicted is None else (predicted > 0) & ~ignored
        self.classes.append(class_id)
        self._areas.append(float(np.count_nonzero(true) or np.count_nonzero(found)))
        self._ignored |= ignored
        self._paint(self._truth, true)
        self._paint(self._right, found & true)
        self._paint(self._wrong, found & ~true)
        if union := np.count_nonzero(true | found):
            self._ious[class_id].append(np.count_nonzero(true & found) / union)

    def maps(self) -> tuple[np.ndarray, np.ndarray]:
        """Where one object claims a pixel rightly and another wrongly, the wrong claim shows."""
        truth = np.where(self._ignored & (self._truth == 0), IGNORE, self._truth)
        return truth, np.where(self._wrong > 0, self._wrong, self._right)

    def ious(self) -> dict[int, float]:
        """The mean over the objects of each class."""
        return {class_id: statistics.fmean(ious) for class_id, ious in self._ious.items()}

    def _paint(self, numbers: np.ndarray, mask: np.ndarray) -> None:
        """The smaller of two objects stays on top."""
        below = numbers[mask]
        numbers[mask] = np.where(np.array(self._areas)[below] > self._areas[-1], len(self.classes), below)
