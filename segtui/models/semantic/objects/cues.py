"""What a network says of each pixel of an object, beside its class.

Its depth in the object, and whether another object is near, part blobs and thin things. Large objects that overlap
need more: the way from the pixel to its object's centre, and how far the object extends along each axis.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from skimage.segmentation import expand_labels
from torch import Tensor
from torch.nn import functional

from segtui.models.transfer import to_device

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


@functools.cache
def _constants(axes: int, device: torch.device) -> Tensor:
    """For each cue: its least target, the unit of that, its weight in the error, and where that stops being square."""
    lengths = 1 / (_STEPS * _USUAL_EXTENT)
    depth, contact = (0, 1 / _MOST, 4, 1e-6), (0, 1, 2, 1)
    way, extent = (-_MOST, lengths, 1 / axes, 0.1), (_STEPS / 2, lengths, 0.5 / axes, 0.1)
    table = np.array([depth, contact, *[way] * axes, *[extent] * axes], np.float32)
    return to_device(table.T.reshape(4, -1, *[1] * axes).copy(), device)


def _wanted(targets: Tensor) -> Tensor:
    """The cues as the network is to give them, but for the sigmoid of depth and contact."""
    axes = targets.ndim - 2
    least, unit, _, _ = _constants(axes, targets.device)
    wanted = targets[:, -2 - 2 * axes :].maximum(least).contiguous().mul_(unit)
    wanted[:, 2:-axes].div_(wanted[:, -axes:])
    wanted[:, -axes:].log_()
    return wanted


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
    axes = targets.ndim - 2
    both = torch.zeros(len(matrices), 2 * axes, 2 * axes)
    both[:, :axes, :axes], both[:, axes:, axes:] = matrices, matrices.square()
    vectors = targets[:, -2 * axes :].float().flatten(2)
    vectors[:, axes:].square_()
    vectors = to_device(both, targets.device) @ vectors
    vectors[:, axes:].sqrt_()
    targets[:, -2 * axes :] = vectors.round_().clamp_(-_MOST, _MOST).unflatten(2, targets.shape[2:])
    return targets


class _CueSums(torch.autograd.Function):
    """Contact has a cross-entropy, depth its absolute error, and the rest Huber's. The slope of each is its residual
    over a width, up to 1, so all are found at once. Autograd would take four times as many operations.
    """

    @staticmethod
    def forward(context: Any, outputs: Tensor, targets: Tensor) -> Tensor:
        axes, wanted = targets.ndim - 2, _wanted(targets)
        _, _, importance, width = _constants(axes, outputs.device)
        found = outputs.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        true, inside = wanted[:, 1], wanted[:, 0].sign()
        of_contact = functional.binary_cross_entropy_with_logits(found[:, 1], true, reduction="none")
        chances = found[:, :2].sigmoid_()
        residuals = found - wanted
        slopes = (residuals / width).clamp_(-1, 1)
        errors = residuals.addcmul_(slopes, width, value=-0.5).mul_(slopes)
        errors[:, 1] = of_contact
        # By the inverse of the extent, or a wall would outweigh all of its windows.
        weights = inside / wanted[:, -axes:].mean(1).exp_().mul_(_USUAL_EXTENT)
        weighting, contact = weights[:, None] * importance, chances[:, 1] * inside
        context.save_for_backward(slopes.mul_(weighting), chances, contact, true)
        error = errors.mul_(weighting).sum(1)
        return torch.stack([true, weights, error, error, contact * true, contact]).flatten(1).sum(1, keepdim=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        slopes, chances, contact, true = context.saved_tensors
        _, _, plain, weighted, shared, found = gradient
        pulls, rest = slopes * (plain + weighted), 1 - chances
        pulls[:, 0].mul_(chances[:, 0]).mul_(rest[:, 0])
        pulls[:, 1].addcmul_(contact * rest[:, 1], torch.addcmul(found, shared, true))
        return pulls, None


def cue_sums(outputs: Tensor, targets: Tensor) -> Tensor:
    """[6, 1], to stand beside `class_sums`: the true contacts, the weight of the objects' pixels, their weighted error
    twice, and the contacts that are shared and that are found.
    """
    return _CueSums.apply(outputs, targets)
