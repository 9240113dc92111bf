"""What a model says of one image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segtui.data.rle import RunMask


@dataclass(frozen=True)
class Instance:
    class_id: int
    mask: RunMask  # it holds the score, and `mask.to_coco()` gives the segmentation, area and box


@dataclass(frozen=True, eq=False)
class Prediction:
    labels: np.ndarray  # int16 [H, W] of class ids
    confidence: np.ndarray | None = None  # float16 [H, W], of the winning class. None if not asked for, or not known.
    uncertainty: float | None = None  # from 0 to 1, for ranking the images of one model
    instances: tuple[Instance, ...] | None = None  # None from a model that does not tell objects apart
