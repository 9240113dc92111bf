"""How far two sets of object masks of the same images are the same masks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from scipy.optimize import linear_sum_assignment

SAME_IOU = 0.9


@dataclass(frozen=True)
class Agreement:
    images: int
    count_changed: int  # images with more or fewer masks than the reference
    masks: int
    reference_masks: int
    same: int  # pairs of masks with an IoU of at least `SAME_IOU`
    iou: float | None  # the mean over those pairs

    @property
    def share(self) -> float | None:
        """Of the masks of both sets, those that have their like in the other."""
        total = self.masks + self.reference_masks
        return 2 * self.same / total if total else None


def agreement(images: Iterable[tuple[Sequence[dict[str, Any]], Sequence[dict[str, Any]]]]) -> Agreement:
    """For each image, its masks and the reference's, as COCO RLEs. A mask is paired with at most one other."""
    counts, same = [], []
    for masks, reference in images:
        counts.append((len(masks), len(reference)))
        if masks and reference:
            ious = coco_mask.iou(list(masks), list(reference), [0] * len(reference))
            ious[ious < SAME_IOU] = 0
            same += [iou for iou in ious[linear_sum_assignment(ious, maximize=True)].tolist() if iou]
    return Agreement(
        images=len(counts),
        count_changed=sum(ours != theirs for ours, theirs in counts),
        masks=sum(ours for ours, _ in counts),
        reference_masks=sum(theirs for _, theirs in counts),
        same=len(same),
        iou=float(np.mean(same)) if same else None,
    )
