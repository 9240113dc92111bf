"""The light part that trains on a frozen encoder: its features say what a thing is, and the pixels where it ends."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from segtui.models.semantic.layers import convolution

FEATURE_DROPOUT = 0.25  # of whole channels, since neighbouring cells would give single values away


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return convolution(inputs, outputs, (size, size), stride)


def _enlarge(values: Tensor, factor: int) -> Tensor:
    if values.is_cuda and values.requires_grad:  # torch's gradient there does not repeat, and autocast converts for it
        return _enlarge_by_products(values, factor)
    return functional.interpolate(values, scale_factor=factor, mode="bilinear")


def _enlarge_by_products(values: Tensor, factor: int, kept: Sequence[slice] = (slice(None),) * 2) -> Tensor:
    """The same, but only the `kept` rows and columns. For few channels, its gradient is far quicker on a CPU."""
    rows, columns = (_enlarging(side, factor, values.dtype, values.device) for side in values.shape[2:])
    return rows[:, kept[0]].T @ (values.contiguous() @ columns[:, kept[1]])


@functools.cache
def _enlarging(side: int, factor: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[side, side * factor]: what each pixel gives to each new one."""
    return functional.interpolate(torch.eye(side, device=device)[None], scale_factor=factor, mode="linear")[0].to(dtype)


def corner_pixels(corner: int) -> tuple[slice, slice]:
    """The rows and columns that hold one of the four corners of every 2 x 2 block."""
    return slice(corner // 2, None, 2), slice(corner % 2, None, 2)


class Head(nn.Module):
    """A small U-Net that takes in the features at a quarter of the resolution.

    Its finest level works at half resolution but gives each output four times, once a pixel. Thin objects then
    have a trained path to full resolution, for a quarter of the cost of convolving there.

    With `context`, cells look at those around them. The encoder has seen few scans, and says less about them.
    """

    def __init__(
        self, bands: int, features: int, outputs: int, stride: int, widths: Sequence[int], context: bool = False
    ) -> None:
        super().__init__()
        half, quarter, cell = widths
        self._cell_factor = stride // 4
        self.down_to_half = nn.Sequential(_convolution(bands, half, 4, 2), _convolution(half, half))
        self.down_to_quarter = _convolution(half, quarter, 3, 2)
        self.cells = nn.Sequential(nn.Dropout2d(FEATURE_DROPOUT), _convolution(features, cell, 1))
        self.cells_to_quarter = nn.Conv2d(cell, quarter, 1)
        self.merge_quarter = _convolution(quarter, quarter)
        self.quarter_to_half = nn.Conv2d(quarter, half, 1)
        self.merge_half = _convolution(half, half)
        self.cell_logits = nn.Conv2d(cell, outputs, 1)
        self.quarter_logits = nn.Conv2d(quarter, outputs, 1)
        self.pixel_logits = nn.Conv2d(half, 4 * outputs, 1)
        self.context = nn.Sequential(_convolution(cell, cell), _convolution(cell, cell)) if context else None

    @property
    def dropout(self) -> nn.Module:
        return self.cells[0]

    def forward(self, pixels: Tensor, features: Tensor, corner: int | None = None) -> Tensor:
        """With a `corner`, only the outputs at its `corner_pixels`. Neighbours teach much the same, so a step of
        training takes one corner, and spares three quarters of the work at full resolution.
        """
        half = self.down_to_half(pixels - 0.5)
        features = features.float() if features.is_cpu else features  # from fp16 straight to bf16 is four times slower
        cells = self.cells(features.to(half.dtype))
        cells = cells + self.context(cells) if self.context else cells
        quarter = self.down_to_quarter(half) + _enlarge(self.cells_to_quarter(cells), self._cell_factor)
        quarter = self.merge_quarter(quarter)
        half = self.merge_half(half + _enlarge(self.quarter_to_half(quarter), 2))
        coarse = self.quarter_logits(quarter) + _enlarge(self.cell_logits(cells), self._cell_factor)
        if corner is None:
            return _enlarge(coarse, 4) + functional.pixel_shuffle(self.pixel_logits(half), 2)
        weight, bias = (one[corner::4] for one in self.pixel_logits.parameters())
        return _enlarge_by_products(coarse, 4, corner_pixels(corner)) + functional.conv2d(half, weight, bias)
