"""The light part that trains on a frozen encoder: its features say what a thing is, and the pixels where it ends."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURE_DROPOUT = 0.25  # of whole channels, since neighbouring cells would give single values away
_LONGEST_PRODUCT = 128


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolve = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolve, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _enlarge(values: Tensor, factor: int, few_channels: bool = False) -> Tensor:
    """Bilinear. torch's gradient of that is slow for few channels on a CPU, and does not repeat on a GPU."""
    has_own_way = few_channels if values.is_cpu else torch.are_deterministic_algorithms_enabled()
    if not (has_own_way and values.requires_grad and max(values.shape[2:]) <= _LONGEST_PRODUCT):
        return functional.interpolate(values, scale_factor=factor, mode="bilinear")
    rows, columns = (_enlarging(side, factor, values.dtype, values.device) for side in values.shape[2:])
    return rows.T @ (values.contiguous() @ columns)


@functools.cache
def _enlarging(side: int, factor: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[side, side * factor]: what each pixel gives to each new one."""
    return functional.interpolate(torch.eye(side, device=device)[None], scale_factor=factor, mode="linear")[0].to(dtype)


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

    def forward(self, pixels: Tensor, features: Tensor) -> Tensor:
        half, cells = self.down_to_half(pixels - 0.5), self.cells(features)
        cells = cells + self.context(cells) if self.context else cells
        quarter = self.down_to_quarter(half) + _enlarge(self.cells_to_quarter(cells), self._cell_factor)
        quarter = self.merge_quarter(quarter)
        half = self.merge_half(half + _enlarge(self.quarter_to_half(quarter), 2))
        coarse = self.quarter_logits(quarter) + _enlarge(self.cell_logits(cells), self._cell_factor, few_channels=True)
        return _enlarge(coarse, 4, few_channels=True) + self._of_pixels(half)

    def _of_pixels(self, half: Tensor) -> Tensor:
        if not (half.is_cpu and half.requires_grad):
            return functional.pixel_shuffle(self.pixel_logits(half), 2)
        # The same, with a gradient that takes half the time.
        kernel, bias = self.pixel_logits.weight.view(-1, 2, 2, half.shape[1]), self.pixel_logits.bias.view(-1, 2, 2)
        logits = functional.conv_transpose2d(half, kernel.movedim(-1, 0), stride=2).contiguous()
        return logits.add_(bias.to(logits.dtype).repeat(1, *half.shape[2:]))
