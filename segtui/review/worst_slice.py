"""How many voxels are wrong on each slice of a volume, and where the most are."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from segtui.review.errors import ERRORS, Kind
from segtui.review.index import Review, ScoredImage, Voxel
from segtui.review.maps import slice_maps
from segtui.review.object_errors import errors_of
from segtui.review.planes import planes_through


@lru_cache(2)
def errors_along(review: Review, entry: ScoredImage, class_id: int | None, kinds: tuple[Kind, ...]) -> list[np.ndarray]:
    """For each of a volume's axes, [positions, all kinds]: how many voxels of these kinds lie at each position."""
    errors, slices = errors_of(review, entry, class_id), slice_maps(review, entry)
    counts = [np.zeros((length, len(Kind)), np.int64) for length in (len(slices), *entry.shape)]
    is_wanted = np.isin(list(Kind), kinds)
    for index, maps in enumerate(slices):
        for top, runs in maps.bands():
            found = errors.kinds(*runs[1:])
            lengths, ends, found = (each[is_wanted[found]] for each in (runs[0], np.cumsum(runs[0]), found))
            places = np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
            found = np.repeat(found, lengths).astype(np.int64)
            for own, at in zip(counts, (index, *np.divmod(places + top * entry.shape[1], entry.shape[1])), strict=True):
                own += np.bincount(at * len(Kind) + found, minlength=own.size).reshape(own.shape)
    return counts


def worst_voxel(review: Review, entry: ScoredImage, class_id: int | None = None, plane_number: int = 0) -> Voxel:
    """A wrong voxel on the slice that has most of them. Where none is wrong, a right one on the fullest slice."""
    plane = planes_through(entry)[plane_number]
    for kinds in (ERRORS, (Kind.FOUND,), (Kind.NOTHING,)):
        counts = errors_along(review, entry, class_id, kinds)[plane.axes[0]].sum(axis=1)
        if counts.any():
            break
    plane = plane.at(_middle_of_largest(counts))
    errors = errors_of(review, entry, class_id, plane)
    runs = np.concatenate([runs for _, runs in errors.maps.bands()], axis=1)
    run = _middle_of_largest(runs[0] * np.isin(errors.kinds(*runs[1:]), kinds))
    return plane.voxel(divmod(int(runs[0, :run].sum() + runs[0, run] // 2), plane.shape[1]))


def _middle_of_largest(counts: np.ndarray) -> int:
    largest = np.flatnonzero(counts == counts.max())
    return int(largest[len(largest) // 2])
