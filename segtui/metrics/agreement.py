"""How far two sets of object masks of the same images are the same masks."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from segtui.data.instances import Instances
from segtui.metrics.matching import match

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


def agreement(images: Iterable[tuple[Instances, Instances]]) -> Agreement:
    """For each image, its masks and the reference's."""
    counts, same = [], []
    for masks, reference in images:
        counts.append((len(masks), len(reference)))
        same += match(reference, masks, SAME_IOU).ious.tolist()
    return Agreement(
        images=len(counts),
        count_changed=sum(ours != theirs for ours, theirs in counts),
        masks=sum(ours for ours, _ in counts),
        reference_masks=sum(theirs for _, theirs in counts),
        same=len(same),
        iou=statistics.fmean(same) if same else None,
    )
