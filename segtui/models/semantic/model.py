"""A network with all that is needed to use it on a new image."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from segtui.models.preprocessing import Preprocessing
from segtui.models.semantic.objective import Objective


@dataclass(frozen=True)
class SemanticModel:
    preprocessing: Preprocessing
    network: torch.nn.Module  # [B, channels, ...] in 0..1, of any size, to [B, len(objective.outputs), ...]
    objective: Objective
    trained_on: frozenset[str] = frozenset()  # the digests of its training images, in all rounds
    held_out: frozenset[str] = frozenset()  # those of the cases that later rounds are to be scored on

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device
