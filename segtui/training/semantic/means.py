"""What a run has to work with, and the frozen encoder and the resolution that this can pay for."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

ENCODE_SHARE = 0.25  # of the time
LARGER_SHARE = 0.4  # of that. A better encoder must cost little, so that it leaves time for further views.
CACHE_SHARE = 0.8
PLENTY_CELLS = 790_000  # ten minutes of two quick cores. With less, the usual encoder is kept however few the images.
LONG_S = 2400  # of one core: from here on, a CPU has time for a larger head

# Against fp32, measured with AVX-512. With only AVX2, int8 gains less, and encoding takes more than its share.
_SPEEDS = {"bf16": 2.4, "int8": 1.8}
_LARGER_COST, _LARGER_WIDTH = 2.5, 2  # of DINOv2-base against DINOv2-small
_CELL_BYTES = 3072  # of DINOv2-small's features


@dataclass(frozen=True)
class Recipe:
    cells_per_s: float  # of DINOv2-small: measured in fp32 for one CPU core, and a cautious guess elsewhere
    widths: tuple[int, int, int]
    head_crop: int
    head_batch: int
    whole_crop: int
    whole_batch: int


_RECIPES = {
    "cpu": Recipe(1100, (16, 40, 96), 96, 12, 128, 8),
    "mps": Recipe(15_000, (24, 64, 128), 144, 16, 256, 8),
    "cuda": Recipe(150_000, (32, 96, 192), 192, 32, 384, 16),
}


@dataclass(frozen=True)
class Encoding:
    stride: int
    is_larger: bool = False  # DINOv2-base in the place of DINOv2-small

    def cells(self, area: float) -> float:
        """As many of the usual encoder's as would take the same time."""
        return area / self.stride**2 * (_LARGER_COST if self.is_larger else 1)

    def bytes(self, area: float) -> float:
        return area / self.stride**2 * _CELL_BYTES * (_LARGER_WIDTH if self.is_larger else 1)


@dataclass(frozen=True)
class Means:
    device: str
    seconds: float  # the time to train, times the number of cores or GPUs
    precision: str = "fp32"  # of the encoder
    cache_bytes: float = math.inf
    may_enlarge: bool = False  # the user has left the encoder to us
    is_timed: bool = True
    has_larger: bool = False  # the encoder that the user chose is as large as the larger of ours

    @property
    def recipe(self) -> Recipe:
        if self.device == "cpu" and self.seconds >= LONG_S:
            return replace(_RECIPES["cpu"], widths=_RECIPES["mps"].widths, head_crop=_RECIPES["mps"].head_crop)
        return _RECIPES[self.device]

    @property
    def cells(self) -> float:
        """How many can be encoded in their share of the time."""
        speed = _SPEEDS.get(self.precision, 1) if self.device == "cpu" else 1
        return self.recipe.cells_per_s * speed * self.seconds * ENCODE_SHARE

    def encoding(self, area: float, stride: int | None, wants_detail: bool) -> Encoding:
        """The best that there is time and room for, given so many pixels. `stride` fixes that part of it."""
        spare, given = LARGER_SHARE * (self.cells >= PLENTY_CELLS), self.has_larger
        wishes = [  # from the best down, each with the share of `cells` that it may take
            (Encoding(8, is_larger=True), spare * self.may_enlarge),
            (Encoding(12, is_larger=True), spare * self.may_enlarge * (not wants_detail)),
            (Encoding(8, given), 1 if wants_detail else spare),
            (Encoding(12, given), 1),
        ]
        for one, share in wishes:
            if stride in (None, one.stride) and self.rounds(one, area, share) >= 1:
                return one
        return Encoding(stride or 16, given)

    def rounds(self, encoding: Encoding, area: float, share: float = 1) -> float:
        """How many times so many pixels can be encoded, and kept."""
        return min(share * self.cells / encoding.cells(area), CACHE_SHARE * self.cache_bytes / encoding.bytes(area))
