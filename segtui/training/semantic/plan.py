"""Chooses the scale, the crop and the batch from the data and the device. No clock is read, so a plan repeats."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.dataset import Dataset, Slice
from segtui.data.rasters.header import Window
from segtui.models.preprocessing import Preprocessing
from segtui.training.semantic.order import rare_classes_first

SMALLEST_SIDE, USUAL_SIDE = 224, 512  # pretrained encoders have seen whole scenes between these sizes
THINNEST, THICK_ENOUGH = 3, 12  # pixels across a class's objects, after scaling
ENOUGH_IMAGES = 80  # rather than encode fewer than these, large images are made smaller
ENCODE_SHARE = 0.25  # of the time
LEAST_STEPS = 50  # in an epoch, however small the dataset

# The peak of a step's tensors in fp32, for each pixel of a batch: of the head, of unet:resnet18, and for each output.
_HEAD_BYTES, _WHOLE_BYTES, _OUTPUT_BYTES = 650, 1400, 20
_MEASURED_IMAGES = 12
_MEASURED_SIDE = 2048


@dataclass(frozen=True)
class Recipe:
    cells_per_s: float  # how fast DINOv2-small encodes: measured for one CPU core, and a cautious guess elsewhere
    strides: tuple[int, ...]  # the first whose features fit in the time is taken
    widths: tuple[int, int, int]
    head_crop: int
    head_batch: int
    whole_crop: int
    whole_batch: int


_RECIPES = {
    "cpu": Recipe(1100, (12, 16), (16, 40, 96), 96, 8, 128, 8),
    "mps": Recipe(15_000, (12, 16), (24, 64, 128), 144, 16, 256, 8),
    "cuda": Recipe(60_000, (8, 12, 16), (32, 96, 192), 192, 32, 384, 16),
}
_RATES = {"head": 6e-3, "smp": 1e-3, "transformers": 2e-4}


@dataclass(frozen=True)
class Wishes:
    """What the user has set. None leaves the choice to the plan."""

    scale: float | None = None
    crop: int | None = None
    batch_size: int | None = None
    lr: float | None = None


@dataclass(frozen=True)
class Plan:
    scale: float
    side: int | None
    tile: int
    stride: int  # pixels in a cell of features, after scaling. 1 for a model that trains whole.
    widths: tuple[int, ...]  # of the head
    crop: int
    batch_size: int
    lr: float
    pixels_in_time: float  # how many, after scaling, can be encoded in their share of the time

    def preprocessing(self, dataset: Dataset) -> Preprocessing:
        return Preprocessing(dataset.intensity, dataset.familiar, self.tile, side=self.side, scale=self.scale)

    def steps_per_epoch(self, pixels: int, ranks: int) -> int:
        """An epoch's crops have as many pixels as the data."""
        return max(math.ceil(pixels / (self.crop**2 * self.batch_size * ranks)), LEAST_STEPS)

    def within(self, room_bytes: float, outputs: int) -> Plan:
        """With the batch halved until a step should fit. Batch norm needs two crops."""
        crop_bytes = self.crop**2 * ((_HEAD_BYTES if self.stride > 1 else _WHOLE_BYTES) + outputs * _OUTPUT_BYTES)
        batch_size = self.batch_size
        while batch_size >= 4 and batch_size * crop_bytes > room_bytes:
            batch_size //= 2
        return replace(self, batch_size=batch_size)

    def describe(self) -> str:
        size = f"images resized to the area of {self.side} px squared" if self.side else f"scale {self.scale:g}"
        cells = f", features every {self.stride} px" if self.stride > 1 else ""
        return f"{size}, tiles to {self.tile} px{cells}, crop {self.crop}, batch {self.batch_size}, lr {self.lr:g}"


def make_plan(samples: Sequence[Slice], held_out: int, kind: str, device: str, seconds: float, wishes: Wishes) -> Plan:
    """`seconds` is the time to train, times the number of cores or GPUs."""
    recipe, frozen = _RECIPES[device], kind == "head"
    cells = recipe.cells_per_s * seconds * ENCODE_SHARE
    sides = sorted(math.sqrt(math.prod(sample.shape)) for sample in samples)
    usual = statistics.median(sides)
    scale = wishes.scale or _scale(samples, usual, cells * recipe.strides[-1] ** 2)
    side = round(usual * scale) if wishes.scale is None and _are_mixed_photos(samples, sides) else None

    area = (usual * scale) ** 2 * (len(samples) + held_out)
    stride = next((each for each in recipe.strides if area / each**2 <= cells), recipe.strides[-1])
    unit = stride if frozen else 32
    shortest = statistics.median(min(sample.shape) for sample in samples) * scale
    crop = wishes.crop or min(recipe.head_crop if frozen else recipe.whole_crop, shortest)
    crop = max(round(crop / unit), 2) * unit
    return Plan(
        scale=1.0 if side else scale,
        side=side,
        tile=max(48 * stride if frozen else 768, USUAL_SIDE, crop),
        stride=stride if frozen else 1,
        widths=recipe.widths,
        crop=crop,
        batch_size=wishes.batch_size or (recipe.head_batch if frozen else recipe.whole_batch),
        lr=wishes.lr or _RATES[kind],
        pixels_in_time=cells * stride**2,
    )


def _scale(samples: Sequence[Slice], side: float, pixels_in_time: float) -> float:
    """Small images are enlarged. Large ones shrink to save time, but never so far that a thin class is lost."""
    if side <= USUAL_SIDE:
        return round(max(SMALLEST_SIDE / side, 1), 3)
    thickness = thinnest_class(samples)
    useful = max(USUAL_SIDE / side, THICK_ENOUGH / thickness)
    in_time = math.sqrt(pixels_in_time / min(len(samples), ENOUGH_IMAGES)) / side
    scale = max(min(useful, in_time), THINNEST / thickness, 2 * SMALLEST_SIDE / side)
    return 1.0 if scale > 0.85 else float(f"{scale:.3g}")  # slight shrinking would blur more than it saves


def _are_mixed_photos(samples: Sequence[Slice], sides: Sequence[float]) -> bool:
    """Photos from several cameras show like scenes at unlike sizes. In scans and maps a pixel has a fixed size."""
    photos = all(sample.path.suffix.lower() in (".jpg", ".jpeg") for sample in samples)
    return photos and sides[len(sides) * 9 // 10] > 2 * sides[len(sides) // 10]


def thinnest_class(samples: Sequence[Slice]) -> float:
    """Twice the area over the outline, in pixels: the width of a line, or the radius of a disc."""
    areas: Counter[int] = Counter()
    outlines: Counter[int] = Counter()
    for sample in rare_classes_first(samples, seed=0)[:_MEASURED_IMAGES]:
        for number, window in enumerate(_windows(sample.shape)):
            if number and (len(sample.pixels) < 2 or sample.pixels.keys() <= outlines.keys()):
                break
            labels = sample.read_labels(window)
            if number and labels.min() == labels.max():
                continue
            areas.update(_counts(labels))
            for first, second in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
                edge = first != second
                outlines.update(_counts(np.concatenate([first[edge], second[edge]])))
    return min((2 * areas[each] / outlines[each] for each in outlines if each != IGNORE), default=math.inf)


def _windows(shape: tuple[int, int]) -> Iterator[Window]:
    """The middle of the image, and then all of a large one, for the classes that its middle lacks."""
    height, width = (min(length, _MEASURED_SIDE) for length in shape)
    yield (shape[0] - height) // 2, (shape[1] - width) // 2, height, width
    if (height, width) != shape:
        for top, left in itertools.product(range(0, shape[0], height), range(0, shape[1], width)):
            yield top, left, min(height, shape[0] - top), min(width, shape[1] - left)


def _counts(values: np.ndarray) -> dict[int, int]:
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))
