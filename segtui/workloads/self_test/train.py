"""`train`: cached features, our loss and our step, against an encoder run afresh and torch's own losses."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers import Dinov2Config, Dinov2Model

from segtui.config.labels import LabelOptions
from segtui.data.circles import Circles
from segtui.data.dataset import Dataset, Slice, open_dataset, slices_of
from segtui.inference.batches import predict_together
from segtui.inference.pixels import as_reader
from segtui.inference.tiling import Tiles
from segtui.models.embedding_cache import DiskCache, EmbeddingCache
from segtui.models.precision import autocast
from segtui.models.semantic.head import corner_pixels
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork
from segtui.models.semantic.objective import ClassObjective
from segtui.training.ranks import Ranks
from segtui.training.semantic.crops import Crops, CropSampler
from segtui.training.semantic.means import Means
from segtui.training.semantic.plan import Wishes, make_plan
from segtui.training.semantic.pool import TilePool
from segtui.training.semantic.scoring import score
from segtui.training.semantic.steps import SemanticSteps
from segtui.training.semantic.tiles import TileStore
from segtui.workloads.self_test.session import Session, error_of

IMAGES, STEPS, LEAST_MIOU = 4, 40, 0.85
CACHE_ERROR = {"int8": 0.1, "bf16": 0.03, "fp32": 0.002}  # by how they are computed. They are kept in fp16.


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
    plan = make_plan(samples, 1, "head", Means(device.type, 300), Wishes(scale=1))
    torch.manual_seed(0)
    network = HeadNetwork(_backbone(), 3, 2, plan.stride, plan.widths)
    network.to(device, memory_format=torch.channels_last).eval()
    model = SemanticModel(plan.preprocessing(dataset), network, ClassObjective(dataset.classes))

    def filled(tiles_on_gpu: int) -> TileStore:
        pixels = tiles_on_gpu * math.prod(plan.kept_shape(samples[0].shape))
        pool = TilePool(device, plan.stride, (device.type == "cuda") << 30, pixels)
        cache = EmbeddingCache("", 1 << 30, DiskCache(session.scratch, 0), device)
        store = TileStore(model, plan, cache, 0, pool=pool)
        store.add(store.cuts(samples))
        return store

    store = filled(tiles_on_gpu=1)  # so that batches are cut both there and by the host
    with torch.no_grad():
        pixels = torch.from_numpy(dataset.intensity.apply(samples[0].read_raw())).permute(2, 0, 1)[None].to(device)
        error = error_of(store.tensors(0)[2].permute(0, 3, 1, 2), network.encoder(pixels))
    message = f"Cached features in {model.encoder_precision} differ from fresh ones in fp32 by {error:.2%}."
    session.record("train's cache", error <= CACHE_ERROR[str(model.encoder_precision)], message)

    sampler = CropSampler(store, "all")
    batch, plain_head = sampler.batch(np.random.default_rng(0)), copy.deepcopy(network.head).train()

    def steps_in(precision: str, crops: CropSampler = sampler) -> SemanticSteps:
        return SemanticSteps(model, crops, Ranks(), STEPS, precision, seed=0)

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
        _plain_loss(logits[..., *corner_pixels(crops.corner or 0)], crops.wanted[:, 0]).backward()
        return _gradients(plain_head)

    session.compare("train", "Gradients", ours, plain)

    if device.type == "cuda":  # as in most runs, all tiles are then on the GPU
        store = filled(tiles_on_gpu=len(samples))
    steps = steps_in(session.timed, CropSampler(store, "all"))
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

    each = f"step of {plan.batch_size} crops at {plan.crop} px"
    session.race("train", each, our_step, stock_step, session.timed, with_use=True)
    _race_predict(session, model, samples)


def _race_predict(session: Session, model: SemanticModel, samples: Sequence[Slice]) -> None:
    images = [samples[number % len(samples)].read_raw() for number in range(1 if session.on_cpu else 64)]
    model.network.eval()

    def ours() -> object:
        return predict_together([Tiles(model, *as_reader(one, None), model.preprocessing.intensity) for one in images])

    @torch.no_grad()
    def stock() -> object:
        tensors = (torch.tensor(one, device=session.device).permute(2, 0, 1)[None] / 255 for one in images)
        return [model.network(one).argmax(1).cpu() for one in tensors]

    each = f"{len(images)} image{'s' * (len(images) > 1)} of {images[0].shape[0]} px"
    session.race("predict with train's model", each, ours, stock, f"{model.encoder_precision}, stock fp32", True)
