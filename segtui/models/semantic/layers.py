"""What our own networks are built from."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


class Norm(nn.BatchNorm1d):
    """Batch norm for any number of axes. It does not count its batches, which would be one more operation each."""

    def forward(self, values: Tensor) -> Tensor:
        return functional.batch_norm(values, self.running_mean, self.running_var, self.weight, self.bias, self.training)


def convolution(inputs: int, outputs: int, size: Sequence[int], stride: Sequence[int] | int = 1) -> nn.Sequential:
    kind = nn.Conv2d if len(size) == 2 else nn.Conv3d
    convolve = kind(inputs, outputs, size, stride, [(side - 1) // 2 for side in size], bias=False)
    return nn.Sequential(convolve, Norm(outputs), nn.ReLU(inplace=True))
