"""What a network says of each pixel of an object, beside its class.

Its depth in the object, and whether another object is near, part blobs and thin things. Large objects that overlap
need more: the way from the pixel to its object's centre, and how far the object extends along each axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from skimage.segmentation import expand_labels
from torch import Tensor
from torch.nn import functional

# Targets are int16, so lengths are held in eighths of a pixel, and shares as parts of the most.
_STEPS, _MOST = 8, 32767
_GUESSED = 3  # pixels
_USUAL_EXTENT = 8.0  # pixels, for an output of 0


class Cues(NamedTuple):
    """Each is [B, channels, ...]."""

    depth: Tensor  # 0 at the outline and 1 at the deepest pixel
    contact: Tensor  # 1 within two pixels of another object
    way: Tensor  # to the centre, in extents, for each axis
    extent: Tensor  # the logarithm of the deviation of the object's pixels from its centre, for each axis

    @staticmethod
    def names(axes: int) -> list[str]:
        return ["depth", "contact", *(f"{cue} {axis}" for cue in ("way", "extent") for axis in "zyx"[-axes:])]

    @classmethod
    def of_outputs(cls, outputs: Tensor) -> Cues:
        """From the network's last channels. Depth and contact stay logits."""
        axes = outputs.ndim - 2
        depth, contact, way, extent = outputs[:, -2 - 2 * axes :].float().split([1, 1, axes, axes], 1)
        return cls(depth, contact, way, extent + np.log(_USUAL_EXTENT))

    @classmethod
    def of_targets(cls, targets: Tensor) -> Cues:
        axes = targets.ndim - 2
        depth, contact, way, extent = targets[:, -2 - 2 * axes :].float().split([1, 1, axes, axes], 1)
        extent = extent.clamp(min=_STEPS / 2)
        return cls(depth.clamp(min=0) / _MOST, contact.clamp(min=0), way / extent, (extent / _STEPS).log())


def cue_targets(numbers: np.ndarray, voxel: Sequence[float], scales: Sequence[float]) -> np.ndarray:
    """int16 [2 + cues, ...]: the objects numbered from 1, the weights of `outline_weights`, and the cues.

    `voxel` has the proportions of a pixel of the network, and `scales` says how many of those make one of `numbers`.
    """
    # What has no label, as between painted slices, is no outline. So it is taken to be like the nearest label.
    if (unlabelled := numbers < 0).any() and not unlabelled.all():
        numbers = expand_labels(numbers + 1, _GUESSED) - 1
    values, numbers = np.unique(np.append(numbers.clip(min=0), 0)), numbers.clip(min=0)
    numbers, axes = np.searchsorted(values, numbers).astype(np.int32), numbers.ndim
    targets = np.zeros((4 + 2 * axes, *numbers.shape), np.int16)
    sides, near = np.multiply(voxel, scales), [5 if side < 2 * min(voxel) else 3 for side in voxel]
    for number, tight in enumerate(ndimage.find_objects(numbers), 1):
        box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in tight)  # the image's border is no outline
        inside = numbers[box] == number
        depths = np.ones(inside.size) if inside.all() else ndimage.distance_transform_edt(inside, sides)[inside]
        places = np.argwhere(inside).T * np.array(scales)[:, None] * _STEPS
        own, extents = targets[:, *box], places.std(1, keepdims=True).clip(max=_MOST)
        own[0, inside], own[1, inside] = (number - 1) % _MOST + 1, _MOST / extents.clip(min=_STEPS).mean() * _STEPS
        own[2, inside] = depths / depths.max() * _MOST
        own[4 : 4 + axes, inside] = (places.mean(1, keepdims=True) - places).clip(-_MOST, _MOST).round()
        own[4 + axes :, inside] = extents.round()
    highest = ndimage.maximum_filter(numbers, near)
    targets[1] = ndimage.maximum_filter(targets[1], near) * (highest != ndimage.minimum_filter(numbers, near))
    lowest = ndimage.minimum_filter(np.where(numbers > 0, numbers, len(values)), near)
    targets[3] = (numbers > 0) & (highest != lowest)
    targets[:, unlabelled] = 0
    return targets


def outline_weights(targets: Tensor) -> Tensor:
    """Of the pixels within two of an outline. Each object's add up to about the same, so small ones count too."""
    return targets[:, None, -len(Cues.names(targets.ndim - 2)) - 1].clamp(min=0) / _MOST


def turned(targets: Tensor, matrices: Tensor) -> Tensor:
    """For crops whose pixels have been moved: each matrix takes a step in the source to one in its crop."""
    axes, matrices = targets.ndim - 2, matrices.to(targets.device, non_blocking=targets.is_cuda)
    others, way, extent = targets.flatten(2).split([targets.shape[1] - 2 * axes, axes, axes], 1)
    vectors = torch.cat([matrices @ way.float(), (matrices.square() @ extent.float().square()).sqrt()], 1)
    return torch.cat([others, vectors.round().clamp(-_MOST, _MOST).short()], 1).reshape(targets.shape)


def cue_sums(outputs: Tensor, targets: Tensor) -> Tensor:
    """The weight of the objects' pixels, their weighted error, and the three sums of the contacts' Dice."""
    found, true = Cues.of_outputs(outputs), Cues.of_targets(targets)
    inside = true.depth > 0
    weights = inside * (-true.extent.mean(1, keepdim=True)).exp()  # or a wall would outweigh all of its windows
    errors = (
        4 * (found.depth.sigmoid() - true.depth).abs()
        + 2 * functional.binary_cross_entropy_with_logits(found.contact, true.contact, reduction="none")
        + functional.smooth_l1_loss(found.way, true.way, reduction="none", beta=0.1).mean(1, keepdim=True)
        + functional.smooth_l1_loss(found.extent, true.extent, reduction="none", beta=0.1).mean(1, keepdim=True) / 2
    )
    contact = found.contact.sigmoid() * inside
    parts = weights, weights * errors, contact * true.contact, contact, true.contact
    return torch.stack([part.sum() for part in parts])


def cue_loss(sums: Tensor) -> Tensor:
    weight, error, shared, found, true = sums
    return 0.5 * (error / weight.clamp(min=1) + 0.5 * (1 - 2 * shared / (found + true + 1)) * (true > 0))
