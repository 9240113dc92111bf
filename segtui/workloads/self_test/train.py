"""`train`: cached features, our loss and our step, against an encoder run afresh and torch's own losses."""

from __future__ import annotations

import copy
import itertools
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers import Dinov2Config, Dinov2Model

from segtui.config.labels import LabelOptions
from segtui.data.circles import Circles
from segtui.data.dataset import Dataset, open_dataset, slices_of
from segtui.models.embedding_cache import DiskCache, EmbeddingCache
from segtui.models.precision import autocast
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork
from segtui.models.semantic.objective import ClassObjective
from segtui.training.ranks import Ranks
from segtui.training.semantic.crops import Crops, CropSampler
from segtui.training.semantic.plan import Wishes, make_plan
from segtui.training.semantic.scoring import score
from segtui.training.semantic.steps import SemanticSteps
from segtui.training.semantic.tiles import TileStore
from segtui.workloads.self_test.session import Session, error_of

IMAGES, STEPS, LEAST_MIOU = 4, 40, 0.85
CACHE_ERROR = 0.03  # features may be computed in bf16


class _Quiet:
    def phase(self, name: str, total: float | None = None, unit: str = "") -> None: ...
    def step(self, *, advance: float = 1) -> None: ...
    def warn(self, key: str, message: str) -> None: ...


def circles_dataset(folder: Path, side: int) -> Dataset:
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for seed in range(IMAGES):
        circles = Circles((side, side), 4, side // 9, 0, seed)
        Image.fromarray(circles.frame(0)).save(folder / "images" / f"{seed}.png")
        Image.fromarray((circles.truth(0) > 0).astype(np.uint8)).save(folder / "masks" / f"{seed}.png")
    return open_dataset(LabelOptions.model_validate({"data": folder}), _Quiet())


def _backbone() -> nn.Module:
    return Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518))


def _plain_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy plus Dice, for a batch that has every class and no ignored pixel."""
    logits, targets = logits.float(), targets.long()
    shares, truth = logits.softmax(1), functional.one_hot(targets, logits.shape[1]).permute(0, 3, 1, 2)
    dice = 2 * (shares * truth).sum((0, 2, 3)) / ((shares + truth).sum((0, 2, 3)) + 1)
    return functional.cross_entropy(logits, targets) + (1 - dice).mean()


def _gradients(head: nn.Module) -> Tensor:
    return torch.cat([parameter.grad.flatten() for parameter in head.parameters()])


def check(session: Session) -> None:
    device = session.device
    dataset = circles_dataset(session.scratch / "circles", 144 if session.on_cpu else 384)
    *samples, held_out = slices_of(dataset.train)
    plan = make_plan(samples, 1, "head", device.type, 300, Wishes(scale=1))
    torch.manual_seed(0)
    network = HeadNetwork(_backbone(), 3, 2, plan.stride, plan.widths)
    network.to(device, memory_format=torch.channels_last).eval()
    model = SemanticModel(plan.preprocessing(dataset), network, ClassObjective(dataset.classes))

    # The GPU has room for one tile, so that batches are drawn from it and from pinned RAM.
    cells = (samples[0].shape[0] // plan.stride) ** 2
    gpu_bytes = 3 * cells * network.encoder.width if device.type == "cuda" else 0
    store = TileStore(model, plan, EmbeddingCache("", 1 << 30, DiskCache(session.scratch, 0), device, gpu_bytes), 0)
    for sample in samples:
        store.add(*store.cut(sample, None))
    with torch.no_grad():
        pixels = torch.from_numpy(dataset.intensity.apply(samples[0].read_raw())).permute(2, 0, 1)[None].to(device)
        error = error_of(store.tensors(0)[2].permute(0, 3, 1, 2), network.encoder(pixels))
    session.record("train's cache", error <= CACHE_ERROR, f"Cached features differ from fresh ones by {error:.2%}.")

    sampler = CropSampler(store, "all")
    batch, plain_head = sampler.batch(np.random.default_rng(0)), copy.deepcopy(network.head).train()

    def steps_in(precision: str) -> SemanticSteps:
        return SemanticSteps(model, sampler, Ranks(), STEPS, plan.lr, precision, seed=0)

    def ours(precision: str) -> Tensor:
        steps = steps_in(precision)
        steps.scaler = torch.amp.GradScaler(device.type, enabled=False)  # as in the plain path
        torch.manual_seed(0)  # for dropout
        steps.backward(batch)
        return _gradients(network.head)

    def plain(precision: str, crops: Crops = batch) -> Tensor:
        plain_head.zero_grad()
        torch.manual_seed(0)
        with autocast(precision, device):
            features = network.encoder(crops.pixels) if crops.features is None else crops.features
            logits = plain_head(crops.pixels, features)
        _plain_loss(logits, crops.targets[:, 0]).backward()
        return _gradients(plain_head)

    session.compare("train", "Gradients", ours, plain)

    steps = steps_in(session.timed)
    for number, crops in enumerate(steps.batches(0, 0)):
        session.require_time()
        session.job.report.log(loss=steps.backward(crops)[0])
        steps.update(number / STEPS)
    miou = score(model, [held_out])[0]["miou"] or 0
    message = f"After {STEPS} steps it finds circles in a new image with mIoU {miou:.3f} ({LEAST_MIOU} needed)."
    session.record("train learns", miou >= LEAST_MIOU, message)

    optimizer = torch.optim.AdamW(plain_head.parameters(), plan.lr)
    batches = itertools.chain.from_iterable(steps.batches(epoch, 0) for epoch in itertools.count(1))

    def our_step() -> None:
        steps.backward(next(batches))
        steps.update(0.5)

    def stock_step() -> None:
        plain(session.timed, batch._replace(features=None))
        optimizer.step()

    session.race("train", f"step of {plan.batch_size} crops at {plan.crop} px", our_step, stock_step, session.timed)
