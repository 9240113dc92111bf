"""From a decoder's logits to the masks worth keeping: stability at frame size, then box NMS."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms

from segtui.data.instances import Instances
from segtui.data.rle import RunMask

STABILITY_OFFSET = 1.0
# Frame-sized logits exist only in strips of this many pixels: small enough for a CPU's cache, large on a GPU.
CPU_STRIP_PIXELS = 1 << 18
GPU_STRIP_PIXELS = 1 << 25


@dataclass(frozen=True)
class Grid:
    """Where a model is prompted, and the thresholds that its masks must pass."""

    points_per_side: int = 32
    conf: float = 0.88
    stability: float = 0.95
    iou: float = 0.7

    def points(self, width: float, height: float, device: torch.device) -> Tensor:
        """[P, 2] as x, y: the centres of equal cells, row by row."""
        steps = (torch.arange(self.points_per_side, device=device) + 0.5) / self.points_per_side
        return torch.cartesian_prod(steps * height, steps * width).flip(1)


class _Axis:
    """Bilinear resizing along one axis, as `interpolate` does it without aligned corners."""

    def __init__(self, source: int, target: int, device: torch.device) -> None:
        place = ((torch.arange(target, device=device) + 0.5) * (source / target) - 0.5).clamp(min=0)
        self.before = place.long()
        self.after = (self.before + 1).clamp(max=source - 1)
        self.share = place - self.before

    def touching(self, sources: Tensor) -> range:
        """The targets that draw on any source for which `sources` is true."""
        found = (sources[self.before] | sources[self.after]).nonzero()[:, 0]
        return range(int(found[0]), int(found[-1]) + 1) if len(found) else range(0)

    def resize(self, values: Tensor, targets: range) -> Tensor:
        """Rows of [S, M], which are cheap to gather where columns are not."""
        part = slice(targets.start, targets.stop)
        before, after = values.index_select(0, self.before[part]), values.index_select(0, self.after[part])
        return before.lerp_(after, self.share[part, None])


def stable_masks(logits: Tensor, scores: Tensor, height: int, width: int, stability: float) -> Instances:
    """Those of `logits` [K, h, w] that, at frame size, change little when the threshold moves by the offset."""
    shape, found = (height, width), []
    down, across = _Axis(logits.shape[1], height, logits.device), _Axis(logits.shape[2], width, logits.device)
    strip_pixels = CPU_STRIP_PIXELS if logits.device.type == "cpu" else GPU_STRIP_PIXELS
    for one, score in zip(logits, scores.tolist(), strict=True):
        # Interpolation never exceeds its inputs, so nothing outside this box can count for anything.
        rows = down.touching(one.amax(1) > -STABILITY_OFFSET)
        columns = across.touching(one.amax(0) > -STABILITY_OFFSET)
        if not rows or not columns:
            continue
        tall = down.resize(one, rows).T.contiguous()  # [w, rows]: runs go down columns
        step = max(1, strip_pixels // len(rows))
        strips = [columns[start : start + step] for start in range(0, len(columns), step)]

        inner, outer = (one.new_zeros((), dtype=torch.int64) for _ in range(2))
        for strip in strips:
            values = across.resize(tall, strip)
            inner += values.clone().gt_(STABILITY_OFFSET).sum(1).long().sum()
            outer += values.gt_(-STABILITY_OFFSET).sum(1).long().sum()
        if (ratio := inner / outer) >= stability:
            edges = []
            for strip in strips:
                x, y = run_edges(across.resize(tall, strip)).unbind(1)
                edges.append((x + strip.start) * height + y + rows.start)
            mask = RunMask(torch.cat(edges).cpu().numpy(), shape)
            found.append(Instances.of_masks([mask], shape, scores=score, stability=float(ratio)))
    kept = Instances.joined(found, shape)
    return kept.take(kept.areas > 0)


def run_edges(logits: Tensor) -> Tensor:
    """The indices at which a run of positive logits starts or has ended, along the last axis."""
    inside = F.pad(logits > 0, (1, 1))
    return (inside[..., 1:] ^ inside[..., :-1]).nonzero()


def suppress(masks: Instances, iou: float) -> Instances:
    """Best score first, without those whose box overlaps a better one's by more than `iou`."""
    if not masks:
        return masks
    boxes = [(x.start, y.start, x.stop - 1, y.stop - 1) for y, x in (mask.box for mask in masks.masks)]
    scores = torch.tensor([one.score for one in masks])
    return masks.take(nms(torch.tensor(boxes, dtype=torch.float32), scores, iou).tolist())
