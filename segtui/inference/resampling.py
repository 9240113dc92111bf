"""Bilinear or bicubic resizing of one part of an image, with the very values that resizing all of it would give there.

`torch.nn.functional.interpolate(..., antialias=True)` is the reference, but it cannot start part of the way in.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Resampler:
    """Takes one axis from `size` pixels to `new_size`."""

    size: int
    new_size: int
    cubic: bool = False

    @property
    def _reach(self) -> float:
        return max(self.size / self.new_size, 1.0) * (2 if self.cubic else 1)

    def _weights(self, distances: torch.Tensor) -> torch.Tensor:
        """For distances as shares of the reach. The cubic is Keys' with a = -0.5, as Pillow and torch have it."""
        if not self.cubic:
            return (1 - distances).clamp_min(0)
        x = (2 * distances).clamp_max(2)
        return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)

    def _centres(self, wanted: range) -> torch.Tensor:
        return (torch.arange(wanted.start, wanted.stop, dtype=torch.float64) + 0.5) * (self.size / self.new_size) - 0.5

    def sources(self, wanted: range) -> range:
        """The old pixels from which these new ones are made."""
        centres = self._centres(wanted)
        first, last = math.floor(centres[0] - self._reach) + 1, math.ceil(centres[-1] + self._reach) - 1
        return range(max(first, 0), min(last + 1, self.size))

    def first_from(self, old: int) -> int:
        """The first new pixel whose centre is not before that of this old one. The two ends map to the two ends."""
        if old in (0, self.size):
            return old and self.new_size
        return math.ceil((old + 0.5) * self.new_size / self.size - 0.5)

    def __call__(self, values: torch.Tensor, dim: int, start: int, wanted: range) -> torch.Tensor:
        """The `wanted` new pixels along `dim` of `values`, which holds the old ones from `start` on."""
        if self.size == self.new_size:
            return values.narrow(dim, wanted.start - start, len(wanted))
        centres = self._centres(wanted)
        taps = (centres - self._reach).floor() + 1 + torch.arange(math.ceil(2 * self._reach))[:, None]
        inside = (taps >= start) & (taps < start + values.shape[dim])
        weights = self._weights((taps - centres).abs() / self._reach) * inside
        weights = (weights / weights.sum(0)).to(values.dtype)
        places = (taps.long() - start).clamp(0, values.shape[dim] - 1)
        weights, places = (table.to(values.device, non_blocking=values.is_cuda) for table in (weights, places))
        along = [-1 if axis == dim else 1 for axis in range(values.ndim)]
        total = values.index_select(dim, places[0]).mul_(weights[0].view(along))
        for place, weight in zip(places[1:], weights[1:], strict=True):
            total.addcmul_(values.index_select(dim, place), weight.view(along))
        return total
