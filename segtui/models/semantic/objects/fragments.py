"""Cuts the foreground into fragments, each within one object, and keeps what is needed to join them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from segtui.data.rasters.header import strips
from segtui.models.semantic.objective import Place
from segtui.models.semantic.objects.cues import Cues
from segtui.models.semantic.objects.regions import Regions


class Fragments:
    """Of one image or volume, whose parts may come in any order. `scales` are the network's pixels to one of its own.

    It holds six bytes a pixel. Of an image that was shrunk for the network it keeps only every few pixels.
    """

    def __init__(self, shape: Sequence[int], scales: Sequence[float]) -> None:
        self.steps = [max(int(1 / scale + 1e-3), 1) for scale in scales]
        self._shape, self._scales = tuple(shape), np.multiply(scales, self.steps)
        self.numbers = np.zeros(
            [math.ceil(side / step) for side, step in zip(shape, self.steps, strict=True)], np.int32
        )
        self._depth, self._contact = np.zeros((2, *self.numbers.shape), np.uint8)
        self._sums, self._peaks, self._classes = [np.zeros((1, Regions.columns(len(shape))))], [np.zeros(1)], [[0]]
        self._tops = [np.zeros((len(shape), 0), int)]  # where each has its peak
        self._count = 1  # the number 0 is for pixels in no object

    def add(self, place: Place, outputs: Tensor, classes: Tensor, sure: Tensor) -> None:
        """`classes` has the position of each pixel's class, or -1 if it has no objects, and `sure` its chance."""
        taken = tuple(slice(-side.start % step, None, step) for side, step in zip(place, self.steps, strict=True))
        place = tuple(
            slice(-(-one.start // step), -(-one.stop // step)) for one, step in zip(place, self.steps, strict=True)
        )
        classes, sure, cues = classes[taken], sure[taken], Cues.of_outputs(outputs[None, :, *taken])
        if not len(inside := (classes >= 0).flatten().nonzero()[:, 0]):
            return
        depth, contact = cues.depth[0, 0].sigmoid(), cues.contact[0, 0].sigmoid()
        peaks = _peaks((depth - contact).masked_fill(classes < 0, -2), inside)
        kinds = int(classes.max()) + 1
        keys, fragments = torch.unique(peaks * kinds + classes.flatten()[inside], return_inverse=True)

        corner, scales = (
            torch.tensor(one, dtype=torch.float32)[:, None] for one in ([side.start for side in place], self._scales)
        )
        places = (torch.stack(torch.unravel_index(inside, classes.shape)) + corner) * scales
        own = [values.reshape(-1, classes.numel())[:, inside] for values in (sure, depth, cues.way, cues.extent)]
        self._sums.append(Regions.sums_of(fragments, places, *own) * self._scales.prod())
        self._peaks.append(own[1].new_zeros(len(keys)).scatter_reduce(0, fragments, own[1][0], "amax").numpy())
        self._classes.append((keys % kinds).tolist())
        tops = np.unravel_index((keys // kinds).numpy(), classes.shape)
        self._tops.append(np.stack([top + side.start for top, side in zip(tops, place, strict=True)]))

        numbers = np.zeros(classes.shape, np.int32)
        numbers.flat[inside.numpy()] = fragments.numpy() + self._count
        self.numbers[place], self._count = numbers, self._count + len(keys)
        self._depth[place], self._contact[place] = ((one * 255).round().byte().numpy() for one in (depth, contact))

    def regions(self) -> Regions:
        """Once all parts have come. Region n is the fragment that is then numbered n."""
        sums, peaks, classes = np.concatenate(self._sums), np.concatenate(self._peaks), np.concatenate(self._classes)
        unbordered = Regions(sums, peaks, classes, np.zeros((2, 0), int), np.zeros((0, 4)))
        fragments, renumbered = unbordered.joined(*self._cut_by_seams(classes))
        self._renumber(renumbered)
        ends, borders = [], []
        for rows in strips((len(self.numbers), self.numbers[0].size)):
            for axis, scale in enumerate(self._scales):
                part = slice(rows.start, rows.stop + (axis == 0))
                numbers, *cues = (one[part].swapaxes(0, axis) for one in (self.numbers, self._depth, self._contact))
                at = np.nonzero((numbers[:-1] != numbers[1:]) & (numbers[:-1] > 0) & (numbers[1:] > 0))
                depth, contact = (np.stack([one[:-1][at], one[1:][at]]) / 255 for one in cues)
                face = np.full(len(at[0]), self._scales.prod() / scale)
                each = np.stack([face, face * depth.min(0), face * contact.max(0), depth.min(0)], 1)
                pairs, summed = Regions.summed_borders(np.stack([numbers[:-1][at], numbers[1:][at]]), each)
                ends.append(pairs)
                borders.append(summed)
        pairs, summed = Regions.summed_borders(np.concatenate(ends, 1), np.concatenate(borders))
        return replace(fragments, ends=pairs, borders=summed)

    def _cut_by_seams(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fragments whose climb ended only because their part did, and those in which it goes on."""
        tops, last = np.concatenate(self._tops, 1), np.array(self.numbers.shape)[:, None] - 1
        own = np.arange(1, self._count)
        highest, ahead = self._depth[*tops].astype(np.int16) - self._contact[*tops], own
        for step in itertools.product((-1, 0, 1), repeat=len(tops)):
            at = tuple((tops + np.array(step)[:, None]).clip(0, last))
            height, there = self._depth[at].astype(np.int16) - self._contact[at], self.numbers[at]
            higher = (height > highest) & (there > 0) & (classes[there] == classes[own])
            highest, ahead = np.where(higher, height, highest), np.where(higher, there, ahead)
        return own, ahead

    def _renumber(self, numbers: np.ndarray) -> None:
        for rows in strips((len(self.numbers), self.numbers[0].size)):
            self.numbers[rows] = numbers[self.numbers[rows]]

    def finished(self, numbers: np.ndarray, foreground: Callable[[slice], np.ndarray]) -> np.ndarray:
        """The label image at full size, with fragment n as `numbers[n]`. It takes the place of the fragments' own.

        `foreground` gives the exact outline for some rows, where pixels were left out.
        """
        if max(self.steps) == 1:
            self._renumber(numbers)
            return self.numbers
        grown = numbers[np.where(self.numbers > 0, self.numbers, ndimage.maximum_filter(self.numbers, 3))]
        sides = zip(self._shape, self.steps, grown.shape, strict=True)
        first, *others = (((np.arange(side) + step // 2) // step).clip(max=few - 1) for side, step, few in sides)
        whole = np.empty(self._shape, np.int32)
        for rows in strips((len(whole), whole[0].size)):
            whole[rows] = grown[np.ix_(first[rows], *others)] * foreground(rows)
        return whole


def _peaks(heights: Tensor, starts: Tensor) -> Tensor:
    """The peak that each of these pixels reaches by always stepping to its highest neighbour, as flat indices.

    These are the basins of a watershed. scikit-image's floods pixel by pixel, and takes as long as the encoder.
    """
    pool = functional.max_pool2d if heights.ndim == 2 else functional.max_pool3d
    steps = pool(heights[None, None], 3, 1, 1, return_indices=True)[1].flatten()
    ahead = steps[starts]
    while not torch.equal(further := steps[ahead], ahead):
        steps[starts] = ahead = further
    return ahead
