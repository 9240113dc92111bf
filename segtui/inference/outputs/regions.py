"""A prediction as separate objects, for the formats that list them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from segtui.data.classes import Class, is_background
from segtui.inference.prediction import Prediction, cropped

# Numbering the regions takes four bytes a pixel, so a larger image is cut into squares, and its regions with it.
WHOLE_PIXELS, BLOCK_SIDE = 50_000_000, 4096


@dataclass(frozen=True, eq=False)
class Region:
    class_id: int
    top: int
    left: int
    pixels: np.ndarray  # bool, of its box
    score: float | None


def object_classes(classes: Sequence[Class]) -> list[Class]:
    return [one for one in classes if not is_background(one.name)]


def classes_in(labels: np.ndarray, classes: Sequence[Class]) -> list[Class]:
    """Those that occur, less the background."""
    seen = np.zeros(max(one.id for one in classes) + 1, bool)
    for start in range(0, len(labels), 256):
        rows = labels[start : start + 256].ravel()
        seen[rows[0]] = seen[rows[1:][rows[1:] != rows[:-1]]] = True
    return [one for one in object_classes(classes) if seen[one.id]]


def regions(prediction: Prediction, classes: Sequence[Class]) -> Iterator[Region]:
    """The model's own objects, or else each connected region of each class but the background."""
    if prediction.instances is not None:
        for instance in prediction.instances:
            yield Region(instance.class_id, *cropped(instance.mask), instance.mask.score)
        return
    height, width = prediction.labels.shape
    side = BLOCK_SIDE if height * width > WHOLE_PIXELS else max(height, width)
    for top, left in product(range(0, height, side), range(0, width, side)):
        block = np.s_[top : top + side, left : left + side]
        labels = prediction.labels[block]
        for one in classes_in(labels, classes):
            numbers, _ = ndimage.label(labels == one.id, np.ones((3, 3)))
            for number, box in enumerate(ndimage.find_objects(numbers), 1):
                pixels, score = numbers[box] == number, None
                if prediction.confidence is not None:
                    score = float(prediction.confidence[block][box][pixels].mean(dtype=np.float64))
                yield Region(one.id, top + box[0].start, left + box[1].start, pixels, score)
