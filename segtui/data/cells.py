"""Generated micrographs of cells, labelled with their walls alone, where stock SAM2 takes the whole cell."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from segtui.data.masks.ids import write_id_png

MAX_CELLS = 4


def draw_cells(size: int, cells: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A uint8 [size, size, 3] picture, and the ids of its cell walls."""
    y, x = np.mgrid[:size, :size].astype(np.float32) / size
    picture = _colour(rng, (22, 30, 48)) * (0.7 + 0.6 * _clouds(size, 6, rng))
    ids = np.zeros((size, size), np.int32)
    for number, quarter in enumerate(rng.permutation(MAX_CELLS)[:cells], start=1):
        radius = rng.uniform(0.14, 0.19)
        room = 0.25 - 1.2 * radius
        centre_y, centre_x = 0.25 + 0.5 * np.array(divmod(quarter, 2)) + rng.uniform(-room, room, 2)
        angle = np.arctan2(y - centre_y, x - centre_x)
        outline = 1 + sum(rng.uniform(0, 0.065) * np.sin(lobes * angle + rng.uniform(0, 7)) for lobes in (2, 3, 5))
        depth = np.hypot(y - centre_y, x - centre_x) / (radius * outline)
        body = _colour(rng, (120, 135, 165)) * (0.75 + 0.5 * _clouds(size, 40, rng))
        wall = (depth < 1) & (depth > 0.76)
        nucleus_y, nucleus_x = np.array([centre_y, centre_x]) + rng.uniform(-0.2, 0.2, 2) * radius
        nucleus = np.hypot(y - nucleus_y, x - nucleus_x) < 0.25 * radius
        for region, shade in ((depth < 1, 1.0), (wall, 1.22), (nucleus, 0.6)):
            picture[region] = body[region] * shade
        ids[wall] = number
    picture += rng.normal(0, 4, picture.shape)
    return picture.clip(0, 255).astype(np.uint8), ids


def write_cells(folder: Path, count: int, *, size: int, cells: int) -> None:
    """Writes `count` pictures to folder/images and their masks to folder/masks. They are the same every time."""
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        picture, ids = draw_cells(size, cells, np.random.default_rng(number))
        Image.fromarray(picture).save(folder / "images" / f"cells-{number:02}.jpg", quality=92)
        write_id_png(folder / "masks" / f"cells-{number:02}.png", ids)


def _colour(rng: np.random.Generator, around: tuple[int, int, int]) -> np.ndarray:
    return (np.array(around) * rng.uniform(0.85, 1.15, 3)).astype(np.float32)


def _clouds(size: int, cells_across: int, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of about 0 to 1, [size, size, 1]."""
    coarse = Image.fromarray(rng.random((cells_across, cells_across), np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))[..., None]
