"""Masks drawn over their image, for people to judge."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from segtui.data.classes import Class, is_background
from segtui.record.storage.files import atomic_write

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
    inside = ids > 0
    return _tinted(image, ids, inside, _COLOURS[(ids[inside].astype(np.int64) - 1) % len(_COLOURS)])


def class_overlay(image: np.ndarray, labels: np.ndarray, classes: Sequence[Class]) -> np.ndarray:
    """The same for a map of class ids, in the classes' own colours. The background and ignored pixels stay clear."""
    drawn = [each for each in classes if not is_background(each.name)]
    colours = np.zeros((max(each.id for each in classes) + 1, 3), np.uint8)
    for each in drawn:
        colours[each.id] = each.colour
    inside = np.isin(labels, [each.id for each in drawn])
    return _tinted(image, labels, inside, colours[labels[inside]])


def _tinted(image: np.ndarray, ids: np.ndarray, inside: np.ndarray, colours: np.ndarray) -> np.ndarray:
    if ids.shape != image.shape[:2]:
        raise ValueError(f"A mask of shape {ids.shape} does not fit an image of shape {image.shape}.")
    padded = np.pad(ids, 1, mode="edge")
    edge = (padded[:-2, 1:-1] != ids) | (padded[2:, 1:-1] != ids) | (padded[1:-1, :-2] != ids)
    edge |= padded[1:-1, 2:] != ids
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
