"""Every score of how far two sets of pixels overlap, from three counts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Overlap:
    """Pixel counts, as numbers or as arrays of one shape. A score that would be 0 / 0 is NaN."""

    shared: ArrayLike
    true: ArrayLike
    predicted: ArrayLike

    @property
    def iou(self) -> np.ndarray:
        return share(self.shared, np.add(self.true, self.predicted) - np.asarray(self.shared))

    @property
    def dice(self) -> np.ndarray:
        return 2 * share(self.shared, np.add(self.true, self.predicted))

    @property
    def precision(self) -> np.ndarray:
        return share(self.shared, self.predicted)

    @property
    def recall(self) -> np.ndarray:
        return share(self.shared, self.true)

    @property
    def miou(self) -> np.ndarray:
        """With classes along the last axis: the mean IoU of those that are labelled or predicted."""
        return known_mean(self.iou)


def mask_iou(a: np.ndarray, b: np.ndarray) -> float:
    """Intersection over union of two binary masks. Two empty masks agree fully."""
    if a.shape != b.shape:
        raise ValueError(f"Masks of shapes {a.shape} and {b.shape} cannot be compared.")
    a, b = a > 0, b > 0
    iou = known(Overlap(np.count_nonzero(a & b), np.count_nonzero(a), np.count_nonzero(b)).iou)
    return 1.0 if iou is None else iou


def share(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.divide(part, whole))


def known_mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis: the mean of the values that are not NaN, and NaN where there is none."""
    return share(np.nansum(values, -1), np.count_nonzero(~np.isnan(values), -1))


def known(value: np.ndarray | float) -> float | None:
    """One score as results hold it: None in place of NaN."""
    return None if np.isnan(value) else float(value)
