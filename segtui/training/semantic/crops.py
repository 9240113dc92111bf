"""Batches of small, augmented crops. Half are centred on a class, and rare classes are chosen the most often."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resize

from segtui.training.semantic.tiles import TileStore

ON_A_CLASS = 0.5
RARITY_POWER = 0.25  # a class with 16 times fewer pixels is chosen twice as often
LIGHT_JITTER = 0.25
ZOOM = 1.4  # in and out, for a model that trains whole


class Crops(NamedTuple):
    pixels: Tensor  # [B, bands, crop, crop]
    targets: Tensor  # [B, crop, crop]
    features: Tensor | None = None  # [B, width, crop / stride, crop / stride]


class CropSampler:
    def __init__(self, store: TileStore, flips: str) -> None:
        self._store, self._plan, self._flips, self._device = store, store.plan, flips, store.model.device
        pixels: Counter[int] = Counter()
        spots: dict[int, list[np.ndarray]] = {}
        for number, tile in enumerate(store.tiles):
            pixels.update(tile.pixels)
            for class_id, found in tile.spots.items():
                spots.setdefault(class_id, []).append(np.insert(found.astype(np.int32), 0, number, axis=1))
        self._spots = [np.concatenate(spots[class_id]) for class_id in pixels]
        self._class_odds = np.cumsum(np.array(list(pixels.values()), float) ** -RARITY_POWER)
        self._tile_odds = np.cumsum([sum(tile.pixels.values()) for tile in store.tiles], dtype=float)

    def batch(self, rng: np.random.Generator) -> Crops:
        crops = [self._flipped(self._crop(rng), rng) for _ in range(self._plan.batch_size)]
        pixels, targets, *features = (torch.cat(part).permute(0, 3, 1, 2) for part in zip(*crops, strict=True))
        return Crops(self._relit(pixels.float(), rng), targets[:, 0], *(part.float() for part in features))

    def _crop(self, rng: np.random.Generator) -> list[Tensor]:
        """Crops begin on whole cells, so that the cached features line up with them."""
        number, row, column = self._spot(rng)
        pixels, targets, *features = self._store.tensors(number)
        crop, stride = self._plan.crop, self._plan.stride
        side = crop if features else min(round(crop * ZOOM ** rng.uniform(-1, 1)), *pixels.shape[1:3])
        top, left = (
            min(max(centre - int(rng.integers(side - stride + 1)), 0), length - side) // stride * stride
            for centre, length in zip((row, column), pixels.shape[1:3], strict=True)
        )
        parts = [part[:, top : top + side, left : left + side] for part in (pixels, targets)]
        for part in features:
            parts.append(part[:, top // stride : (top + side) // stride, left // stride : (left + side) // stride])
        parts = [self._on_device(part) for part in parts]
        if side != crop:
            modes = InterpolationMode.BILINEAR, InterpolationMode.NEAREST_EXACT
            resized = [
                resize(part.permute(0, 3, 1, 2).float(), [crop, crop], mode).to(part.dtype)
                for part, mode in zip(parts, modes, strict=True)
            ]
            return [part.permute(0, 2, 3, 1) for part in resized]
        return parts

    def _spot(self, rng: np.random.Generator) -> tuple[int, int, int]:
        """A tile, and a pixel in it that the crop must hold."""
        if rng.random() < ON_A_CLASS:
            spots = self._spots[_draw(self._class_odds, rng)]
            return tuple(spots[rng.integers(len(spots))].tolist())
        number = _draw(self._tile_odds, rng)
        tile = self._store.tiles[number]
        return number, int(rng.integers(len(tile.rows))), int(rng.integers(len(tile.columns)))

    def _flipped(self, parts: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        mirror, upend, transpose = rng.random(3) < 0.5
        axes = [2] * bool(mirror and self._flips != "none") + [1] * bool(upend and self._flips == "all")
        parts = [part.flip(axes) for part in parts] if axes else parts
        return [part.transpose(1, 2) for part in parts] if transpose and self._flips == "all" else parts

    def _relit(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        """Contrast, tint and brightness for any number of bands. ColorJitter takes only one or three."""
        count, bands = pixels.shape[:2]
        noise = rng.uniform(-LIGHT_JITTER, LIGHT_JITTER, (count, bands + 2, 1, 1)).astype(np.float32)
        contrast, brightness, tint = self._on_device(torch.from_numpy(noise)).split([1, 1, bands], 1)
        return (pixels - 0.5) * (1 + contrast + tint / 4) + 0.5 + brightness / 2

    def _on_device(self, values: Tensor) -> Tensor:
        if self._device.type == "cuda" and not values.is_cuda:  # a copy from ordinary memory would wait for the device
            return values.contiguous().pin_memory().to(self._device, non_blocking=True)
        return values.to(self._device)


def _draw(cumulative_odds: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_odds, rng.random() * cumulative_odds[-1]))
