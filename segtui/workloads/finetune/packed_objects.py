"""An image's objects, decoded together and kept compressed, so that training does not decode a mask for each one."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np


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

    @property
    def nbytes(self) -> int:
        return len(self.inside.data) + len(self.target.data)
