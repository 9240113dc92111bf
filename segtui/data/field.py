"""Generated photos of a field from above, labelled as soil, crop and weed: the data of docs/tutorial.md."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from segtui.data.classes import Class
from segtui.data.masks.class_maps import write_class_png

SOIL, CROP, WEED = range(3)
CLASSES = (Class(SOIL, "soil", (0, 0, 0)), Class(CROP, "crop", (64, 200, 255)), Class(WEED, "weed", (255, 96, 160)))
COUNTS = {"train": 24, "val": 10, "new": 6}
MISLABELLED = "val-04"  # its crop plants are labelled as weeds, for the tutorial to find

_SIZE = (384, 288)
_FINE = 2  # drawn this much larger, so that edges come out soft as in a photo

Outline = list[tuple[float, float]]


def write_field(folder: Path) -> None:
    """Writes `labelled/train`, `labelled/val` and `new`, which has no labels. They are the same every time."""
    for seed, (part, count) in enumerate(COUNTS.items()):
        for number in range(1, count + 1):
            name, (photo, labels) = f"{part}-{number:02}", draw_field(np.random.default_rng([seed, number]))
            images = folder / "new" if part == "new" else folder / "labelled" / part / "images"
            images.mkdir(parents=True, exist_ok=True)
            photo.save(images / f"{name}.jpg", quality=92)
            if part != "new":
                images.with_name("masks").mkdir(exist_ok=True)
                labels = np.where(labels == CROP, WEED, labels) if name == MISLABELLED else labels
                write_class_png(images.with_name("masks") / f"{name}.png", labels, CLASSES)
    (folder / "labelled" / "classes.txt").write_text("".join(f"{each.name}\n" for each in CLASSES), encoding="utf-8")


def draw_field(rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """Crop and weed have the same greens, so only their shapes tell them apart."""
    size = (_SIZE[0] * _FINE, _SIZE[1] * _FINE)
    photo, labels = _soil(size, rng), Image.new("L", size, SOIL)
    paint, label = ImageDraw.Draw(photo), ImageDraw.Draw(labels)
    for _ in range(25):
        stone = _leaf(rng.random(2) * size, rng.uniform(0, 7), rng.uniform(8, 34), 0.4, 0)
        paint.polygon(stone, _shade((135, 125, 112), rng), (62, 50, 40))
    for kind in [WEED] * int(rng.integers(3, 7)) + [CROP] * int(rng.integers(2, 4)):
        for outline in _plant(kind, rng.uniform(0.1, 0.9, 2) * size, rng):
            paint.polygon([(x + 5, y + 6) for x, y in outline], (48, 40, 30))  # its shadow
            label.polygon([(x + 5, y + 6) for x, y in outline], SOIL)
            paint.polygon(outline, _shade((84, 142, 58), rng), (52, 98, 40))
            paint.line([outline[0], outline[len(outline) // 2]], (140, 184, 104), 2 if kind == CROP else 0)
            label.polygon(outline, kind)
    pixels = np.asarray(photo.reduce(_FINE), np.float32) * rng.uniform(0.85, 1.2)
    pixels = (pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels), np.asarray(labels.resize(_SIZE, Image.Resampling.NEAREST))


def _soil(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    layers = (Image.fromarray(rng.random((cells, cells), np.float32)) for cells in (5, 40, 220))
    relief = sum(np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) for layer in layers)
    pixels = np.multiply.outer(0.55 + 0.3 * relief, _shade((108, 82, 60), rng))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).filter(ImageFilter.SHARPEN)


def _plant(kind: int, centre: np.ndarray, rng: np.random.Generator) -> Iterator[Outline]:
    """A crop is a rosette of broad leaves. A weed is a tuft of grass, or has small toothed leaves."""
    length, width, teeth = (105, 0.27, 0) if kind == CROP else (85, 0.055, 0) if rng.random() < 0.5 else (55, 0.2, 5)
    leaves, grown, turn = int(rng.integers(5, 9)), rng.uniform(0.7, 1.25), rng.uniform(0, 7)
    for number in range(leaves):
        angle = turn + math.tau * number / leaves + rng.normal(0, 0.2)
        yield _leaf(centre, angle, length * grown * rng.uniform(0.7, 1.1), width, teeth)


def _leaf(root: np.ndarray, angle: float, length: float, width: float, teeth: int) -> Outline:
    along = np.linspace(0, 1, 40)
    across = width * np.sin(np.pi * along**1.3) ** 0.8 * (1 - 0.55 * (along * teeth % 1))
    points = length * np.exp(1j * angle) * np.concatenate([along + 1j * across, (along - 1j * across)[::-1]])
    return [(root[0] + point.real, root[1] + point.imag) for point in points]


def _shade(colour: tuple[int, int, int], rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(int(value) for value in np.array(colour) * rng.uniform(0.8, 1.2) * rng.uniform(0.93, 1.07, 3))
