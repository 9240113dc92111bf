"""The pixels that a model is given: an array, or a way to read any part of one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from segtui.data.rasters.header import strips
from segtui.data.rasters.intensity import Intensity
from segtui.data.volume import within_box

Reader = Callable[[Any], np.ndarray]  # of a `Window`, or of a volume's `Box`
Pixels = np.ndarray | Reader  # [H, W, bands] or [D, H, W, bands] in the file's own type, or a way to read any part


def as_reader(raw: Pixels, shape: tuple[int, ...] | None) -> tuple[Reader, Any]:
    """Also gives the shape without the bands."""
    if callable(raw):
        assert shape is not None, "A reader needs the image's shape."
        return raw, shape
    return lambda box: raw[within_box(box)], raw.shape[: 3 if raw.ndim == 4 else 2]


def reduced_photo(
    read: Reader, shape: tuple[int, int], intensity: Intensity, most_pixels: int
) -> tuple[np.ndarray, int]:
    """8-bit RGB, averaged down by the least whole factor that leaves about `most_pixels`, and that factor."""
    height, width = shape
    step = math.ceil(math.sqrt(height * width / most_pixels))
    parts = []
    for rows in strips((math.ceil(height / step), width * step)):
        top, bottom = rows.start * step, min(rows.stop * step, height)
        raw = read((top, 0, bottom - top, width))
        is_photo = raw.dtype == np.uint8 and raw.shape[2:] == (3,) and intensity.bands == (0, 1, 2)
        rgb = raw if is_photo else intensity.to_rgb(raw)
        parts.append(rgb if step == 1 else np.asarray(Image.fromarray(rgb).reduce(step)))
    return np.concatenate(parts), step
