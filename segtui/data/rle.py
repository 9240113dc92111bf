"""Object masks held as runs of pixels, a few kilobytes each whatever the size of the frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask


@dataclass(frozen=True, eq=False)
class RunMask:
    """A mask that is not empty. Pixels are counted down each column in turn, as in COCO."""

    edges: np.ndarray  # where each run starts and where it has ended; no run goes on into the next column
    height: int
    width: int
    score: float
    stability: float | None = None

    @classmethod
    def from_array(cls, pixels: np.ndarray, score: float) -> RunMask:
        height, width = pixels.shape
        x, y = np.nonzero(np.diff(pixels.T.astype(bool), axis=1, prepend=False, append=False))
        return cls(x * height + y, height, width, score)

    @cached_property
    def area(self) -> int:
        return int((self.edges[1::2] - self.edges[::2]).sum())

    @cached_property
    def corners(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom, all of them pixels inside the box."""
        first, last = self.edges[::2], self.edges[1::2] - 1
        top, bottom = (first % self.height).min(), (last % self.height).max()
        return int(first[0] // self.height), int(top), int(last[-1] // self.height), int(bottom)

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Whether each of these pixels, which must be within the frame, is in the mask."""
        return np.searchsorted(self.edges, x * self.height + y, side="right") % 2 == 1

    def to_array(self) -> np.ndarray:
        lengths = np.diff(self.edges, prepend=0, append=self.height * self.width)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(self.width, self.height).T

    def to_coco(self) -> dict[str, Any]:
        """`segmentation`, `area` and `bbox` as COCO annotations have them."""
        places, uses = np.unique(self.edges, return_counts=True)
        pixels = self.height * self.width
        counts = np.diff(places[(uses == 1) & (places < pixels)], prepend=0, append=pixels)
        size = [self.height, self.width]
        packed = coco_mask.frPyObjects({"size": size, "counts": counts.tolist()}, *size)
        left, top, right, bottom = self.corners
        return {
            "segmentation": {"size": size, "counts": packed["counts"].decode()},
            "area": self.area,
            "bbox": [left, top, right - left + 1, bottom - top + 1],
        }


def smallest_last(masks: Sequence[RunMask]) -> list[int]:
    """The order in which to paint masks so that the smallest stays on top, and the first of equals."""
    return sorted(range(len(masks)), key=lambda index: (masks[index].area, index), reverse=True)


def id_map(masks: Sequence[RunMask], height: int, width: int) -> np.ndarray:
    """int32 [H, W]: one more than the index of the smallest mask at each pixel, or 0."""
    ids = np.zeros((height, width), np.int32, order="F")
    for index in smallest_last(masks):
        ids[masks[index].to_array()] = index + 1
    return np.ascontiguousarray(ids)
