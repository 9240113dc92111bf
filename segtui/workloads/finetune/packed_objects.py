"""An image's objects, decoded together and kept compressed, so that training does not decode a mask for each one."""

from __future__ import annotations

import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

BUDGET_BYTES = 200_000_000  # in each process. An object takes a few kB.


@dataclass(frozen=True, slots=True)
class Packed:
    """An array, compressed. Masks are mostly runs of one value, so they shrink about a hundredfold."""

    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, array: np.ndarray) -> Packed:
        return cls(zlib.compress(array.tobytes(), 1), array.shape, array.dtype)

    def unpack(self) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.data), self.dtype).reshape(self.shape).copy()


@dataclass(frozen=True, slots=True)
class PackedObject:
    corner: tuple[int, int]  # the top and left of its box
    inside: Packed  # its pixels in that box
    target: Packed


class RecentObjects:
    """The objects of the images used last, up to a budget."""

    def __init__(self, budget_bytes: int = BUDGET_BYTES) -> None:
        self._images: OrderedDict[int, list[PackedObject]] = OrderedDict()
        self._room = budget_bytes

    def of(self, image: int, decode: Callable[[], list[PackedObject]]) -> list[PackedObject]:
        if image not in self._images:
            self._images[image] = decode()
            self._room -= _size(self._images[image])
        self._images.move_to_end(image)
        while self._room < 0 and len(self._images) > 1:
            self._room += _size(self._images.popitem(last=False)[1])
        return self._images[image]


def _size(objects: list[PackedObject]) -> int:
    return sum(len(each.inside.data) + len(each.target.data) for each in objects)
