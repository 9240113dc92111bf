"""Batches of small, augmented crops. Many are centred on an object or a class, and the rare ones most often."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resize

from segtui.data.volume import THICK
from segtui.training.semantic.tiles import Tile, TileStore
from segtui.training.semantic.warps import warped

ON_AN_OBJECT, ON_A_CLASS = 0.75, 0.5  # of the crops, and of those that are left
CROWDING_POWER, SCARCITY_POWER = 0.3, 0.4  # an object is chosen less for others of its class in its tile, and in all
RARITY_POWER = 0.25  # a class with 16 times fewer pixels is chosen twice as often
LIGHT_JITTER = 0.25
ZOOM = 1.4  # in and out, for a model that trains whole
PATCH_ANGLE, PATCH_ZOOM = 0.2, 1.15  # the most radians about each axis, and a factor
WARPED, FEW_VOLUMES = (0.35, 0.85), 20  # the least and most share of patches that are turned: the most for few volumes
OVERHANG = 0.1  # of a patch
MIRRORED = {"all": (True, True, True), "mirror": (False, False, True), "none": (False, False, False)}


class Crops(NamedTuple):
    pixels: Tensor  # [B, bands, crop, crop]
    targets: Tensor  # [B, channels, crop, crop]
    features: Tensor | None = None  # [B, width, crop / stride, crop / stride]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.pixels,) if self.features is None else (self.pixels, self.features)


class CropSampler:
    """`flips` is all, mirror or none."""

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
        self._objects, self._object_odds = _objects_of(store.tiles)

    def batch(self, rng: np.random.Generator) -> Crops:
        crops, matrices = zip(
            *(self._flipped(*self._crop(rng), rng) for _ in range(self._plan.batch_size)), strict=True
        )
        pixels, targets, *features = (torch.cat(part).permute(0, 3, 1, 2) for part in zip(*crops, strict=True))
        pixels = self._relit(pixels.float(), rng, LIGHT_JITTER)
        return Crops(pixels, self._turned(targets, matrices), *(part.float() for part in features))

    def wholes(self, rng: np.random.Generator) -> Iterator[Crops]:
        """As much as the network is given at once when it predicts: each tile once, as it is.

        Only the first few may be used, so those without objects take no more than every fourth place among them.
        """
        order = rng.permutation(len(self._store.tiles))
        full = np.isin(order, self._objects[:, 0])
        for number in order[np.argsort(np.where(full, full.cumsum(), 3 * (~full).cumsum()), kind="stable")]:
            pixels, targets, *features = (self._on_device(one).movedim(-1, 1) for one in self._store.tensors(number))
            yield Crops(pixels.float(), targets, *(part.float() for part in features))

    def _turned(self, targets: Tensor, matrices: Sequence[np.ndarray]) -> Tensor:
        return self._store.model.objective.turned(targets, torch.from_numpy(np.array(matrices, np.float32)))

    def _crop(self, rng: np.random.Generator) -> tuple[list[Tensor], np.ndarray]:
        """Crops begin on whole cells, so that the cached features line up with them.

        The matrix takes a step in the tile to one in the crop.
        """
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
            parts = [part.permute(0, 2, 3, 1) for part in resized]
        return parts, np.eye(2) * crop / side

    def _spot(self, rng: np.random.Generator) -> tuple[int, ...]:
        """A tile, and a pixel in it that the crop must hold."""
        if len(self._objects) and rng.random() < ON_AN_OBJECT:
            return tuple(self._objects[_draw(self._object_odds, rng)].tolist())
        if rng.random() < ON_A_CLASS:
            spots = self._spots[_draw(self._class_odds, rng)]
            return tuple(spots[rng.integers(len(spots))].tolist())
        number = _draw(self._tile_odds, rng)
        return number, *(int(rng.integers(length)) for length in self._store.tiles[number].shape)

    def _flipped(
        self, parts: list[Tensor], matrix: np.ndarray, rng: np.random.Generator
    ) -> tuple[list[Tensor], np.ndarray]:
        mirror, upend, transpose = rng.random(3) < 0.5
        axes = [2] * bool(mirror and self._flips != "none") + [1] * bool(upend and self._flips == "all")
        parts = [part.flip(axes) for part in parts] if axes else parts
        matrix = matrix * [[-1 if axis in axes else 1] for axis in (1, 2)]
        if transpose and self._flips == "all":
            return [part.transpose(1, 2) for part in parts], matrix[::-1]
        return parts, matrix

    def _relit(self, pixels: Tensor, rng: np.random.Generator, jitter: float) -> Tensor:
        """Contrast, tint and brightness for any number of bands. ColorJitter takes only one or three."""
        count, bands = pixels.shape[:2]
        shape = count, bands + 2, *[1] * (pixels.ndim - 2)
        noise = rng.uniform(-jitter, jitter, shape).astype(np.float32)
        contrast, brightness, tint = self._on_device(torch.from_numpy(noise)).split([1, 1, bands], 1)
        return (pixels - 0.5) * (1 + contrast + tint / 4) + 0.5 + brightness / 2

    def _on_device(self, values: Tensor) -> Tensor:
        if self._device.type == "cuda" and not values.is_cuda:  # a copy from ordinary memory would wait for the device
            return values.contiguous().pin_memory().to(self._device, non_blocking=True)
        return values.to(self._device)


class PatchSampler(CropSampler):
    """Crops of volumes. Some are turned and zoomed a little, and the rest keep their voxels as sharp as they are."""

    def batch(self, rng: np.random.Generator) -> Crops:
        crops, matrices = zip(*(self._crop(rng) for _ in range(self._plan.batch_size)), strict=True)
        pixels, targets = map(torch.cat, zip(*crops, strict=True))
        return Crops(self._relit(pixels, rng, LIGHT_JITTER / 2), self._turned(targets, matrices))

    def wholes(self, rng: np.random.Generator) -> Iterator[Crops]:
        voxels = sum(math.prod(tile.shape) for tile in self._store.tiles)
        for _ in range(math.ceil(voxels / math.prod(self._plan.patch) / self._plan.batch_size)):
            yield self.batch(rng)

    def _crop(self, rng: np.random.Generator) -> tuple[list[Tensor], np.ndarray]:
        number, *spot = self._spot(rng)
        pixels, targets = (part.movedim(-1, 1) for part in self._store.tensors(number))
        size, lengths = np.array(self._plan.patch), np.array(pixels.shape[2:])
        # It may hang over the border a little, or a volume as small as a patch would always be seen in one place.
        nearest = np.minimum(size, lengths) / 2 - OVERHANG * size
        low, high = (np.clip(spot + side * size, nearest, lengths - nearest) for side in (-0.45, 0.45))
        centre = np.round(rng.uniform(low, high) - size / 2) + size / 2
        mirrored = (rng.random(3) < 0.5) & MIRRORED[self._flips]
        share = np.clip(FEW_VOLUMES / len(self._store.tiles), *WARPED)
        matrix = (self._turn(rng) if rng.random() < share else np.eye(3)) * np.where(mirrored, -1, 1)
        parts = warped(pixels, targets, centre, matrix, self._plan.patch)
        return [self._on_device(part) for part in parts], np.linalg.inv(matrix)

    def _turn(self, rng: np.random.Generator) -> np.ndarray:
        """Thick slices turn and zoom only in their own plane."""
        assert self._plan.grid
        sides = np.array(self._plan.grid.voxel)
        angles, zooms = rng.uniform(-PATCH_ANGLE, PATCH_ANGLE, 3), np.full(3, PATCH_ZOOM ** rng.uniform(-1, 1))
        if sides[0] >= THICK * sides[1:].max():
            angles[1:], zooms[0] = 0, 1
        return Rotation.from_rotvec(angles).as_matrix() * zooms * sides / sides[:, None]


def _objects_of(tiles: Sequence[Tile]) -> tuple[np.ndarray, np.ndarray]:
    """The tile and a pixel of each, and their cumulative odds. Crops drawn by area would seldom show small ones."""
    found = [np.insert(one.objects.astype(np.int32), 1, n, 1) for n, one in enumerate(tiles) if one.objects is not None]
    rows = np.concatenate(found) if found else np.zeros((0, 2), np.int32)
    _, kinds, in_tile = np.unique(rows[:, :2], axis=0, return_inverse=True, return_counts=True)
    odds = in_tile[kinds] ** -CROWDING_POWER * np.bincount(rows[:, 0])[rows[:, 0]] ** -SCARCITY_POWER
    return rows[:, 1:], np.cumsum(odds)


def _draw(cumulative_odds: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_odds, rng.random() * cumulative_odds[-1]))
