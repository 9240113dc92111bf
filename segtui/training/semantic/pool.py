"""Cuts a whole batch of windows out of tiles. Tiles on a GPU lie end to end, so that one gather takes all of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtui.models.transfer import to_device

Parts = Sequence[Tensor]  # a tile's pixels, its targets and any features, each [1, ..., channels]


@dataclass(frozen=True)
class Windows:
    """Parts of tiles, all of one size, with the nearest cells. Past its tile's end, one repeats the last pixel."""

    numbers: np.ndarray  # [B], of the tiles
    shapes: np.ndarray  # [B, axes], of the tiles as they are kept
    starts: np.ndarray  # [B, axes]
    size: tuple[int, ...]
    backwards: np.ndarray | None = None  # [B, axes]
    transposed: np.ndarray | None = None  # [B], for square windows

    def offsets(self, stride: int) -> list[np.ndarray]:
        """For each axis, [B, length]. One of each add up to a place in a flattened part that has this stride."""
        shapes, starts, offsets = self.shapes // stride, (self.starts + stride // 2) // stride, []
        for axis, length in enumerate(self.size):
            along = np.arange(length // stride)
            if self.backwards is not None:
                along = np.where(self.backwards[:, [axis]], along[::-1], along)
            places = np.minimum(starts[:, [axis]] + along, shapes[:, [axis]] - 1)
            offsets.append(places * shapes[:, axis + 1 :].prod(1, keepdims=True))
        if self.transposed is None:
            return offsets
        return [np.where(self.transposed[:, None], *pair) for pair in (offsets[::-1], offsets)]


class TilePool:
    """The tiles that are kept on a CUDA device. It takes `room_bytes`, or as much as `pixels` need if that is less."""

    def __init__(self, device: torch.device, stride: int, room_bytes: int = 0, pixels: int = 0) -> None:
        self._device = device if device.type == "cuda" else torch.device("cpu")  # MPS can't warp, so the host cuts
        self._strides, self._room, self._pixels = (1, 1, stride), room_bytes, pixels
        self._flat: list[Tensor] = []  # of each part, [pixels or cells, channels]
        self._held: dict[int, tuple[int, tuple[int, ...]]] = {}  # by number, each tile's first pixel and its shape
        self._used = 0

    def __len__(self) -> int:
        return len(self._held)

    def hold(self, number: int, parts: Parts) -> bool:
        """Whether there was room."""
        if not self._room:
            return False
        shape = tuple(parts[0].shape[1:-1])
        if not self._flat:
            pixels = min(self._pixels, int(self._room / sum(one.nbytes for one in parts) * math.prod(shape)))
            self._flat = [
                torch.empty(pixels // stride**2, one.shape[-1], dtype=one.dtype, device=self._device)
                for one, stride in zip(parts, self._strides, strict=False)
            ]
        if self._used + math.prod(shape) > len(self._flat[0]):
            return False
        self._held[number], self._used = (self._used, shape), self._used + math.prod(shape)
        for place, part in zip(self.parts(number), parts, strict=True):
            place.copy_(to_device(part, self._device))
        return True

    def parts(self, number: int) -> Parts:
        """Nothing, if it is kept elsewhere."""
        if number not in self._held:
            return []
        first, shape = self._held[number]
        return [
            flat.narrow(0, first // stride**2, math.prod(shape) // stride**2).view(
                1, *(side // stride for side in shape), -1
            )
            for flat, stride in zip(self._flat, self._strides, strict=False)
        ]

    def cut(self, windows: Windows, elsewhere: Callable[[int], Parts]) -> list[Tensor]:
        """Each part as [B, channels, *size]. The host cuts those of tiles that are `elsewhere`."""
        firsts = np.array([self._held.get(number, (-1,))[0] for number in windows.numbers.tolist()])
        others = np.flatnonzero(firsts < 0)
        tiles = [elsewhere(number) for number in windows.numbers[others].tolist()]
        strides = self._strides[: len(tiles[0] if tiles else self._flat)]
        offsets = {stride: windows.offsets(stride) for stride in set(strides)}
        if tiles:
            places = {stride: _summed([one[others] for one in each]) for stride, each in offsets.items()}
            taken = [_taken([one[n] for one in tiles], places[by], self._device) for n, by in enumerate(strides)]
        if len(tiles) == len(firsts):
            return [part.movedim(-1, 1) for part in taken]
        on_device = {stride: self._places(firsts, stride, each) for stride, each in offsets.items()}
        parts = [flat[on_device[stride]] for flat, stride in zip(self._flat, strides, strict=True)]
        if tiles:
            rows = to_device(others, self._device)
            parts = [part.index_put_((rows,), one) for part, one in zip(parts, taken, strict=True)]
        return [part.movedim(-1, 1) for part in parts]

    def _places(self, firsts: np.ndarray, stride: int, offsets: list[np.ndarray]) -> Tensor:
        table = np.concatenate([offsets[0] + firsts[:, None] // stride**2, *offsets[1:]], 1) * (firsts >= 0)[:, None]
        return _summed(to_device(table, self._device).split([one.shape[1] for one in offsets], 1))


def _summed(offsets: Sequence[Any]) -> Any:
    """[B, *size] from the offsets along each axis, as arrays or as tensors."""
    total = offsets[0]
    for one in offsets[1:]:
        total = total[..., None] + one.reshape(len(one), *[1] * (total.ndim - 1), -1)
    return total


def _taken(tiles: Sequence[Tensor], places: np.ndarray, device: torch.device) -> Tensor:
    channels = tiles[0].shape[-1]
    taken = torch.empty(*places.shape, channels, dtype=tiles[0].dtype, pin_memory=device.type == "cuda")
    for tile, own, window in zip(tiles, places, taken.numpy(), strict=True):
        tile.numpy().reshape(-1, channels).take(own, 0, window, "clip")  # in the usual mode, it would copy twice
    return to_device(taken, device)
