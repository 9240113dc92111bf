"""A 3D U-Net that is small enough to learn in minutes on a CPU."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from segtui.models.semantic.layers import convolution


class _Residual(nn.Module):
    def __init__(self, width: int, size: Sequence[int]) -> None:
        super().__init__()
        self.change = convolution(width, width, size)

    def forward(self, values: Tensor) -> Tensor:
        return values + self.change(values)


class UNet3d(nn.Module):
    """Each level is reached by its `strides`, so an input's sides must be multiples of their products.

    No layer works at the full resolution, where it would cost eight times as much: the first level gives each of its
    outputs once for every voxel that it covers. Skips are added and not joined, which halves the decoder. Thick slices
    are convolved in their own plane, until a level is as coarse as they are.
    """

    def __init__(self, bands: int, outputs: int, widths: Sequence[int], strides: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.down, self.up, self.merge = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level, (before, width, stride) in enumerate(zip([bands, *widths], widths, strides, strict=False)):
            shrunk = [any(one[axis] > 1 for one in strides[: level + 2]) for axis in range(3)]
            size = [3 if reached or level == len(widths) - 1 else 1 for reached in shrunk]
            first = size if level else [2 + step for step in stride]
            self.down.append(nn.Sequential(convolution(before, width, first, stride), _Residual(width, size)))
            self.up.append(nn.ConvTranspose3d(width, before if level else outputs, stride, stride))
            if level < len(widths) - 1:
                self.merge.append(_Residual(width, size))

    def forward(self, pixels: Tensor) -> Tensor:
        values, skips = (pixels - 0.5).contiguous(memory_format=torch.channels_last_3d), []
        for down in self.down:
            skips.append(values := down(values))
        for level in reversed(range(len(self.merge))):
            values = self.merge[level](self.up[level + 1](values) + skips[level])
        return self.up[0](values)
