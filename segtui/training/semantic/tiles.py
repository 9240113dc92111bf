"""The training images as tiles: scaled, cut as `predict` cuts them, encoded once, and kept in a bounded cache."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segtui.data.classes import IGNORE, background_ids
from segtui.data.dataset import Sample
from segtui.data.volume import within_box
from segtui.inference.tiling import Extent, Tiles
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.precision import autocast, choose_precision
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork, pad_to_multiple
from segtui.models.semantic.objective import Truth
from segtui.training.semantic.plan import Plan
from segtui.training.semantic.warps import warped

_MOST_SPOTS = 128  # for one class in one tile
_VOLUME_SIDE = 256  # of the tiles that patches are cut from, which is far more than a patch has
# A view is a part of a slice around its labels, in other light. The encoder's features can't be turned afterwards.
_VIEW_CELLS, _VIEW_MARGIN = 14, 1.4  # its least side, and its side against the extent of the labels
_VIEW_ANGLE, _VIEW_ZOOM, _VIEW_GAMMA = 0.8, 0.28, 0.4  # a deviation in radians, and the logarithms of two factors


@dataclass(frozen=True)
class Tile:
    sample: Sample
    place: Extent  # in the scaled image
    shape: tuple[int, ...]  # as it is learnt from. A slice has no depth.
    pixels: dict[int, int]  # by the id of each class that its labels have
    spots: dict[int, np.ndarray]  # some of those pixels, [n, axes], to centre crops on
    view: View | None = None
    objects: np.ndarray | None = None  # [n, 1 + axes]: the class id of each, and one of its pixels


@dataclass(frozen=True)
class View:
    centre: tuple[float, ...]
    side: int
    angle: float
    zoom: float
    gamma: float

    def of(self, pixels: Tensor, labels: np.ndarray) -> tuple[Tensor, np.ndarray]:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        matrix, stored = np.array([[cos, sin], [-sin, cos]]) * self.zoom, torch.from_numpy(labels)[None, None]
        turned, seen = warped(pixels.cpu(), stored, np.array(self.centre), matrix, (self.side, self.side))
        return (turned**self.gamma).to(pixels.device), seen[0, 0].numpy()


class TileStore:
    """With `rereads`, a tile for which the cache has no room is kept all the same, and read again for each crop."""

    def __init__(
        self, model: SemanticModel, plan: Plan, cache: EmbeddingCache, seed: int, rereads: bool = False
    ) -> None:
        self.tiles: list[Tile] = []
        self.found = 0  # tiles with labels in the images that were cut, whether or not they were added
        self.model, self.plan, self.cache, self.seed, self._rereads = model, plan, cache, seed, rereads
        self._keys: list[str] = []
        self._numbers = functools.lru_cache(1)(self._read_numbers)  # the tiles of an image come one after another

    def cut(self, sample: Sample, most: int | None) -> list[Tile]:
        """The tiles that have labels. If there are more than `most`, those with the image's rarer classes are kept."""
        rng, image = np.random.default_rng(self.seed), Tiles.of(self.model, sample)
        places = image.places(_VOLUME_SIDE if self.plan.patch else None)
        tiles = [tile for place in places if (tile := self._tile(sample, image, place, rng)).pixels]
        self.found += len(tiles)
        if most is None or len(tiles) <= most:
            return tiles
        shares = ([n / max(sample.pixels.get(key, 0), n) for key, n in tile.pixels.items()] for tile in tiles)
        worth = np.array([sum(each) for each in shares])
        return [tiles[place] for place in sorted(rng.choice(len(tiles), most, replace=False, p=worth / worth.sum()))]

    def _tile(self, sample: Sample, image: Tiles, place: Extent, rng: np.random.Generator) -> Tile:
        labels, numbers = image.labels(sample.read_labels, place), self._numbers_in(sample, image, place)
        objects = None if numbers is None else _a_pixel_of_each(labels, numbers, rng)
        return Tile(sample, place, *_index(labels, rng), objects=objects)

    def views(self) -> Iterator[Tile]:
        """Further tiles, for time that is left: in each round, a new view of each slice that has been added."""
        slices, background = list(self.tiles), background_ids(self.model.objective.classes)
        for turn in range(self.plan.views):
            rng = np.random.default_rng([self.seed, turn])
            for sample, own in itertools.groupby(slices, key=lambda tile: tile.sample):
                image, tiles = Tiles.of(self.model, sample), list(own)
                found = [spots for tile in tiles for one, spots in tile.spots.items() if one not in background]
                for tile in tiles if found else ():
                    view = self._view(np.concatenate(found), tile.shape, rng)
                    _, labels = view.of(torch.zeros(1, 1, *tile.shape), image.labels(sample.read_labels, tile.place))
                    if (seen := Tile(sample, tile.place, *_index(labels, rng), view)).pixels:
                        yield seen

    def _view(self, spots: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> View:
        stride, least, most = self.plan.stride, spots.min(0), spots.max(0)
        side = min(max(_VIEW_MARGIN * (most - least).max(), _VIEW_CELLS * stride), max(shape))
        side = math.ceil(side / stride) * stride
        centre = (least + most) / 2 + rng.uniform(-0.15, 0.15, 2) * side
        zoom, gamma = np.exp(rng.uniform(-1, 1, 2) * (_VIEW_ZOOM, _VIEW_GAMMA)).tolist()
        angle = float(np.clip(rng.normal(0, _VIEW_ANGLE), -math.pi / 2, math.pi / 2))
        return View(tuple(centre.tolist()), side, angle, zoom, gamma)

    def add(self, tile: Tile) -> bool:
        """Whether it can be trained on."""
        key = self._key(tile)
        if not (self.cache.adopt(key) or self.cache.put(key, self._prepare(tile)) or self._rereads):
            return False
        self.tiles.append(tile)
        self._keys.append(key)
        return True

    def tensors(self, number: int) -> Sequence[Tensor]:
        """A tile's pixels, its targets and any features, each [1, ..., channels], wherever they are kept."""
        stored = self.cache.stored(self._keys[number])
        # It had no room, or another run has evicted it from the disk.
        return stored or [part.movedim(1, -1) for part in self._prepare(self.tiles[number])]

    def _key(self, tile: Tile) -> str:
        sample, preprocessing, objective = tile.sample, self.model.preprocessing, self.model.objective
        files = [(one.digest, one.counts.digest, one.counts.outlines) for one in sample.slices]
        source = (files, type(objective), [each.id for each in objective.classes])
        sizes = (preprocessing.scaled_shape(sample.shape, sample.spacing), tile.place, tile.view, self.plan.crop)
        steps = preprocessing.intensity, preprocessing.grid
        return hashlib.sha256(repr((source, steps, sizes)).encode()).hexdigest()[:32]

    def _read_numbers(self, sample: Sample) -> np.ndarray | None:
        return Truth.of(sample, self.model.objective).numbers if self.model.objective.task == "objects" else None

    def _numbers_in(self, sample: Sample, image: Tiles, place: Extent) -> np.ndarray | None:
        numbers = self._numbers(sample)
        return None if numbers is None else image.labels(lambda box: numbers[within_box(box)], place)

    @torch.no_grad()
    def _prepare(self, tile: Tile) -> list[Tensor]:
        """A flat one is padded to whole cells and to at least one crop. The padding has no labels."""
        network, stride, crop = self.model.network, self.plan.stride, self.plan.crop
        image = Tiles.of(self.model, tile.sample)
        pixels, labels = image.pixels(tile.place), image.labels(tile.sample.read_labels, tile.place)
        if tile.view:
            pixels, labels = tile.view.of(pixels, labels)
        numbers = self._numbers_in(tile.sample, image, tile.place)
        targets = torch.from_numpy(self.model.objective.targets(labels, numbers))[None]
        if self.plan.patch:
            return [pixels.half(), targets]
        pixels = pad_to_multiple(pixels, stride)
        height, width = max(pixels.shape[2], crop), max(pixels.shape[3], crop)
        parts = [_pad(pixels.half(), height, width, 0), _pad(targets, height, width, IGNORE)]
        if isinstance(network, HeadNetwork):
            with autocast(choose_precision("auto", pixels.device), pixels.device):  # as `predict` will encode
                parts.append(_pad(network.encode(pixels), height // stride, width // stride, 0))
        return parts


def _pad(values: Tensor, height: int, width: int, fill: int) -> Tensor:
    return functional.pad(values, (0, width - values.shape[3], 0, height - values.shape[2]), value=fill)


def _index(
    labels: np.ndarray, rng: np.random.Generator
) -> tuple[tuple[int, ...], dict[int, int], dict[int, np.ndarray]]:
    pixels, spots, flat = {}, {}, labels.ravel()
    for class_id in np.flatnonzero(np.bincount(flat[flat != IGNORE])).tolist():
        inside = np.flatnonzero(flat == class_id)
        chosen = rng.choice(inside, min(math.isqrt(len(inside)), _MOST_SPOTS))
        pixels[class_id] = len(inside)
        spots[class_id] = np.stack(np.unravel_index(chosen, labels.shape), 1).astype(np.int16)
    return labels.shape, pixels, spots


def _a_pixel_of_each(labels: np.ndarray, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    inside = rng.permutation(np.flatnonzero(numbers > 0))
    chosen = inside[np.unique(numbers.ravel()[inside], return_index=True)[1]]
    return np.stack([labels.ravel()[chosen], *np.unravel_index(chosen, labels.shape)], 1).astype(np.int16)
