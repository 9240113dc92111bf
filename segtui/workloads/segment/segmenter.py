"""The model that the options name. Importing this loads torch, so a run with nothing to do never does."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch

from segtui.data.rle import RunMask
from segtui.inference.weights import find_weights, is_ultralytics
from segtui.models.mask_filter import Grid
from segtui.workloads.segment.options import SegmentOptions


class Segmenter(Protocol):
    decoder: str

    def __call__(self, image: np.ndarray) -> list[RunMask]: ...


def load(options: SegmentOptions, device: torch.device) -> Segmenter:
    grid = Grid(options.points_per_side, options.conf, options.stability, options.iou)
    weights = find_weights(options.model, options.weights_dir)
    if weights is not None and is_ultralytics(weights):
        from segtui.models.yolo.masks import UltralyticsSegmenter

        return UltralyticsSegmenter(weights, grid, device, options.imgsz)
    from segtui.models.sam2.automatic_masks import load_segmenter

    return load_segmenter(weights or options.model, grid, device, options.imgsz, fast=options.decoder == "fast")
