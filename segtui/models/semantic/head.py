"""The light part that trains on a frozen encoder: its features say what a thing is, and the pixels where it ends."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

FEATURE_DROPOUT = 0.25  # of whole channels, since neighbouring cells would give single values away


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolve = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolve, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _enlarge(values: Tensor, factor: int) -> Tensor:
    return functional.interpolate(values, scale_factor=factor, mode="bilinear")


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

    def forward(self, pixels: Tensor, features: Tensor) -> Tensor:
        half, cells = self.down_to_half(pixels - 0.5), self.cells(features)
        cells = cells + self.context(cells) if self.context else cells
        quarter = self.down_to_quarter(half) + _enlarge(self.cells_to_quarter(cells), self._cell_factor)
        quarter = self.merge_quarter(quarter)
        half = self.merge_half(half + _enlarge(self.quarter_to_half(quarter), 2))
        coarse = self.quarter_logits(quarter) + _enlarge(self.cell_logits(cells), self._cell_factor)
        return _enlarge(coarse, 4) + functional.pixel_shuffle(self.pixel_logits(half), 2)
