"""Turned and zoomed parts of an image or a volume, with their labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segtui.data.classes import IGNORE


def warped(pixels: Tensor, labels: Tensor, centre: np.ndarray, matrix: np.ndarray, size: Sequence[int]) -> list[Tensor]:
    """float32 [1, channels, *size] and int16 [1, targets, *size], from the like of any size, about the place `centre`.

    `matrix` takes a step in the result to one in the source. Beyond its border, pixels repeat and labels are IGNORE.
    """
    lengths, device = np.array(pixels.shape[2:]), pixels.device
    reach = np.abs(matrix) @ np.array(size) / 2 + 1
    first = np.floor(centre - reach).clip(0, lengths - 1).astype(int)
    last = np.ceil(centre + reach).clip(first + 1, lengths).astype(int)
    part = (..., *map(slice, first, last))
    # As grid_sample takes them: from -1 to 1 across the part, and with the last axis first.
    steps = torch.tensor((2 * np.c_[matrix, centre - first] / (last - first)[:, None])[::-1].T.tolist())
    steps = steps.to(device, non_blocking=pixels.is_cuda)
    grid = steps[-1] - 1
    for step, length in zip(steps[:-1], size, strict=True):
        grid = grid[..., None, :] + (torch.arange(length, device=device) - (length - 1) / 2)[:, None] * step
    return [
        functional.grid_sample(pixels[part].float(), grid[None], "bilinear", "border", align_corners=False),
        functional.grid_sample(labels[part].float() - IGNORE, grid[None], "nearest", align_corners=False).short()
        + IGNORE,
    ]
