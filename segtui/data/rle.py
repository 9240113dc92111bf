"""An object's mask held as runs of pixels, a few kilobytes whatever the size of the image or volume."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

Shape = tuple[int, ...]
Box = tuple[slice, ...]

_COMPRESSED_RLE = re.compile(rb"(?:[P-o]{0,6}+[0-O])++")


@dataclass(frozen=True, eq=False, slots=True)
class RunMask:
    """Pixels are counted along the first axis first, which in an image is down each column in turn, as in COCO."""

    edges: np.ndarray  # where each run starts and where it has ended; no run goes on into the next column
    shape: Shape  # of the whole image

    @classmethod
    def from_array(cls, pixels: np.ndarray, corner: Sequence[int] = (), shape: Shape = ()) -> RunMask:
        """The pixels are the whole image, or the part that starts at `corner` in an image of this `shape`."""
        places = np.nonzero(np.diff(pixels.T.astype(bool), prepend=False, append=False))[::-1]
        return cls(positions(places, shape or pixels.shape, corner), shape or pixels.shape)

    @classmethod
    def from_coco(cls, rle: Mapping[str, Any]) -> RunMask:
        """From a compressed RLE, whose runs may span columns."""
        (height, width), counts = rle["size"], rle["counts"]
        ends = np.cumsum(run_lengths(counts.encode() if isinstance(counts, str) else counts))
        edges = _without_pairs(ends[: len(ends) // 2 * 2])
        tops = np.arange(edges[0] // height + 1, edges[-1] // height + 1) * height if len(edges) else edges
        crossed = tops[(np.searchsorted(edges, tops) % 2 == 1) & (np.searchsorted(edges, tops, "right") % 2 == 1)]
        return cls(np.sort(np.concatenate([edges, crossed, crossed])), (height, width))

    @property
    def area(self) -> int:
        return int((self.edges[1::2] - self.edges[::2]).sum())

    @property
    def box(self) -> Box:
        """The smallest part of the image that holds it, as a slice for each axis."""
        if not len(self.edges):
            return (slice(0, 0),) * len(self.shape)
        ends = np.unravel_index(np.concatenate([self.edges[::2], self.edges[1::2] - 1]), self.shape, "F")
        return tuple(slice(int(along.min()), int(along.max()) + 1) for along in ends)

    def cropped(self) -> tuple[Box, np.ndarray]:
        """Its box, and its pixels within that box."""
        box, starts = self.box, self.edges[::2]
        size = tuple(side.stop - side.start for side in box)
        moved = positions(np.unravel_index(starts, self.shape, "F"), size, [-side.start for side in box])
        return box, RunMask(self.edges + np.repeat(moved - starts, 2), size).to_array()

    def holds(self, *places: np.ndarray) -> np.ndarray:
        """Whether each pixel, given as y and x within the image, is in the mask."""
        return np.searchsorted(self.edges, positions(places, self.shape), side="right") % 2 == 1

    def to_array(self) -> np.ndarray:
        lengths = np.diff(self.edges, prepend=0, append=math.prod(self.shape))
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(self.shape, order="F")

    def to_coco(self) -> dict[str, Any]:
        """`segmentation`, `area` and `bbox` as COCO annotations have them."""
        places, size, (rows, columns) = _without_pairs(self.edges), list(self.shape), self.box
        counts = np.diff(places[places < math.prod(size)], prepend=0, append=math.prod(size))
        packed = coco_mask.frPyObjects({"size": size, "counts": counts.tolist()}, *size)
        return {
            "segmentation": {"size": size, "counts": packed["counts"].decode()},
            "area": self.area,
            "bbox": [columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start],
        }


def positions(places: Sequence[np.ndarray], shape: Shape, corner: Sequence[int] = ()) -> np.ndarray:
    """The numbers by which runs count these pixels, given as an array for each axis and measured from `corner`."""
    numbers = np.zeros(len(places[0]), np.int64)
    for axis, along in enumerate(places):
        numbers += (along + (corner[axis] if corner else 0)) * math.prod(shape[:axis])
    return numbers


def counted(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index as often as its count says, and beside it the numbers from 0 up to that count."""
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts)[index]


def run_lengths(text: bytes) -> np.ndarray:
    """Compressed RLE holds signed numbers at five bits a letter, each relative to the run two before it."""
    if not _COMPRESSED_RLE.fullmatch(text):
        raise ValueError("has RLE counts that are not in COCO's encoding")
    letters = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(letters < 32)
    starts = np.concatenate([[0], ends[:-1] + 1])
    shifts = 5 * (np.arange(len(letters)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((letters & 31) << shifts, starts) - ((letters[ends] & 16) << (shifts[ends] + 1))
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs


def _without_pairs(edges: np.ndarray) -> np.ndarray:
    """Joins runs that touch, and drops runs of no length."""
    places, uses = np.unique(edges, return_counts=True)
    return places[uses % 2 == 1]
