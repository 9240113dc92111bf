"""Batches of small, augmented crops. Many are centred on an object or a class, and the rare ones most often."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from segtui.data.volume import THICK
from segtui.models.semantic.head import corner_pixels
from segtui.models.transfer import to_device
from segtui.training.semantic.pool import Windows
from segtui.training.semantic.tiles import Tile, TileStore
from segtui.training.semantic.warps import reached, warped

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
    features: Tensor | None = None  # [B, width, crop / stride, crop / stride], in fp16
    corner: int | None = None  # a head learns from only one pixel of every four

    @property
    def inputs(self) -> tuple[Any, ...]:
        return (self.pixels,) if self.features is None else (self.pixels, self.features, self.corner)

    @property
    def wanted(self) -> Tensor:
        """The targets for the outputs that `inputs` give."""
        return self.targets if self.corner is None else self.targets[..., *corner_pixels(self.corner)]


class CropSampler:
    """The host draws where each crop lies, and the device makes all of them at once. `flips` is all, mirror or none."""

    def __init__(self, store: TileStore, flips: str) -> None:
        self._store, self.plan, self._flips, self._device = store, store.plan, flips, store.model.device
        pixels: Counter[int] = Counter()
        spots: dict[int, list[np.ndarray]] = {}
        for number, tile in enumerate(store.tiles):
            pixels.update(tile.pixels)
            for class_id, found in tile.spots.items():
                spots.setdefault(class_id, []).append(np.insert(found.astype(np.int32), 0, number, axis=1))
        self._spots = np.concatenate([found for class_id in pixels for found in spots[class_id]])
        self._class_bounds = np.cumsum([0, *(sum(map(len, spots[class_id])) for class_id in pixels)])
        self._class_odds = np.cumsum(np.array(list(pixels.values()), float) ** -RARITY_POWER)
        self._tile_odds = np.cumsum([sum(tile.pixels.values()) for tile in store.tiles], dtype=float)
        self._objects, self._object_odds = _objects_of(store.tiles)
        self._shapes = np.array([tile.shape for tile in store.tiles])
        self._kept_shapes = np.array([self.plan.kept_shape(tile.shape) for tile in store.tiles])

    def batch(self, rng: np.random.Generator) -> Crops:
        """Crops begin on or near whole cells, so that the cached features line up. Without those, they zoom."""
        (numbers, spots), crop, stride = self._drawn_spots(rng), self.plan.crop, self.plan.stride
        count, shapes = len(numbers), self._kept_shapes[numbers]
        sides = np.round(crop * (1 if stride > 1 else ZOOM) ** rng.uniform(-1, 1, (count, 1))).astype(int)
        sides = np.minimum(sides, shapes.min(1, keepdims=True))
        starts = (spots - rng.integers(sides - stride + 1, size=(count, 2))).clip(0, shapes - sides) // stride * stride
        backwards = (rng.random((count, 2)) < 0.5) & MIRRORED[self._flips][1:]
        transposed = (rng.random(count) < 0.5) & (self._flips == "all")
        # Each takes a step in the tile to one in the crop.
        matrices = np.eye(2) * np.where(backwards, -crop / sides, crop / sides)[:, None]
        matrices = np.where(transposed[:, None, None], matrices[:, ::-1], matrices)
        if stride == 1:
            return self._crops(self._warped(numbers, starts + sides / 2, matrices, (crop, crop)), matrices, rng)
        if slack := self.plan.slack:
            starts = (starts + rng.integers(-slack, slack + 1, (count, 2))).clip(0, shapes - sides)
        windows = Windows(numbers, shapes, starts, (crop, crop), backwards, transposed)
        return self._crops(self._store.cut_out(windows), matrices, rng)._replace(corner=int(rng.integers(4)))

    def wholes(self, rng: np.random.Generator) -> Iterator[Crops]:
        """As much as the network is given at once when it predicts: each tile once, as it is.

        Only the first few may be used, so those without objects take no more than every fourth place among them.
        """
        order = rng.permutation([number for number, tile in enumerate(self._store.tiles) if tile.view is None])
        full = np.isin(order, self._objects[:, 0])
        for number in order[np.argsort(np.where(full, full.cumsum(), 3 * (~full).cumsum()), kind="stable")].tolist():
            parts = (to_device(one, self._device).movedim(-1, 1) for one in self._store.tensors(number))
            pixels, targets, *features = parts
            yield Crops(pixels.float(), targets, *features)

    def _drawn_spots(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For each crop a tile, and a pixel in it that the crop must hold."""
        count = self.plan.batch_size
        numbers, classes = _draw(self._tile_odds, count, rng), _draw(self._class_odds, count, rng)
        rows = np.c_[numbers, rng.integers(self._shapes[numbers])]
        on_a_class = self._spots[rng.integers(self._class_bounds[classes], self._class_bounds[classes + 1])]
        rows = np.where(rng.random((count, 1)) < ON_A_CLASS, on_a_class, rows)
        if len(self._objects):
            on_an_object = self._objects[_draw(self._object_odds, count, rng)]
            rows = np.where(rng.random((count, 1)) < ON_AN_OBJECT, on_an_object, rows)
        return rows[:, 0], rows[:, 1:]

    def _warped(
        self, numbers: np.ndarray, centres: np.ndarray, matrices: np.ndarray, size: Sequence[int]
    ) -> Sequence[Tensor]:
        shapes, back = self._kept_shapes[numbers], np.linalg.inv(matrices)
        starts, window = reached(centres, back, size, shapes)
        pixels, targets = self._store.cut_out(Windows(numbers, shapes, starts, window))
        return warped(pixels, targets, centres - starts, back, size, ends=shapes - starts)

    def _crops(self, parts: Sequence[Tensor], matrices: np.ndarray, rng: np.random.Generator) -> Crops:
        pixels, targets, *features = parts
        targets = self._store.model.objective.turned(targets, torch.from_numpy(matrices.astype(np.float32)))
        pixels, targets, *features = (to_device(part, self._device) for part in (pixels, targets, *features))
        return Crops(self._relit(pixels.float(), rng), targets, *features)

    def _relit(self, pixels: Tensor, rng: np.random.Generator) -> Tensor:
        """Contrast, tint and brightness for any number of bands. ColorJitter takes only one or three."""
        (count, bands), jitter = pixels.shape[:2], LIGHT_JITTER / 2 if self.plan.patch else LIGHT_JITTER
        noise = rng.uniform(-jitter, jitter, (count, bands + 2, *[1] * (pixels.ndim - 2))).astype(np.float32)
        gains = 1 + noise[:, :1] + noise[:, 2:] / 4
        # As whole rows with the bands last, like the pixels. Otherwise a CPU would take those one by one.
        rows = np.moveaxis(np.stack([gains, (1 - gains + noise[:, 1:2]) / 2]), 2, -1).repeat(pixels.shape[-1], -2)
        gain, offset = to_device(rows, self._device).movedim(-1, 2)
        return pixels.mul_(gain).add_(offset)


class PatchSampler(CropSampler):
    """Crops of volumes. Some are turned and zoomed a little, and the rest keep their voxels as sharp as they are."""

    def batch(self, rng: np.random.Generator) -> Crops:
        numbers, spots = self._drawn_spots(rng)
        size, shapes = np.array(self.plan.patch), self._shapes[numbers]
        # It may hang over the border a little, or a volume as small as a patch would always be seen in one place.
        nearest = np.minimum(size, shapes) / 2 - OVERHANG * size
        low, high = (np.clip(spots + side * size, nearest, shapes - nearest) for side in (-0.45, 0.45))
        centres = np.round(rng.uniform(low, high) - size / 2) + size / 2
        mirrored = (rng.random((len(numbers), 1, 3)) < 0.5) & MIRRORED[self._flips]
        share = np.clip(FEW_VOLUMES / len(self._store.tiles), *WARPED)
        turns = np.array([self._turn(rng) if rng.random() < share else np.eye(3) for _ in numbers])
        matrices = np.linalg.inv(turns * np.where(mirrored, -1, 1))
        return self._crops(self._warped(numbers, centres, matrices, self.plan.patch), matrices, rng)

    def wholes(self, rng: np.random.Generator) -> Iterator[Crops]:
        voxels = sum(math.prod(tile.shape) for tile in self._store.tiles)
        for _ in range(math.ceil(voxels / math.prod(self.plan.patch) / self.plan.batch_size)):
            yield self.batch(rng)

    def _turn(self, rng: np.random.Generator) -> np.ndarray:
        """Thick slices turn and zoom only in their own plane."""
        assert self.plan.grid
        sides = np.array(self.plan.grid.voxel)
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


def _draw(cumulative_odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.searchsorted(cumulative_odds, rng.random(count) * cumulative_odds[-1])
