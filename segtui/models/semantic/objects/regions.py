"""Parts of an image and the borders between them, as sums, so that joining two is an addition."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse, spatial
from torch import Tensor

_NEAREST, _REACH = 3, 2.0  # pieces of one object are sought among this many, whose centres agree within so many extents


class Means(NamedTuple):
    """Over the pixels of each region. Those with an axis are [regions, axes]. Lengths are in the network's pixels."""

    sure: np.ndarray
    depth: np.ndarray
    place: np.ndarray
    way: np.ndarray  # zero over a whole object
    extent: np.ndarray  # that the network expects of the object
    centre: np.ndarray  # likewise
    doubt: np.ndarray  # how far its pixels disagree on the centre, in extents
    filled: np.ndarray  # the logarithm of its own extent over the expected one

    @classmethod
    def of(cls, sums: np.ndarray) -> Means:
        means = sums[:, 1:] / sums[:, :1].clip(min=1e-6)
        way, extent, *moments = np.split(means[:, 2:], 6, axis=1)
        extent = np.exp(extent)
        own, centres = (np.sqrt((moments[n + 2] - moments[n] ** 2).clip(min=0) + 0.25) / extent for n in (0, 1))
        return cls(means[:, 0], means[:, 1], moments[0], way, extent, moments[1], centres, np.log(own))


@dataclass(frozen=True, eq=False)
class Regions:
    sums: np.ndarray  # [regions, columns], of which the first is the area
    peaks: np.ndarray  # the greatest depth of each
    classes: np.ndarray
    ends: np.ndarray  # [2, borders]
    borders: np.ndarray  # [borders, 4]: the length, the sums of depth and of contact along it, and its greatest depth

    @staticmethod
    def columns(axes: int) -> int:
        return 3 + 6 * axes

    @staticmethod
    def sums_of(
        regions: Tensor, places: Tensor, sure: Tensor, depth: Tensor, way: Tensor, extent: Tensor
    ) -> np.ndarray:
        """From the region of each pixel, and its values as [channels, pixels]."""
        extent = extent.clamp(-1, 9)
        points = torch.cat([places, places + way * extent.exp()]).double()
        rows = [torch.ones_like(sure), sure, depth, way, extent, points, points.square()]
        return np.stack([np.bincount(regions.numpy(), row.numpy()) for part in rows for row in part], 1)

    @staticmethod
    def summed_borders(ends: np.ndarray, borders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With one row for each pair of unlike regions."""
        kept = ends[0] != ends[1]
        codes, rows = np.unique((ends.min(0).astype(np.int64) << 32 | ends.max(0))[kept], return_inverse=True)
        summed = _added(rows, borders[kept], len(codes))
        summed[:, -1] = _greatest(rows, borders[kept, -1], len(codes))
        return np.stack([codes >> 32, codes & 0xFFFFFFFF]), summed

    @property
    def areas(self) -> np.ndarray:
        return self.sums[:, 0]

    @cached_property
    def means(self) -> Means:
        return Means.of(self.sums)

    def joined(self, parts: np.ndarray, wholes: np.ndarray) -> tuple[Regions, np.ndarray]:
        """With each part in its whole, and the new number of each region. The largest gives the class."""
        links = sparse.coo_array((np.ones(len(parts), bool), (parts, wholes)), (len(self.sums),) * 2)
        count, numbers = sparse.csgraph.connected_components(links, directed=False)
        classes, order = np.zeros(count, np.int64), np.argsort(self.areas, kind="stable")
        classes[numbers[order]] = self.classes[order]
        sums, peaks = _added(numbers, self.sums, count), _greatest(numbers, self.peaks, count)
        return Regions(sums, peaks, classes, *self.summed_borders(numbers[self.ends], self.borders)), numbers

    def with_far_pairs(self) -> Regions:
        """Adds a border of no length between regions that point to one centre, as those of a half-hidden object do."""
        centres, count = self.means.centre[1:], len(self.sums) - 1
        if count < 2:
            return self
        nearest = spatial.KDTree(centres).query(centres, min(_NEAREST + 1, count))[1]
        pairs = 1 + np.stack([np.repeat(np.arange(count), nearest.shape[1]), nearest.ravel()])
        pairs = pairs[:, (self.apart(pairs) < _REACH) & (self.classes[pairs[0]] == self.classes[pairs[1]])]
        ends, borders = np.c_[self.ends, pairs], np.r_[self.borders, np.zeros((pairs.shape[1], 4))]
        return Regions(self.sums, self.peaks, self.classes, *self.summed_borders(ends, borders))

    def apart(self, pairs: np.ndarray) -> np.ndarray:
        """The distance between the centres that they point to, in extents."""
        centres, extents = self.means.centre[pairs], self.means.extent[pairs]
        return np.linalg.norm((centres[0] - centres[1]) / extents.mean(0), axis=1)


def _added(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return np.stack([np.bincount(rows, column, count) for column in values.T], 1).astype(float)


def _greatest(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    greatest = np.zeros(count)
    np.maximum.at(greatest, rows, values)
    return greatest
