"""What a file says about its pixels before any is decoded, and how parts of them are addressed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from segtui.data.rasters.geometry import Geometry

Window = tuple[int, int, int, int]  # top, left, height, width
Planes = Literal["auto", "bands", "slices"]  # what the planes of a TIFF are, where the file leaves it open

_STRIP_PIXELS = 1 << 21


@dataclass(frozen=True, slots=True)
class Header:
    kind: Literal["picture", "tiff", "nifti"]  # a picture is whatever Pillow decodes
    shape: tuple[int, int]
    bands: int
    dtype: str
    slices: int = 1
    geometry: Geometry = field(default_factory=Geometry)
    open_planes: int = 0  # planes that could as well be bands as slices


def strips(shape: tuple[int, ...]) -> Iterator[slice]:
    """Runs of rows, small enough that temporaries of their size cost nothing to speak of."""
    rows = max(1, _STRIP_PIXELS // max(1, shape[1]))
    return (slice(top, min(top + rows, shape[0])) for top in range(0, shape[0], rows))


def within(window: Window | None, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The window's rows and columns, cut off where they leave the image."""
    top, left, height, width = window or (0, 0, shape[0], shape[1])
    if min(top, left, height, width) < 0:
        raise ValueError(f"The window {window} has a negative part.")
    return slice(min(top, shape[0]), min(top + height, shape[0])), slice(
        min(left, shape[1]), min(left + width, shape[1])
    )
