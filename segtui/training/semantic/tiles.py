"""The training images as tiles: scaled, cut as `predict` cuts them, encoded once, and kept in a bounded cache."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segtui.data.classes import IGNORE
from segtui.data.dataset import Slice
from segtui.inference.tiling import Tiles
from segtui.metrics.confusion import positions
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.precision import autocast, choose_precision
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, pad_to_multiple
from segtui.training.semantic.plan import Plan

_MOST_SPOTS = 128  # for one class in one tile


@dataclass(frozen=True)
class Tile:
    sample: Slice
    rows: range  # in the scaled image
    columns: range
    pixels: dict[int, int]  # by the place of each class that it holds
    spots: dict[int, np.ndarray]  # some of those pixels, [n, 2], to centre crops on


class TileStore:
    """With `rereads`, a tile for which the cache has no room is kept all the same, and read again for each crop."""

    def __init__(
        self, model: SemanticModel, plan: Plan, cache: EmbeddingCache, seed: int, rereads: bool = False
    ) -> None:
        self.tiles: list[Tile] = []
        self.found = 0  # tiles with labels in the images that were cut, whether or not they were added
        self._rereads = rereads
        self._model, self._plan, self._cache, self._seed = model, plan, cache, seed
        self._keys: list[str] = []

    def cut(self, sample: Slice, most: int | None) -> list[Tile]:
        """The tiles that have labels. If there are more than `most`, those with the image's rarer classes are kept."""
        rng = np.random.default_rng(self._seed)
        tiles = [
            Tile(sample, rows, columns, *_index(self._targets(sample, rows, columns), rng))
            for rows, columns in self._cutter(sample).places()
        ]
        tiles = [tile for tile in tiles if tile.pixels]
        self.found += len(tiles)
        if most is None or len(tiles) <= most:
            return tiles
        classes = self._model.classes
        worth = np.array(
            [
                sum(count / max(sample.pixels.get(classes[place].id, 0), count) for place, count in tile.pixels.items())
                for tile in tiles
            ]
        )
        return [tiles[place] for place in sorted(rng.choice(len(tiles), most, replace=False, p=worth / worth.sum()))]

    def add(self, tile: Tile) -> bool:
        """Whether it can be trained on."""
        key = self._key(tile)
        if not (self._cache.adopt(key) or self._cache.put(key, self._prepare(tile)) or self._rereads):
            return False
        self.tiles.append(tile)
        self._keys.append(key)
        return True

    def tensors(self, number: int) -> Sequence[Tensor]:
        """A tile's pixels, its targets and any features, each [1, rows, columns, channels], wherever they are kept."""
        stored = self._cache.stored(self._keys[number])
        # It had no room, or another run has evicted it from the disk.
        return stored or [part.permute(0, 2, 3, 1) for part in self._prepare(self.tiles[number])]

    def _cutter(self, sample: Slice) -> Tiles:
        return Tiles(self._model, sample.read_raw, sample.shape)

    def _key(self, tile: Tile) -> str:
        model, sample = self._model, tile.sample
        source = (sample.digest, sample.index, sample.counts.digest, [each.id for each in model.classes])
        settings = (model.intensity, model.scale_for(sample.shape), tile.rows, tile.columns, self._plan.crop)
        return hashlib.sha256(repr((source, settings)).encode()).hexdigest()[:32]

    def _targets(self, sample: Slice, rows: range, columns: range) -> np.ndarray:
        """The label under the centre of each scaled pixel, as the place of its class."""
        down, across = (
            ((np.arange(part.start, part.stop) + 0.5) * full / scaled).astype(np.int64)
            for part, full, scaled in zip((rows, columns), sample.shape, self._cutter(sample).scaled_shape, strict=True)
        )
        window = int(down[0]), int(across[0]), int(down[-1] - down[0] + 1), int(across[-1] - across[0] + 1)
        return class_places(self._model, sample.read_labels(window)[np.ix_(down - down[0], across - across[0])])

    @torch.no_grad()
    def _prepare(self, tile: Tile) -> list[Tensor]:
        """Padded to whole cells and to at least one crop. The padding has no labels."""
        network, stride, crop = self._model.network, self._plan.stride, self._plan.crop
        pixels = pad_to_multiple(self._cutter(tile.sample).scaled(tile.rows, tile.columns)[None], stride)
        targets = torch.from_numpy(self._targets(tile.sample, tile.rows, tile.columns))[None, None]
        height, width = max(pixels.shape[2], crop), max(pixels.shape[3], crop)
        parts = [_pad(pixels.half(), height, width, 0), _pad(targets, height, width, IGNORE)]
        if isinstance(network, HeadNetwork):
            with autocast(choose_precision("auto", pixels.device), pixels.device):  # as `predict` will encode
                parts.append(_pad(network.encode(pixels), height // stride, width // stride, 0))
        return parts


def class_places(model: SemanticModel, labels: np.ndarray) -> np.ndarray:
    """Class ids, which may have gaps, as the network's channels."""
    return np.where(labels == IGNORE, IGNORE, positions(model.classes, labels)).astype(np.int16)


def _pad(values: Tensor, height: int, width: int, fill: int) -> Tensor:
    return functional.pad(values, (0, width - values.shape[3], 0, height - values.shape[2]), value=fill)


def _index(targets: np.ndarray, rng: np.random.Generator) -> tuple[dict[int, int], dict[int, np.ndarray]]:
    pixels, spots = {}, {}
    for place, inside in _pixels_by_class(targets):
        chosen = rng.choice(inside, min(math.isqrt(len(inside)), _MOST_SPOTS))
        pixels[place], spots[place] = len(inside), np.stack(np.divmod(chosen, targets.shape[1]), 1).astype(np.int16)
    return pixels, spots


def _pixels_by_class(targets: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    flat = targets.ravel()
    for place in np.flatnonzero(np.bincount(flat + 1)[1:]).tolist():
        yield place, np.flatnonzero(flat == place)
