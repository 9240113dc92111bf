"""What the labels of a few images show of a dataset: how thin its classes are, and whether its scenes stand upright."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.dataset import Slice
from segtui.data.rasters.header import Window

_MEASURED_SIDE = 2048
_UPRIGHT = 0.3  # of the pixels would have to change class, for the upper halves to have the classes of the lower


@dataclass(frozen=True)
class LabelSurvey:
    thicknesses: list[float]  # of the classes, rising. It is the width of a line, or the radius of a disc, in pixels.
    is_upright: bool  # the classes differ between top and bottom, as the sky and the road do
    is_dense: bool  # most pixels have a label, unlike those around strokes

    @classmethod
    def of(cls, samples: Sequence[Slice]) -> LabelSurvey:
        areas, outlines, upper, lower = (Counter[int]() for _ in range(4))
        for sample in samples:
            for number, window in enumerate(_windows(sample.shape)):
                if number and (len(sample.pixels) < 2 or sample.pixels.keys() <= outlines.keys()):
                    break
                labels = sample.read_labels(window)
                if number and labels.min() == labels.max():
                    continue
                top, bottom = _counts(labels[: len(labels) // 2]), _counts(labels[len(labels) // 2 :])
                areas += top + bottom
                if not number:
                    upper, lower = upper + top, lower + bottom
                for first, second in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
                    edge = first != second
                    outlines.update(_counts(np.concatenate([first[edge], second[edge]])))
        del upper[IGNORE], lower[IGNORE]
        unlike = sum(abs(upper[one] / max(upper.total(), 1) - lower[one] / max(lower.total(), 1)) for one in areas) / 2
        thicknesses = sorted(2 * areas[each] / outlines[each] for each in outlines if each != IGNORE)
        return cls(thicknesses, unlike > _UPRIGHT, 2 * areas[IGNORE] < areas.total())

    @property
    def thinnest(self) -> float:
        return min(self.thicknesses, default=math.inf)

    def has_only_lines(self, width: float) -> bool:
        """Whether all but a background is thinner than this, as cracks and vessels are."""
        return self.is_dense and len(self.thicknesses) > 1 and self.thicknesses[-2] < width


def _windows(shape: tuple[int, int]) -> Iterator[Window]:
    """The middle of the image, and then all of a large one, for the classes that its middle lacks."""
    height, width = (min(length, _MEASURED_SIDE) for length in shape)
    yield (shape[0] - height) // 2, (shape[1] - width) // 2, height, width
    if (height, width) != shape:
        for top, left in itertools.product(range(0, shape[0], height), range(0, shape[1], width)):
            yield top, left, min(height, shape[0] - top), min(width, shape[1] - left)


def _counts(values: np.ndarray) -> Counter[int]:
    found, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))
