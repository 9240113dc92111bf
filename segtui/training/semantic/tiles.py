"""The training images as tiles: scaled, cut as `predict` cuts them, encoded once, and kept in a bounded cache."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segtui.data.classes import IGNORE
from segtui.data.dataset import Slice
from segtui.inference.tiling import Tiles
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
    pixels: dict[int, int]  # by the id of each class that its labels have
    spots: dict[int, np.ndarray]  # some of those pixels, [n, 2], to centre crops on


class TileStore:
    """With `rereads`, a tile for which the cache has no room is kept all the same, and read again for each crop."""

    def __init__(
        self, model: SemanticModel, plan: Plan, cache: EmbeddingCache, seed: int, rereads: bool = False
    ) -> None:
        self.tiles: list[Tile] = []
        self.found = 0  # tiles with labels in the images that were cut, whether or not they were added
        self.model, self.plan, self.cache, self.seed, self._rereads = model, plan, cache, seed, rereads
        self._keys: list[str] = []

    def cut(self, sample: Slice, most: int | None) -> list[Tile]:
        """The tiles that have labels. If there are more than `most`, those with the image's rarer classes are kept."""
        rng, image = np.random.default_rng(self.seed), Tiles(self.model, sample.read_raw, sample.shape)
        tiles = [
            Tile(sample, *place, *_index(image.labels(sample.read_labels, *place), rng)) for place in image.places()
        ]
        tiles = [tile for tile in tiles if tile.pixels]
        self.found += len(tiles)
        if most is None or len(tiles) <= most:
            return tiles
        shares = ([n / max(sample.pixels.get(key, 0), n) for key, n in tile.pixels.items()] for tile in tiles)
        worth = np.array([sum(each) for each in shares])
        return [tiles[place] for place in sorted(rng.choice(len(tiles), most, replace=False, p=worth / worth.sum()))]

    def add(self, tile: Tile) -> bool:
        """Whether it can be trained on."""
        key = self._key(tile)
        if not (self.cache.adopt(key) or self.cache.put(key, self._prepare(tile)) or self._rereads):
            return False
        self.tiles.append(tile)
        self._keys.append(key)
        return True

    def tensors(self, number: int) -> Sequence[Tensor]:
        """A tile's pixels, its targets and any features, each [1, rows, columns, channels], wherever they are kept."""
        stored = self.cache.stored(self._keys[number])
        # It had no room, or another run has evicted it from the disk.
        return stored or [part.permute(0, 2, 3, 1) for part in self._prepare(self.tiles[number])]

    def _key(self, tile: Tile) -> str:
        sample, preprocessing, objective = tile.sample, self.model.preprocessing, self.model.objective
        source = (sample.digest, sample.counts.digest, type(objective), [each.id for each in objective.classes])
        sizes = (preprocessing.scaled_shape(*sample.shape), tile.rows, tile.columns, self.plan.crop)
        return hashlib.sha256(repr((source, preprocessing.intensity, sizes)).encode()).hexdigest()[:32]

    @torch.no_grad()
    def _prepare(self, tile: Tile) -> list[Tensor]:
        """Padded to whole cells and to at least one crop. The padding has no labels."""
        network, stride, crop = self.model.network, self.plan.stride, self.plan.crop
        image = Tiles(self.model, tile.sample.read_raw, tile.sample.shape)
        pixels = pad_to_multiple(image.pixels(tile.rows, tile.columns), stride)
        targets = self.model.objective.targets(image.labels(tile.sample.read_labels, tile.rows, tile.columns))
        height, width = max(pixels.shape[2], crop), max(pixels.shape[3], crop)
        parts = [
            _pad(pixels.half(), height, width, 0),
            _pad(torch.from_numpy(targets)[None, None], height, width, IGNORE),
        ]
        if isinstance(network, HeadNetwork):
            with autocast(choose_precision("auto", pixels.device), pixels.device):  # as `predict` will encode
                parts.append(_pad(network.encode(pixels), height // stride, width // stride, 0))
        return parts


def _pad(values: Tensor, height: int, width: int, fill: int) -> Tensor:
    return functional.pad(values, (0, width - values.shape[3], 0, height - values.shape[2]), value=fill)


def _index(labels: np.ndarray, rng: np.random.Generator) -> tuple[dict[int, int], dict[int, np.ndarray]]:
    pixels, spots, flat = {}, {}, labels.ravel()
    for class_id in np.flatnonzero(np.bincount(flat[flat != IGNORE])).tolist():
        inside = np.flatnonzero(flat == class_id)
        chosen = rng.choice(inside, min(math.isqrt(len(inside)), _MOST_SPOTS))
        pixels[class_id] = len(inside)
        spots[class_id] = np.stack(np.divmod(chosen, labels.shape[1]), 1).astype(np.int16)
    return pixels, spots
