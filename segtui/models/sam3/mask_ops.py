"""The two mask operations that transformers' SAM3 would otherwise download as a compiled kernel.

Left alone it fetches that kernel from the Hub in the middle of a run, and where it cannot, it goes on without
suppressing duplicate detections or filling holes. With these, masks are the same on every machine and offline.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from segtui.internals.transformers import set_sam3_mask_kernel


def install() -> None:
    set_sam3_mask_kernel(suppress, components)


def suppress(ious: Tensor, scores: Tensor, threshold: float, **_: bool) -> Tensor:
    """Greedy non-maximum suppression on a matrix of IoUs. Returns the indices to keep, best first."""
    overlaps = (ious > threshold).cpu().numpy()
    kept: list[int] = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not overlaps[index, kept].any():
            kept.append(index)
    return torch.tensor(kept, dtype=torch.long, device=scores.device)


def components(masks: Tensor, **_: bool) -> tuple[Tensor, Tensor]:
    """For each pixel of [N, 1, H, W], the label and the area of its 8-connected region. Both are 0 outside."""
    touching = np.zeros((3, 3, 3), bool)
    touching[1] = True
    labels, _count = ndimage.label(masks[:, 0].cpu().numpy(), touching)
    areas = np.bincount(labels.ravel()).astype(np.int32)
    areas[0] = 0
    return torch.from_numpy(labels[:, None]).to(masks.device), torch.from_numpy(areas[labels][:, None]).to(masks.device)
