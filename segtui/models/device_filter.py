"""`mask_filter` for a GPU: many whole frames at a time, and the host waits only to learn which masks to keep.

Stability and boxes are measured for every candidate on the device and read in one copy. Only the few masks that
survive NMS are then turned into runs.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms

from segtui.data.instances import Instances
from segtui.data.rle import RunMask
from segtui.models.mask_filter import STABILITY_OFFSET, Grid, run_edges, suppress

FRAME_PIXELS = 1 << 27  # of frame-sized logits at a time
HELD_LOGITS = 3 << 26  # all that SAM2 can give for 1,024 points


def _frames(logits: Tensor, height: int, width: int) -> Tensor:
    """[K, width, height], because runs go down columns."""
    return F.interpolate(logits.mT.contiguous().float()[None], (width, height), mode="bilinear")[0]


def _ends(inside: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last true place in each row. In a row with none, the last is -1."""
    places = torch.arange(inside.shape[1], device=inside.device)
    return torch.where(inside, places, inside.shape[1]).amin(1), torch.where(inside, places, -1).amax(1)


class DeviceFilter:
    def __call__(self, batches: Iterable[tuple[Tensor, Tensor]], height: int, width: int, grid: Grid) -> Instances:
        """The masks to keep, best first, of batches of logits [K, h, w] and their scores [K]."""
        found: list[Instances] = []
        held: list[tuple[Tensor, Tensor]] = []
        for logits, scores in batches:
            if held and logits.numel() + sum(earlier.numel() for earlier, _ in held) > HELD_LOGITS:
                found.append(self._masks(held, height, width, grid.stability, iou=None))
                held = []
            held.append((logits, scores))
        if held:  # NMS can come before the runs only if it sees every rival
            found.append(self._masks(held, height, width, grid.stability, iou=None if any(found) else grid.iou))
        return suppress(Instances.joined(found, (height, width)), grid.iou)

    def measure(self, logits: Tensor, height: int, width: int) -> Tensor:
        """[K, 6]: each mask's areas at the upper and lower threshold, then its left, top, right and bottom."""
        frames = _frames(logits, height, width)
        areas = [(frames > level).sum(2, dtype=torch.int32).sum(1) for level in (STABILITY_OFFSET, -STABILITY_OFFSET)]
        (left, right), (top, bottom) = _ends(frames.amax(2) > 0), _ends(frames.amax(1) > 0)
        return torch.stack([*areas, left, top, right, bottom], dim=1)

    def _masks(
        self, held: list[tuple[Tensor, Tensor]], height: int, width: int, stability: float, iou: float | None
    ) -> Instances:
        logits, scores = map(torch.cat, zip(*held, strict=True))
        at_once = max(FRAME_PIXELS // (height * width), 1)
        parts = logits.tensor_split(-(-len(logits) // at_once))  # equal ones, as a part of one would be compiled anew
        measured = torch.cat([self.measure(part, height, width) for part in parts]).cpu()
        scores, ratios, boxes = scores.cpu(), measured[:, 0] / measured[:, 1], measured[:, 2:].float()
        kept = ((ratios >= stability) & (boxes[:, 2] >= 0)).nonzero()[:, 0]
        if iou is not None:
            kept = kept[nms(boxes[kept], scores[kept], iou)].sort().values
        shape = height, width
        if not len(kept):
            return Instances.joined([], shape)
        chosen = logits[kept.to(logits.device)].split(at_once)
        masks = [RunMask(edges, shape) for part in chosen for edges in _runs(part, height, width)]
        found = Instances.of_masks(masks, shape, scores=scores[kept].tolist(), stability=ratios[kept].tolist())
        # A compiled `measure` rounds in its own way, so it may have seen one pixel where there is none.
        return found.take(found.areas > 0)


def _runs(logits: Tensor, height: int, width: int) -> list[np.ndarray]:
    mask, x, y = run_edges(_frames(logits, height, width)).cpu().numpy().T
    return np.split(x * height + y, np.searchsorted(mask, np.arange(1, len(logits))))
