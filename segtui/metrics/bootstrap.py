"""Intervals of the scores that come from pixel counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from segtui.metrics.image_counts import ImageCounts, by_group
from segtui.metrics.overlap import Overlap, known_mean
from segtui.metrics.ratios import Estimate
from segtui.metrics.resampling import interval, resampled


def iou_intervals(images: Sequence[ImageCounts]) -> tuple[Estimate, dict[int, Estimate]]:
    """For the mean IoU, and by id for each class that occurs. At least one pixel must be labelled."""
    ids = _ids(images)
    table = by_group(images, ids)
    ious = resampled(table, _ious)
    occurs = (table[:, len(ids) : 2 * len(ids)] + table[:, 2 * len(ids) :] > 0).sum(axis=0)
    by_class = {one: interval(ious[:, place], occurs[place], 0) for place, one in enumerate(ids)}
    return interval(known_mean(ious), _scored_groups(table), 0), by_class


def miou_gain(ours: Sequence[Sequence[ImageCounts]], theirs: Sequence[Sequence[ImageCounts]]) -> Estimate:
    """The mean IoU of some evaluations less that of others, all of the same images, which are drawn alike for all."""
    groups = fewest_groups([*ours, *theirs])
    sides = [[[replace(one, group=groups[one.image]) for one in images] for images in side] for side in (ours, theirs)]
    tables = [[by_group(images, _ids(images)) for images in side] for side in sides]
    means = [np.mean([known_mean(resampled(table, _ious)) for table in side], axis=0) for side in tables]
    return interval(means[0] - means[1], min(_scored_groups(table) for side in tables for table in side), -1)


def fewest_groups(evaluations: Sequence[Sequence[ImageCounts]]) -> dict[str, str]:
    """The group of each image. Evaluations may differ in group_by, and the one with the fewest claims the least."""
    return min(({one.image: one.group for one in images} for images in evaluations), key=lambda of: len({*of.values()}))


def _scored_groups(table: sparse.csr_array) -> int:
    return int(np.count_nonzero(table.sum(axis=1)))


def _ids(images: Sequence[ImageCounts]) -> list[int]:
    return sorted({counts[0] for image in images for counts in image.counts})


def _ious(sums: np.ndarray) -> np.ndarray:
    return Overlap(*np.split(sums, 3, axis=1)).iou
