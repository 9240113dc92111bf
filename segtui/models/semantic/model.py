"""A network with all that is needed to use it on a new image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from segtui.models.precision import autocast, choose_precision, encoder_precision, without_tf32
from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.networks import HeadNetwork
from segtui.models.semantic.objective import Objective
from segtui.models.transfer import to_device

_LEAST_LOWERED_WIDTH = 256  # a thinner encoder is quick on a CPU as it is, and is left exact


@dataclass(frozen=True)
class SemanticModel:
    preprocessing: Preprocessing
    network: torch.nn.Module  # [B, channels, ...] in 0..1, of any size, to [B, len(objective.outputs), ...]
    objective: Objective
    trained_on: frozenset[str] = frozenset()  # the digests of its training images, in all rounds
    held_out: frozenset[str] = frozenset()  # those of the cases that later rounds are to be scored on
    precision: str = "auto"  # as the user chose it for training. A checkpoint keeps fp32, and takes auto for the rest.
    gpu_bytes: float | None = None  # that its run may use, if that is less than the GPU has
    cached_encoder: Callable[[Tensor], Tensor] | None = None  # training puts it in the place of `encode`

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def encoder_precision(self) -> str | None:
        """None for a network with no frozen encoder."""
        if not isinstance(self.network, HeadNetwork):
            return None
        is_thin = self.network.encoder.width < _LEAST_LOWERED_WIDTH
        return (choose_precision if is_thin else encoder_precision)(self.precision, self.device)

    def encode(self, pixels: Tensor) -> Tensor:
        assert isinstance(self.network, HeadNetwork)
        with without_tf32(self.precision):
            return self.network.encode(to_device(pixels, self.device), str(self.encoder_precision))

    def outputs(self, pixels: Tensor) -> Tensor:
        """float32, on the device, for a batch on the host."""
        inputs = [to_device(pixels, self.device)]
        if isinstance(self.network, HeadNetwork):
            inputs.append(self.cached_encoder(pixels) if self.cached_encoder else self.encode(inputs[0]))
        with without_tf32(self.precision), autocast(choose_precision(self.precision, self.device), self.device):
            return self.network(*inputs).float()
