"""Overlays whose memory stays small however large the image is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from segtui.data.classes import Class, is_background
from segtui.data.overlay import overlay
from segtui.data.rasters.header import strips

OVERLAY_PIXELS = 25_000_000
PREVIEW_PIXELS = 4_000_000


def step_for(shape: tuple[int, ...], most_pixels: int) -> int:
    """Taking every so many pixels each way leaves about `most_pixels` or fewer."""
    return math.ceil(math.sqrt(shape[0] * shape[1] / most_pixels))


def object_overlay(photo: np.ndarray, ids: np.ndarray, most_pixels: int = OVERLAY_PIXELS) -> np.ndarray:
    step = step_for(ids.shape, most_pixels)
    return _in_strips(overlay, photo[::step, ::step], ids[::step, ::step])


def class_overlay(photo: np.ndarray, labels: np.ndarray, classes: Sequence[Class]) -> np.ndarray:
    """Every class but the background is tinted and outlined in its own colour."""
    colours = np.zeros((max(one.id for one in classes) + 1, 3), np.uint8)
    shown = np.zeros(len(colours), bool)
    for one in classes:
        colours[one.id], shown[one.id] = one.colour, not is_background(one.name)

    def draw(part: np.ndarray, ids: np.ndarray) -> np.ndarray:
        padded = np.pad(ids, 1, mode="edge")
        edge = (padded[:-2, 1:-1] != ids) | (padded[2:, 1:-1] != ids)
        edge |= (padded[1:-1, :-2] != ids) | (padded[1:-1, 2:] != ids)
        solid = colours[ids]
        return np.where(shown[ids][..., None], np.where(edge[..., None], solid, part // 2 + solid // 2), part)

    return _in_strips(draw, photo, labels)


def _in_strips(draw: Callable[[np.ndarray, np.ndarray], np.ndarray], photo: np.ndarray, ids: np.ndarray) -> np.ndarray:
    drawn = np.empty(photo.shape, np.uint8)
    for rows in strips(ids.shape):
        wider = slice(max(rows.start - 1, 0), rows.stop + 1)  # an outline depends on the neighbouring rows
        drawn[rows] = draw(photo[wider], ids[wider])[rows.start - wider.start : rows.stop - wider.start]
    return drawn
