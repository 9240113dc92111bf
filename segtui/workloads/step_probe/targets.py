"""The training steps that can be probed: two built in, or the user's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from segtui.errors import InputError
from segtui.worker.target import check_signature, load_function
from segtui.workloads.step_probe.options import StepProbeOptions

DISTINCT_SAMPLES = 4  # more would only add to the memory that is being measured
GENERATED = "reading, decoding and augmenting your data (these batches are generated in memory)"
EXAMPLE = "docs/probe.md has an example."


@dataclass(frozen=True)
class Target:
    step: Callable[[], Any]  # one training step; returns its loss
    facts: dict[str, Any] = field(default_factory=dict)  # for the results
    leaves_out: Sequence[str] = ()


def build_target(options: StepProbeOptions, device: torch.device) -> Target:
    torch.manual_seed(options.seed)
    build = {"lowlight": _lowlight, "sam2": _sam2}.get(options.target, _own)
    return build(options, device, options.batch_size)


def loss_value(loss: object) -> float | None:
    """The number in what a step returned, or None if it returned nothing."""
    if loss is None:
        return None
    try:
        return float(loss.detach() if isinstance(loss, torch.Tensor) else loss)  # type: ignore[arg-type]
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            raise  # the device's own failure
        what = f"a tensor of shape {list(loss.shape)}" if isinstance(loss, torch.Tensor) else f"a {type(loss).__name__}"
        raise InputError(f"The step returned {what}.", "Return its loss: a number or a one-element tensor.") from error


def _batches(tensors: Sequence[torch.Tensor], batch_size: int, device: torch.device) -> Iterator[list[torch.Tensor]]:
    dataset = TensorDataset(*tensors)
    endless = RandomSampler(dataset, replacement=True, num_samples=2**62)
    for batch in DataLoader(dataset, batch_size, sampler=endless):
        yield [tensor.to(device) for tensor in batch]


def _scenes(size: int) -> torch.Tensor:
    """Smooth colour fields in [0, 1]: unlike noise they can be learnt, so the loss behaves as a real one does."""
    return functional.interpolate(torch.rand(DISTINCT_SAMPLES, 3, 8, 8), (size, size), mode="bilinear")


def _lowlight(options: StepProbeOptions, device: torch.device, batch_size: int) -> Target:
    from segtui.models import lowlight
    from segtui.models.yolo.library import load_nano_backbone

    model = lowlight.GuidedEnhancer(load_nano_backbone(options.yolo_weights)).to(device).train()
    optimizer = lowlight.make_optimizer(model)
    bright = _scenes(options.image_size)
    batches = _batches([(0.2 * bright**2 + 0.02 * torch.rand_like(bright)), bright], batch_size, device)
    return Target(
        lambda: lowlight.train_step(model, optimizer, *next(batches)),
        {"weights": "pretrained" if options.yolo_weights else "random"},
        [GENERATED, "any loss besides L1"],
    )


def _sam2(options: StepProbeOptions, device: torch.device, batch_size: int) -> Target:
    from segtui.models.sam2.image import input_size, load_sam2, normalise
    from segtui.models.sam2.training import TrainingStep

    model = load_sam2(options.model, options.weights, device)
    train = TrainingStep(model, train=options.train, precision=options.precision)
    size = input_size(model.config)
    images = (_scenes(size) * 255).to(torch.uint8)
    boxes = (torch.tensor([0.25, 0.25, 0.75, 0.75]) * size).expand(DISTINCT_SAMPLES, 1, 4)
    masks = functional.pad(torch.ones(DISTINCT_SAMPLES, 1, size // 8, size // 8), [size // 16] * 4)
    facts = {"weights": options.weights, "precision": train.precision}
    if not options.cache_embeddings:
        batches = _batches([images, boxes, masks], batch_size, device)

        def step() -> torch.Tensor:
            pixels, *rest = next(batches)
            return train(normalise(pixels), *rest)

        return Target(step, facts, [GENERATED])

    with torch.no_grad():
        levels = [level.cpu() for level in train.encode(normalise(images[:1].to(device)))]
    # On CUDA finetune sends embeddings straight from pinned memory. Stacking them on the host would rival the step.
    pinned = [level.pin_memory() for level in levels] if device.type == "cuda" else []
    loaded = [] if pinned else [level.expand(DISTINCT_SAMPLES, -1, -1, -1) for level in levels]
    batches = _batches([*loaded, boxes, masks], batch_size, device)

    def cached_step() -> torch.Tensor:
        *embeddings, prompts, targets = next(batches)
        embeddings += [torch.cat([level.to(device, non_blocking=True) for _ in range(batch_size)]) for level in pinned]
        return train(embeddings, prompts, targets)

    return Target(cached_step, facts, [GENERATED, "encoding each image once, and reading its embedding from the cache"])


def _own(options: StepProbeOptions, device: torch.device, batch_size: int) -> Target:
    function = load_function(options.target)
    check_signature(
        function, (device, batch_size), f"{options.target} can't be called as function(device, batch_size)", EXAMPLE
    )
    step = function(device, batch_size)
    if not callable(step):
        raise InputError(
            f"{options.target} returned {'nothing' if step is None else f'a {type(step).__name__}'}.",
            "Return a callable that does one training step and returns its loss: `return step`, not `return step()`.",
        )
    check_signature(step, (), f"The step that {options.target} returned can't be called without arguments", EXAMPLE)
    return Target(step, leaves_out=["whatever your training loop does outside this step"])
