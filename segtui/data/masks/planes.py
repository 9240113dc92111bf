"""Masks that have a plane for each class, which are often called one-hot."""

from __future__ import annotations

import numpy as np

from segtui.data.masks.coded import CodedMask
from segtui.data.masks.reading import from_pixels
from segtui.data.rasters import Raster
from segtui.errors import InputError

_DIMMEST_COLOUR = 64  # planes that all stay below this hold numbers


def plane_numbers(pixels: np.ndarray) -> np.ndarray | None:
    """Which of [H, W, planes] marks each pixel, from 1, and else 0. None if they overlap or are not binary."""
    numbers, top = np.zeros(pixels.shape[:2], np.uint8 if pixels.shape[2] < 255 else np.uint16), pixels.max()
    for number, plane in enumerate(np.moveaxis(pixels, 2, 0), 1):
        marked = plane != 0
        if (plane[marked] != top).any() or numbers[marked].any():
            return None
        numbers[marked] = number
    return numbers


def has_class_planes(mask: Raster) -> bool:
    """Whether the bands of a mask are meant as classes, and not as colours or transparency."""
    if mask.bands == 1 or mask.header.kind == "picture":
        return False
    if mask.header.is_scan or mask.dtype.kind != "u" or not (mask.header.is_colour or mask.bands == 3):
        return True
    pixels = mask.read()
    if mask.bands == 2 or (pixels[..., 1:3] == pixels[..., :1]).all():  # grey
        return False
    if (top := pixels.max()) == 1 or mask.bands > 4:
        return True
    if mask.bands == 4:  # tifffile calls any four bands RGBA, so what would be transparent tells them apart
        if mask.header.open_planes:
            return bool(pixels[pixels[..., 3] == 0].any())
        numbers = plane_numbers(pixels)
        return numbers is not None and bool(np.ptp(numbers))
    is_pages = all(axis.name != "S" for axis in mask.geometry.axes)
    return is_pages and bool(top < _DIMMEST_COLOUR or ((pixels == 0) | (pixels == top)).all())


def read_planes(mask: Raster, index: int | None, first: int) -> CodedMask:
    """The first plane has the value `first`, and the others follow. A pixel that no plane marks has 0."""
    if (numbers := plane_numbers(mask.read(index))) is None:
        raise InputError(
            f"{mask.path} has {mask.bands} planes for one image, but they are not one for each class: they overlap, "
            "or hold more than one value.",
            "Save one class id for each pixel. If the planes are slices, the image needs as many.",
        )
    return from_pixels((numbers if first else numbers.clip(1) - 1)[..., None], mask.path, exact=True)
