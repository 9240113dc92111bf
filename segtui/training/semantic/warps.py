"""Turned and zoomed parts of images or volumes, with their labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segtui.data.classes import IGNORE
from segtui.models.transfer import to_device


def reached(
    centres: np.ndarray, matrices: np.ndarray, size: Sequence[int], shapes: np.ndarray
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Where in each source the window begins that `warped` reads, and a size that is enough for all of them."""
    reach = np.abs(matrices) @ np.array(size) / 2 + 1
    first = np.floor(centres - reach).clip(0, shapes - 1).astype(int)
    last = np.ceil(centres + reach).clip(first + 1, shapes).astype(int)
    return first, tuple((last - first).max(0).tolist())


def warped(
    pixels: Tensor,
    labels: Tensor,
    centres: np.ndarray,
    matrices: np.ndarray,
    size: Sequence[int],
    ends: np.ndarray | None = None,
) -> tuple[Tensor, Tensor]:
    """float32 [B, channels, *size] and [B, targets, *size], from the like of any size, about `centres`.

    Each matrix takes a step in a result to one in its source. Beyond the border, pixels repeat and labels are IGNORE.
    That border is at `ends`, [B, axes], for sources that are smaller than their tensors.
    """
    (count, axes), lengths, device = centres.shape, np.array(pixels.shape[2:]), pixels.device
    # As grid_sample takes them: from -1 to 1 across the source, and with the last axis first.
    steps, middles = 2 * matrices / lengths[:, None], 2 * centres / lengths - 1
    along = [(np.arange(side) - (side - 1) / 2)[:, None] * steps[:, None, ::-1, axis] for axis, side in enumerate(size)]
    along[0] += middles[:, None, ::-1]
    grid, *others = to_device(np.concatenate(along, 1, dtype=np.float32), device).split(list(size), 1)
    for one in others:
        grid = grid[..., None, :] + one.view(count, *[1] * (grid.ndim - 2), -1, axes)
    known = labels.to(torch.float32, copy=True).sub_(IGNORE)
    ends = lengths[None] if ends is None else ends
    for axis in np.flatnonzero((ends < lengths).any(0)):
        inside = np.arange(lengths[axis]) < ends[:, [axis]]
        known *= to_device(inside.reshape(count, 1, *[1] * axis, -1, *[1] * (axes - axis - 1)), device)
    return (
        functional.grid_sample(pixels.float(), grid, "bilinear", "border", align_corners=False),
        functional.grid_sample(known, grid, "nearest", align_corners=False).add_(IGNORE).to(labels.dtype),
    )
