"""How much a score would move on other images of the same kind: 95% intervals from resampling.

Whole groups are drawn, because the pixels of an image and the images of a patient or video are not independent. An
interval is the score plus and minus Student's t times its bootstrap standard error. The resampled scores' own
percentiles are too narrow at the 10 or 20 images that validation sets often have.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from segtui.metrics.ratios import Estimate

RESAMPLES = 2000
_NUMBERS_AT_ONCE = 1 << 21


def resampled(table: sparse.csr_array, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Scores in rows: of the groups as they are, of each resample, then with each group left out in turn.

    The table has a row of counts for each group, and `score` takes rows of their sums. Tables of one length get the
    same draws.
    """
    groups, random, total = table.shape[0], np.random.default_rng(0), table.sum(axis=0)[None]
    step = max(_NUMBERS_AT_ONCE // max(table.shape), 1)
    rows = [score(total)]
    for start in range(0, RESAMPLES, step):
        count = min(step, RESAMPLES - start)
        drawn = random.integers(groups, size=(count, groups)) + np.arange(count)[:, None] * groups
        rows.append(score(np.bincount(drawn.ravel(), minlength=count * groups).reshape(count, groups) @ table))
    rows += [score(total - table[start : start + step].toarray()) for start in range(0, groups, step)]
    return np.concatenate(rows)


def interval(scores: np.ndarray, groups: int, least: float, most: float = 1.0) -> Estimate:
    """From one score as `resampled` gives it."""
    value = float(scores[0])
    if groups < 2:
        return Estimate(value)
    error = float(np.nanstd(scores[1 : 1 + RESAMPLES])) * math.sqrt(groups / (groups - 1))
    margin = float(stdtrit(min(_freedom(scores[1 + RESAMPLES :]), groups - 1), 0.975)) * error
    return Estimate(value, max(value - margin, least), min(value + margin, most))


def _freedom(left_out: np.ndarray) -> float:
    """Satterthwaite's degrees of freedom: few where a few images make most of the spread, as a rare class's do."""
    squares = (left_out - left_out.mean()) ** 2
    return 2 * len(squares) * squares.mean() ** 2 / squares.var() if squares.var() > 0 else math.inf
