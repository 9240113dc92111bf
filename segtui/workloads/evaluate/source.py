"""Where predictions come from: a model, a folder of masks or a COCO file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from segtui.data.classes import Class
from segtui.data.dataset import Slice
from segtui.data.instances import Instances
from segtui.data.prediction import Prediction


class Source(ABC):
    classes: Sequence[Class]  # those to score
    missing: Mapping[Path, str] = {}  # by image file, what is known from the start to leave it without a prediction
    advice = ""  # what would mend that
    has_objects = False  # whether the predictions tell objects apart. Of a model, that is known from its first.

    def true_labels(self, sample: Slice) -> np.ndarray:
        """The labels, in the ids of `classes`."""
        return sample.read_labels()

    def true_instances(self, sample: Slice) -> Instances | None:
        return sample.read_instances()

    @abstractmethod
    def predict(self, sample: Slice) -> tuple[Prediction, Sequence[str]]:
        """The prediction in the dataset's ids, with IGNORE for no class, and the values in it that were no class.

        Raises `Unusable` if this image has no prediction that can be scored.
        """


class Unusable(Exception):
    """Its text is a sentence that names the image or file."""


def wrong_size(where: object, shape: Sequence[int], sample: Slice) -> Unusable:
    height, width = sample.shape
    return Unusable(f"{where} is {shape[1]}x{shape[0]}, but the image {sample.case.name} is {width}x{height}.")
