"""Masks drawn over their image, for people to judge."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from segtui.record.files import atomic_write

PREVIEW_SIDE = 960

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
    if ids.shape != image.shape[:2]:
        raise ValueError(f"A mask of shape {ids.shape} does not fit an image of shape {image.shape}.")
    padded = np.pad(ids, 1, mode="edge")
    edge = (padded[:-2, 1:-1] != ids) | (padded[2:, 1:-1] != ids) | (padded[1:-1, :-2] != ids)
    edge |= padded[1:-1, 2:] != ids
    inside = ids > 0
    colours = _COLOURS[(ids[inside].astype(np.int64) - 1) % len(_COLOURS)]
    picture = image.copy()
    picture[inside] = np.where(edge[inside][:, None], colours, image[inside] // 2 + colours // 2)
    return picture


def save_preview(path: Path, drawn: np.ndarray) -> None:
    """An overlay as a small JPEG for the dashboard, which may be reading the one that it replaces."""
    picture = Image.fromarray(drawn)
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, sync=False) as file:
        picture.save(file, format="JPEG", quality=90)
