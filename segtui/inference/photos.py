"""Any image as the 8-bit RGB of moderate size that YOLO and SAM2 take."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

from segtui.data.rasters.header import strips
from segtui.data.rasters.intensity import Intensity
from segtui.inference.prediction import Reader


def reduced_photo(
    read: Reader, shape: tuple[int, int], intensity: Intensity, most_pixels: int
) -> tuple[np.ndarray, int]:
    """The photo, averaged down by the least whole factor that leaves about `most_pixels`, and that factor."""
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
