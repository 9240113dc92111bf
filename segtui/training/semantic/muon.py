"""Muon for a network's convolutions, and AdamW for the rest of it.

From nothing, a 3D network learns several times as fast this way. torch's own Muon takes matrices alone, and a resume
file holds one optimiser.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

RATE_FACTOR = 2  # times AdamW's
MOMENTUM, WEIGHT_DECAY = 0.9, 0.1

_ITERATIONS, _COEFFICIENTS = 4, (3.4445, -4.775, 2.0315)  # Keller Jordan's, for a Newton-Schulz iteration
_FEWEST_INPUTS = 8  # the first layer, which sees the bands, is left to AdamW


class Muon(torch.optim.AdamW):
    """It is not fused, as a gradient scaler would then leave the unscaling and the check for overflow to it."""

    def __init__(self, network: nn.Module, lr: float, weight_decay: float) -> None:
        layers = (one for one in network.modules() if isinstance(one, nn.Conv3d))
        self._kernels = [one.weight for one in layers if one.in_channels >= _FEWEST_INPUTS]
        super().__init__(network.parameters(), lr, weight_decay=weight_decay, foreach=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:
        rate = RATE_FACTOR * self.param_groups[0]["lr"]
        for kernel in self._kernels:
            gradient, kernel.grad = kernel.grad, None  # so that AdamW passes over it
            state = self.state[kernel]
            if not state:  # AdamW expects a step in each state that it loads
                state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(kernel)}
            ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM).movedim(1, -1)
            change = _orthogonal(ahead.flatten(1)).view(ahead.shape).movedim(-1, 1)
            kernel.mul_(1 - rate * WEIGHT_DECAY).sub_(change, alpha=rate)
        super().step()


def _orthogonal(matrix: Tensor) -> Tensor:
    """A wide matrix with its singular values brought near to 1."""
    (linear, cubic, quintic), matrix = _COEFFICIENTS, matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        square = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(square, square, square, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
