"""Where predictions come from: a model, a folder of masks or a COCO file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from segtui.data.classes import Class
from segtui.data.dataset import Slice
from segtui.data.instances import Instances


@dataclass(frozen=True, eq=False)
class Predicted:
    labels: np.ndarray  # int16 [H, W] of the dataset's class ids, and IGNORE for no class
    confidence: np.ndarray | None = None
    objects: Instances | None = None
    strangers: Sequence[str] = field(default_factory=tuple)  # the values in it that are no class of the dataset


class Source(Protocol):
    @property
    def classes(self) -> Sequence[Class]:
        """Those to score."""

    @property
    def missing(self) -> Mapping[Path, str]:
        """By image file, what is known from the start to leave it without a prediction."""

    @property
    def advice(self) -> str:
        """What would mend that."""

    @property
    def has_objects(self) -> bool:
        """Whether the predictions so far tell objects apart."""

    def predict(self, sample: Slice) -> Predicted:
        """Raises `Unusable` if this image has no prediction that can be scored."""


class Unusable(Exception):
    """Its text is a sentence that names the image or file."""


def wrong_size(where: object, shape: Sequence[int], sample: Slice) -> Unusable:
    height, width = sample.shape
    return Unusable(f"{where} is {shape[1]}x{shape[0]}, but the image {sample.case.name} is {width}x{height}.")
