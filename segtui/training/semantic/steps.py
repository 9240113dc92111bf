"""The steps of a semantic model: its batches, its optimiser, and the weights that scored best beside the latest."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from segtui.models.precision import DTYPES, autocast, without_tf32
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, VolumeNetwork
from segtui.training.checkpoints import ResumeFile
from segtui.training.ranks import Ranks
from segtui.training.semantic.crops import Crops, CropSampler
from segtui.training.semantic.halved import Halved
from segtui.training.semantic.muon import Muon

WEIGHT_DECAY = 0.05
WARM_UP, DECAY = 0.04, 0.7  # the shares of the training in which the rate rises, and in which it falls to zero


def rate_factor(share: float) -> float:
    return min(0.02 + share / WARM_UP, 1, (1 - share) / DECAY)


class SemanticSteps:
    """The half of a `Task` that learns."""

    def __init__(
        self,
        model: SemanticModel,
        sampler: CropSampler,
        ranks: Ranks,
        per_epoch: int,
        precision: str,
        seed: int,
    ) -> None:
        self.model, self.per_epoch, self._device, network = model, per_epoch, model.device, model.network
        self._trained = network.head if isinstance(network, HeadNetwork) else network
        is_ours = isinstance(network, HeadNetwork | VolumeNetwork)
        halves = is_ours and self._device.type == "cuda" and precision != "fp32"
        forward = Halved(self._trained, DTYPES[precision]) if halves else self._trained
        self._forward = ranks.synchronised(forward, find_unused=not is_ours)
        self._sampler, self._lr, self._precision, self._seeds = sampler, sampler.plan.lr, precision, [seed, ranks.rank]
        if sampler.plan.uses_muon or isinstance(network, VolumeNetwork):
            self.optimizer: torch.optim.AdamW = Muon(self._trained, self._lr, WEIGHT_DECAY, precision)
        else:
            fused = self._device.type in ("cuda", "cpu")
            self.optimizer = torch.optim.AdamW(
                self._trained.parameters(), self._lr, weight_decay=WEIGHT_DECAY, fused=fused
            )
        self.scaler = torch.amp.GradScaler(self._device.type, enabled=precision == "fp16")
        # torch.manual_seed visits every kind of device, which takes a twentieth of a CPU's step.
        self._seed = torch.default_generator.manual_seed if self._device.type == "cpu" else torch.manual_seed
        self._latest = self._trained.state_dict()
        self._best = {name: tensor.clone() for name, tensor in self._latest.items()}

    def resume_file(self, folder: Path) -> ResumeFile:
        tensors = {**self._latest, **{f"best.{name}": tensor for name, tensor in self._best.items()}}
        return ResumeFile(folder, self.model.network, tensors, self.optimizer, self.scaler)

    def batches(self, epoch: int, skip: int) -> Iterator[Crops]:
        for step in range(skip, self.per_epoch):
            # Each step has its own seed, for dropout too, so a resumed run can join anywhere.
            rng = np.random.default_rng([*self._seeds, epoch, step])
            self._seed(int(rng.integers(2**63)))
            yield self._sampler.batch(rng)

    def backward(self, batch: Crops) -> tuple[Tensor, int]:
        if not self._trained.training:
            self._trained.train()
        self.optimizer.zero_grad()
        with without_tf32(self._precision):
            with autocast(self._precision, self._device):
                outputs = self._forward(*batch.inputs)
            loss = self.model.objective.loss(self.model.objective.loss_sums(outputs, batch.wanted))
            self.scaler.scale(loss).backward()
        return loss.detach(), len(batch.pixels)

    @torch.no_grad()
    def fit(self, pixels: int) -> None:
        """Lets the objective choose its thresholds for the present weights, on about so many training pixels."""

        def examples(left: int) -> Iterator[tuple[Tensor, Tensor]]:
            for batch in self._sampler.wholes(np.random.default_rng(self._seeds)):
                with without_tf32(self._precision), autocast(self._precision, self._device):
                    outputs = self._trained(*batch.inputs)
                yield from zip(outputs.float(), batch.targets, strict=True)
                if (left := left - batch.pixels[:, 0].numel()) <= 0:
                    return

        self._trained.eval()
        self.model.objective.fit(examples(pixels))

    def update(self, share: float) -> None:
        self.optimizer.param_groups[0]["lr"] = self._lr * rate_factor(share)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def keep_as_best(self) -> None:
        _copy(self._latest, self._best)

    @contextlib.contextmanager
    def best_weights(self) -> Iterator[None]:
        """The network has the best weights inside the block, and its latest again after it."""
        latest = {name: tensor.clone() for name, tensor in self._latest.items()}
        _copy(self._best, self._latest)
        try:
            yield
        finally:
            _copy(latest, self._latest)


def _copy(source: dict[str, Tensor], target: dict[str, Tensor]) -> None:
    for name, tensor in target.items():
        tensor.copy_(source[name])
