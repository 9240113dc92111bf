"""What a model is given, and what it says of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from segtui.data.rasters.header import Window
from segtui.data.rle import RunMask, smallest_last

Reader = Callable[[Window], np.ndarray]
Pixels = np.ndarray | Reader  # [H, W, bands] in the file's own type, or a way to read any window of that


def as_reader(raw: Pixels, shape: tuple[int, int] | None) -> tuple[Reader, tuple[int, int]]:
    if callable(raw):
        assert shape is not None, "A reader needs the image's shape."
        return raw, shape

    def read(window: Window) -> np.ndarray:
        top, left, height, width = window
        return raw[top : top + height, left : left + width]

    return read, (raw.shape[0], raw.shape[1])


@dataclass(frozen=True)
class Instance:
    class_id: int
    mask: RunMask  # it holds the score, and `mask.to_coco()` gives the segmentation, area and box


@dataclass(frozen=True, eq=False)
class Prediction:
    labels: np.ndarray  # int16 [H, W] of class ids. It may be uint8 if no confidence was asked for.
    confidence: np.ndarray | None = None  # float16 [H, W], of the winning class. None if not asked for, or not known.
    uncertainty: float | None = None  # from 0 to 1, for ranking the images of one model
    instances: tuple[Instance, ...] | None = None  # None from a model that does not tell objects apart

    @classmethod
    def of_instances(cls, instances: Sequence[Instance], shape: tuple[int, int]) -> Prediction:
        """Class 0 is the background. The uncertainty is one less the mean score, and is unknown without objects."""
        masks = [instance.mask for instance in instances]
        labels = paint(masks, [instance.class_id for instance in instances], shape, np.int16)
        doubt = 1 - float(np.mean([mask.score for mask in masks]).clip(0, 1)) if masks else None
        return cls(labels, None, doubt, tuple(instances))


def paint(masks: Sequence[RunMask], values: Sequence[int], shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """[H, W] with the value of the smallest mask at each pixel, or 0."""
    painted: np.ndarray = np.zeros(shape[:2], dtype)
    for index in smallest_last(masks):
        top, left, pixels = cropped(masks[index])
        np.copyto(painted[top : top + pixels.shape[0], left : left + pixels.shape[1]], values[index], where=pixels)
    return painted


def cropped(mask: RunMask) -> tuple[int, int, np.ndarray]:
    """The top and left of the mask's box, and its pixels within that box."""
    left, top, right, bottom = mask.corners
    columns = np.repeat(mask.edges[::2] // mask.height, 2)
    height = bottom - top + 1
    edges = (columns - left) * height + mask.edges - columns * mask.height - top
    return top, left, RunMask(edges, height, right - left + 1, mask.score).to_array()


def placed(pixels: np.ndarray, top: int, left: int, shape: tuple[int, ...], score: float) -> RunMask:
    """The mask, in a frame of this shape, that has these pixels at this place."""
    x, y = np.nonzero(np.diff(pixels.T, axis=1, prepend=False, append=False))
    return RunMask((x + left) * shape[0] + y + top, shape[0], shape[1], score)
