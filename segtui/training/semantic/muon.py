"""Muon for a network's convolutions, and AdamW for the rest of it.

From nothing, a network learns several times as fast this way. torch's own Muon takes matrices alone, one at a time,
and a resume file holds one optimiser.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from segtui.internals.torch import each_of

RATE_FACTOR = 2  # times AdamW's
MOMENTUM, WEIGHT_DECAY = 0.9, 0.1

_ITERATIONS, _COEFFICIENTS = 4, (3.4445, -4.775, 2.0315)  # Keller Jordan's, for a Newton-Schulz iteration
_FEWEST_INPUTS = 8  # the first layer, which sees the bands, is left to AdamW
_FEWEST_BF16_ROWS = 64  # on a CPU, smaller products are quicker in fp32


class Muon(torch.optim.AdamW):
    """Kernels are padded to one size, and made orthogonal at once: all on a GPU, and elsewhere those of one height."""

    def __init__(self, network: nn.Module, lr: float, weight_decay: float, precision: str) -> None:
        layers = (
            one for one in network.modules() if isinstance(one, nn.Conv2d | nn.Conv3d) and max(one.kernel_size) > 1
        )
        by_rows = defaultdict(list)
        for kernel in (one.weight for one in layers if one.in_channels >= _FEWEST_INPUTS):
            by_rows[0 if kernel.is_cuda else len(kernel)].append(kernel)
        groups = list(by_rows.values())
        self._kernels = [kernel for group in groups for kernel in group]
        self._stacks = [
            group[0].new_zeros(len(group), max(map(len, group)), max(one[0].numel() for one in group))
            for group in groups
        ]
        self._places = [
            matrix[: len(one), : one[0].numel()].unflatten(1, (*one.shape[2:], -1)).movedim(-1, 1)
            for group, stack in zip(groups, self._stacks, strict=True)
            for one, matrix in zip(group, stack, strict=True)
        ]
        self._dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        # With a fused step, a gradient scaler would leave the unscaling and the check for overflow to it.
        fused = precision != "fp16" and next(network.parameters()).device.type in ("cuda", "cpu")
        super().__init__(network.parameters(), lr, weight_decay=weight_decay, fused=fused, foreach=not fused)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:
        if self._kernels:
            self._step_kernels(RATE_FACTOR * self.param_groups[0]["lr"])
        super().step()

    def _step_kernels(self, rate: float) -> None:
        gradients = [kernel.grad for kernel in self._kernels]
        for kernel in self._kernels:
            kernel.grad = None  # so that AdamW passes over it
            if "momentum" not in self.state[kernel]:  # AdamW expects a step in each state that it loads
                self.state[kernel] |= {"step": torch.zeros(()), "momentum": torch.zeros_like(kernel)}
        momenta = [self.state[kernel]["momentum"] for kernel in self._kernels]
        each_of("lerp_", momenta, gradients, 1 - MOMENTUM)
        each_of("lerp_", gradients, momenta, MOMENTUM)
        each_of("copy_", self._places, gradients)
        for stack in self._stacks:
            is_small = stack.is_cpu and stack.shape[1] < _FEWEST_BF16_ROWS
            stack.copy_(_orthogonal(stack, torch.float32 if is_small else self._dtype))
        each_of("mul_", self._kernels, 1 - rate * WEIGHT_DECAY)
        each_of("sub_", self._kernels, self._places, alpha=rate)


def _orthogonal(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Wide matrices with their singular values brought near to 1. Rows and columns of zeros stay so."""
    linear, cubic, quintic = _COEFFICIENTS
    matrices = (matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).add_(1e-7)).to(dtype)
    for _ in range(_ITERATIONS):
        square = matrices.bmm(matrices.mT)
        matrices = matrices.baddbmm(square.baddbmm(square, square, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
