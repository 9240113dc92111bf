"""Overlays whose memory stays small however large the image is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from segtui.data.classes import Class
from segtui.data.overlay import class_overlay, overlay
from segtui.data.rasters.header import strips

OVERLAY_PIXELS = 25_000_000
PREVIEW_PIXELS = 4_000_000


def object_overlay(photo: np.ndarray, ids: np.ndarray, most_pixels: int = OVERLAY_PIXELS) -> np.ndarray:
    step = math.ceil(math.sqrt(ids.size / most_pixels))
    return _in_strips(overlay, photo[::step, ::step], ids[::step, ::step])


def labels_overlay(photo: np.ndarray, labels: np.ndarray, classes: Sequence[Class]) -> np.ndarray:
    return _in_strips(partial(class_overlay, classes=classes), photo, labels)


def _in_strips(draw: Callable[[np.ndarray, np.ndarray], np.ndarray], photo: np.ndarray, ids: np.ndarray) -> np.ndarray:
    drawn = np.empty(photo.shape, np.uint8)
    for rows in strips(ids.shape):
        wider = slice(max(rows.start - 1, 0), rows.stop + 1)  # an outline depends on the neighbouring rows
        drawn[rows] = draw(photo[wider], ids[wider])[rows.start - wider.start : rows.stop - wider.start]
    return drawn
