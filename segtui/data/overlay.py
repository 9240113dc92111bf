"""Masks drawn over their image, for people to judge."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from segtui.data.classes import Class, is_background
from segtui.data.rasters.header import strips
from segtui.record.storage.files import atomic_write

PREVIEW_SIDE = 960
OVERLAY_PIXELS, PREVIEW_PIXELS = 25_000_000, 4_000_000  # a larger image is reduced before it is drawn on

# Brighter than the palette of mask files, whose first colours are too dark to see on a photograph.
_COLOURS = np.array(
    [
        (255, 64, 96),
        (48, 220, 120),
        (255, 208, 48),
        (64, 150, 255),
        (210, 100, 255),
        (48, 224, 224),
        (255, 140, 48),
        (176, 240, 64),
        (255, 140, 200),
        (140, 130, 255),
        (16, 160, 150),
    ],
    np.uint8,
)


def overlay(image: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """A copy of the uint8 RGB image with each object tinted and outlined. An id always has the same colour."""
    return _tinted(image, ids, np.roll(_COLOURS, 1, axis=0), lambda part: part > 0)


def object_overlay(image: np.ndarray, ids: np.ndarray, most_pixels: int = OVERLAY_PIXELS) -> np.ndarray:
    step = math.ceil(math.sqrt(ids.size / most_pixels))
    return overlay(image[::step, ::step], ids[::step, ::step])


def class_overlay(
    photo: np.ndarray, labels: np.ndarray, classes: Sequence[Class], numbers: np.ndarray | None = None
) -> np.ndarray:
    """The same for a map of class ids, in the classes' own colours. The background and ignored pixels stay clear.

    With `numbers`, an id map of the same shape, each object is outlined in place of each class.
    """
    drawn = [each for each in classes if not is_background(each.name)]
    colours = np.full((max(each.id for each in classes) + 1, 3), 255, np.uint8)
    for each in drawn:
        colours[each.id] = each.colour
    return _tinted(photo, labels, colours, lambda part: np.isin(part, [each.id for each in drawn]), numbers)


def _tinted(
    image: np.ndarray,
    ids: np.ndarray,
    palette: np.ndarray,
    is_drawn: Callable[[np.ndarray], np.ndarray],
    numbers: np.ndarray | None = None,
) -> np.ndarray:
    """In strips, so that the memory stays small however large the image is."""
    outlined = ids if numbers is None else numbers
    if not ids.shape == outlined.shape == image.shape[:2]:
        raise ValueError(f"A mask of shape {ids.shape} does not fit an image of shape {image.shape}.")
    # An object's outline is paler than its class, or it would be lost between two objects that touch.
    lines = palette if numbers is None else palette // 2 + 128
    picture, padded = image.copy(), np.pad(outlined, 1, mode="edge")
    for rows in strips(ids.shape):
        part, around, inside = outlined[rows], padded[rows.start : rows.stop + 2], is_drawn(ids[rows])
        edge = (around[:-2, 1:-1] != part) | (around[2:, 1:-1] != part) | (around[1:-1, :-2] != part)
        edge |= around[1:-1, 2:] != part
        edge &= inside if numbers is None else part > 0
        picture[rows][inside] = image[rows][inside] // 2 + palette[ids[rows][inside].astype(int) % len(palette)] // 2
        picture[rows][edge] = lines[ids[rows][edge].astype(int) % len(lines)]
    return picture


def save_preview(path: Path, drawn: np.ndarray) -> None:
    """An overlay as a small JPEG for the dashboard, which may be reading the one that it replaces."""
    picture = Image.fromarray(drawn)
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, sync=False) as file:
        picture.save(file, format="JPEG", quality=90)
