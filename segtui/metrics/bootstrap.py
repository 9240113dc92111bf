"""How much a score would move on other images of the same kind: 95% intervals from resampling.

Whole groups are drawn, because the pixels of an image and the images of a patient or video are not independent. An
interval is the score plus and minus Student's t times its bootstrap standard error. The resampled scores' own
percentiles are too narrow at the 10 or 20 images that validation sets often have.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from segtui.metrics.image_counts import ImageCounts, by_group
from segtui.metrics.overlap import Overlap, known_mean
from segtui.metrics.ratios import Estimate

RESAMPLES = 2000
_NUMBERS_AT_ONCE = 1 << 21


def iou_intervals(images: Sequence[ImageCounts]) -> tuple[Estimate, dict[int, Estimate]]:
    """For the mean IoU, and by id for each class that occurs. At least one pixel must be labelled."""
    ids = _ids(images)
    table = by_group(images, ids)
    ious = _resampled_ious(table)
    occurs = (table[:, len(ids) : 2 * len(ids)] + table[:, 2 * len(ids) :] > 0).sum(axis=0)
    by_class = {one: _interval(ious[:, place], occurs[place], 0) for place, one in enumerate(ids)}
    return _interval(known_mean(ious), _scored_groups(table), 0), by_class


def miou_gain(ours: Sequence[Sequence[ImageCounts]], theirs: Sequence[Sequence[ImageCounts]]) -> Estimate:
    """The mean IoU of some evaluations less that of others, all of the same images, which are drawn alike for all."""
    # Evaluations may differ in group_by. The one with the fewest groups claims the least.
    groups = min(
        ({one.image: one.group for one in images} for images in (*ours, *theirs)), key=lambda of: len({*of.values()})
    )
    sides = [[[replace(one, group=groups[one.image]) for one in images] for images in side] for side in (ours, theirs)]
    tables = [[by_group(images, _ids(images)) for images in side] for side in sides]
    means = [np.mean([known_mean(_resampled_ious(table)) for table in side], axis=0) for side in tables]
    return _interval(means[0] - means[1], min(_scored_groups(table) for side in tables for table in side), -1)


def _scored_groups(table: sparse.csr_array) -> int:
    return int(np.count_nonzero(table.sum(axis=1)))


def _ids(images: Sequence[ImageCounts]) -> list[int]:
    return sorted({counts[0] for image in images for counts in image.counts})


def _resampled_ious(table: sparse.csr_array) -> np.ndarray:
    """Each class's IoU in rows: of the images as they are, of each resample, then with each group left out in turn.

    Tables of one length get the same draws.
    """
    groups, random, total = table.shape[0], np.random.default_rng(0), table.sum(axis=0)[None]
    step = max(_NUMBERS_AT_ONCE // max(table.shape), 1)
    rows = [_ious(total)]
    for start in range(0, RESAMPLES, step):
        count = min(step, RESAMPLES - start)
        drawn = random.integers(groups, size=(count, groups)) + np.arange(count)[:, None] * groups
        rows.append(_ious(np.bincount(drawn.ravel(), minlength=count * groups).reshape(count, groups) @ table))
    rows += [_ious(total - table[start : start + step].toarray()) for start in range(0, groups, step)]
    return np.concatenate(rows)


def _ious(sums: np.ndarray) -> np.ndarray:
    return Overlap(*np.split(sums, 3, axis=1)).iou


def _interval(scores: np.ndarray, groups: int, least: float) -> Estimate:
    value = float(scores[0])
    if groups < 2:
        return Estimate(value)
    error = float(np.nanstd(scores[1 : 1 + RESAMPLES])) * math.sqrt(groups / (groups - 1))
    margin = float(stdtrit(min(_freedom(scores[1 + RESAMPLES :]), groups - 1), 0.975)) * error
    return Estimate(value, max(value - margin, least), min(value + margin, 1.0))


def _freedom(left_out: np.ndarray) -> float:
    """Satterthwaite's degrees of freedom: few where a few images make most of the spread, as a rare class's do."""
    squares = (left_out - left_out.mean()) ** 2
    return 2 * len(squares) * squares.mean() ** 2 / squares.var() if squares.var() > 0 else math.inf
