"""Converts all of a network's kernels to 16 bits in one operation, and their gradients back in another.

Autocast takes two for each, which is a sixth of all that a GPU is asked to do in a step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from segtui.internals.torch import each_of


def _converted(tensors: Sequence[Tensor], dtype: torch.dtype) -> tuple[Tensor, ...]:
    copies = [torch.empty_like(one, dtype=dtype) for one in tensors]
    each_of("copy_", copies, list(tensors))
    return tuple(copies)


class _Converted(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        return _converted(weights, dtype)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_converted(gradients, torch.float32)


class Halved(nn.Module):
    """To be run under the autocast of `dtype`."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self._dtype = network, dtype
        self._weights = {
            name: weight
            for prefix, layer in network.named_modules()
            if isinstance(layer, nn.Conv2d | nn.Conv3d | nn.ConvTranspose3d)
            for name, weight in layer.named_parameters(prefix)
        }

    def forward(self, *inputs: Any) -> Tensor:
        halves = dict(zip(self._weights, _Converted.apply(self._dtype, *self._weights.values()), strict=True))
        return torch.func.functional_call(self.network, halves, inputs, tie_weights=False)
