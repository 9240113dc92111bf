"""A large generated set. Each class is a shape, in any colour, size and direction, so no pixel alone gives it away."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.street_scenes import clouds

IMAGES, HELD_OUT, SIDE = 2000, 100, 320
# The distances of each outline's corners from its centre.
SHAPES = {"disc": [1] * 40, "triangle": [1.2] * 3, "square": [1.1] * 4, "hexagon": [1] * 6, "star": [1.3, 0.6] * 5}


def _paint(rng: np.random.Generator) -> np.ndarray:
    grain = clouds((SIDE, SIDE), rng.uniform(4, 40), rng)[..., None] - 0.5
    return rng.uniform(40, 215, 3) + grain * rng.uniform(-110, 110, 3)


def draw_shapes(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    picture, labels = _paint(rng), np.zeros((SIDE, SIDE), np.uint8)
    for kind in rng.integers(len(SHAPES), size=rng.integers(2, 7)).tolist():
        reach = np.array(list(SHAPES.values())[kind]) * rng.uniform(14, 60)
        corners = rng.uniform(20, SIDE - 20, 2) @ (1, 1j) + reach * np.exp(
            2j * np.pi * (np.arange(len(reach)) / len(reach) + rng.random())
        )
        inside = Image.new("1", (SIDE, SIDE))
        ImageDraw.Draw(inside).polygon([(one.real, one.imag) for one in corners], fill=1)
        picture[np.asarray(inside)], labels[np.asarray(inside)] = _paint(rng)[np.asarray(inside)], kind + 1
    return picture.clip(0, 255).astype(np.uint8), labels


def write_shapes(folder: Path) -> None:
    for number in range(IMAGES):
        split = folder / ("val" if number < HELD_OUT else "train")
        for kind, suffix, values in zip(
            ("images", "masks"), ("jpg", "png"), draw_shapes(np.random.default_rng(number)), strict=True
        ):
            (split / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(split / kind / f"{number:04}.{suffix}")
