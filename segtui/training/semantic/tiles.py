"""The training images as tiles: scaled, cut as `predict` cuts them, encoded once, and kept in a bounded cache."""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segtui.data.classes import IGNORE, background_ids
from segtui.data.dataset import Sample
from segtui.data.read_ahead import grouped, helper_threads, mapped_ahead, read_ahead
from segtui.data.volume import within_box
from segtui.inference.batches import GPU_PIXELS, batch_pixels, run_together
from segtui.inference.tiling import Extent, Tiles
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import pad_to_multiple
from segtui.models.semantic.objective import Truth
from segtui.models.transfer import Arriving
from segtui.training.semantic.plan import Plan
from segtui.training.semantic.pool import Parts, TilePool, Windows
from segtui.training.semantic.views import View

_MOST_SPOTS = 128  # for one class in one tile
_VOLUME_SIDE = 256  # of the tiles that patches are cut from, which is far more than a patch has
_WRITES_BEHIND = 2  # batches

Lack = Literal["time", "room"]
_Write = tuple[int, Callable[[], bool]]  # a tile's number, and a wait that says whether the cache had room


@dataclass(frozen=True)
class Tile:
    sample: Sample
    place: Extent  # in the scaled image
    shape: tuple[int, ...]  # as it is learnt from. A slice has no depth.
    pixels: dict[int, int]  # by the id of each class that its labels have
    spots: dict[int, np.ndarray]  # some of those pixels, [n, axes], to centre crops on
    view: View | None = None
    objects: np.ndarray | None = None  # [n, 1 + axes]: the class id of each, and one of its pixels


class Cut(NamedTuple):
    """The tiles that are to come from one image. Making them reads its labels, so that waits for its turn."""

    sample: Sample
    tiles: Callable[[_Image], list[Tile]]


class _Read(NamedTuple):
    tile: Tile
    kept: Sequence[Tensor] = ()  # its pixels and targets, unless an earlier run left it in the cache
    pixels: Tensor | None = None  # for the encoder


class _Image:
    """Reads the tiles of one sample."""

    def __init__(self, model: SemanticModel, sample: Sample) -> None:
        self.sample, self.tiles, self._objective = sample, Tiles.of(model, sample), model.objective

    @functools.cached_property
    def _numbers(self) -> np.ndarray | None:
        return Truth.of(self.sample, self._objective).numbers if self._objective.task == "objects" else None

    def maps(self, place: Extent) -> np.ndarray:
        """The labels, and for a model of objects their numbers too."""
        labels, numbers = self.tiles.labels(self.sample.read_labels, place), self._numbers
        if numbers is None:
            return labels[None]
        return np.stack([labels, self.tiles.labels(lambda box: numbers[within_box(box)], place)])

    def tile(self, place: Extent, rng: np.random.Generator, view: View | None = None) -> Tile:
        maps = self.maps(place)
        labels, *numbers = view.of(torch.zeros(1, 1, *maps.shape[1:]), maps)[1] if view else maps
        objects = _a_pixel_of_each(labels, numbers[0], rng) if numbers else None
        return Tile(self.sample, place, *_index(labels, rng), view, objects)

    def read(self, tile: Tile, plan: Plan) -> _Read:
        """The padding has no labels."""
        pixels, maps = self.tiles.pixels(tile.place), self.maps(tile.place)
        if tile.view:
            pixels, maps = tile.view.of(pixels, maps)
        targets = torch.from_numpy(self._objective.targets(*maps))[None]
        if plan.patch:
            return _Read(tile, [pixels.half(), targets])
        shape = plan.kept_shape(tile.shape)
        kept = [_pad(pad_to_multiple(pixels, plan.stride).half(), shape, 0), _pad(targets, shape, IGNORE)]
        return _Read(tile, kept, pixels if plan.stride > 1 else None)


class TileStore:
    """Tiles go to the `pool` while it has room, and then to the `cache`.

    With `rereads`, a tile for which neither has room is kept all the same, and read again for each crop.
    """

    def __init__(
        self,
        model: SemanticModel,
        plan: Plan,
        cache: EmbeddingCache,
        seed: int,
        rereads: bool = False,
        pool: TilePool | None = None,
    ) -> None:
        self.tiles: list[Tile] = []
        self.found: dict[Sample, int] = {}  # tiles with labels in each image that was cut, whether added or not
        self.model, self.plan, self.cache, self.seed, self._rereads = model, plan, cache, seed, rereads
        self.pool = TilePool(model.device, plan.stride) if pool is None else pool
        self._keys: list[str] = []
        self._helpers = helper_threads() if model.device.type == "cuda" else 0  # a CPU has no core to spare

    def cuts(self, samples: Iterable[Sample], most: int | None = None) -> Iterator[Cut]:
        """The tiles that have labels. Of an image with more than `most`, those with its rarer classes are kept."""
        return (Cut(sample, functools.partial(self._labelled, most=most)) for sample in samples)

    def _labelled(self, image: _Image, most: int | None) -> list[Tile]:
        rng, sample = np.random.default_rng(self.seed), image.sample
        places = image.tiles.places(_VOLUME_SIDE if self.plan.patch else None)
        tiles = [tile for place in places if (tile := image.tile(place, rng)).pixels]
        self.found[sample] = len(tiles)
        if most is None or len(tiles) <= most:
            return tiles
        shares = ([n / max(sample.pixels.get(key, 0), n) for key, n in tile.pixels.items()] for tile in tiles)
        worth = np.array([sum(each) for each in shares])
        return [tiles[place] for place in sorted(rng.choice(len(tiles), most, replace=False, p=worth / worth.sum()))]

    def views(self, mirrors: bool) -> Iterator[Cut]:
        """Further tiles, for time that is left: in each round, a new view of each tile that has been added."""
        images = [(sample, list(own)) for sample, own in itertools.groupby(self.tiles, key=lambda tile: tile.sample)]
        for turn, (number, (sample, own)) in itertools.product(range(self.plan.views), enumerate(images)):
            rng = np.random.default_rng([self.seed, turn, number])
            yield Cut(sample, functools.partial(self._viewed, tiles=own, turn=turn, mirrors=mirrors, rng=rng))

    def _viewed(
        self, image: _Image, tiles: list[Tile], turn: int, mirrors: bool, rng: np.random.Generator
    ) -> list[Tile]:
        if self.plan.grid is None:
            views = [View.of_photo(tile.shape, turn, mirrors, rng) for tile in tiles]
        else:
            background = background_ids(self.model.objective.classes)
            found = [spots for tile in tiles for one, spots in tile.spots.items() if one not in background]
            views = [View.of_slice(np.concatenate(found), one.shape, self.plan.stride, rng) for one in tiles if found]
        seen = (image.tile(tile.place, rng, view) for tile, view in zip(tiles, views, strict=False))
        return [tile for tile in seen if tile.pixels]

    @torch.no_grad()
    def add(
        self,
        cuts: Iterable[Cut],
        is_enough: Callable[[], bool] = lambda: False,
        on_tile: Callable[[Tile], None] = lambda tile: None,
    ) -> Lack | None:
        """Gives what ran out first, if anything did. Beside a GPU, other threads read ahead and write behind."""
        lack: Lack | None = None
        writes: deque[_Write] = deque()

        def wanted() -> Iterator[Cut]:
            nonlocal lack
            for cut in cuts:
                if is_enough():  # asked here too, as cutting a huge image takes seconds
                    lack = "time"
                    return
                yield cut

        images = mapped_ahead(self._read, wanted(), self._helpers)
        with closing(images), ThreadPoolExecutor(1, "tiles-write") as writer:
            reads = itertools.chain.from_iterable(images)
            for batch in grouped(reads, lambda one: math.prod(one.tile.shape), self._batch_pixels):
                count = len(self.tiles) + len(batch)
                for number, parts in self._add_encoded(batch, is_enough, on_tile):
                    write = functools.partial(self._write, self._keys[number], Arriving(parts))
                    writes.append((number, writer.submit(write).result if self._helpers else write))
                if not self._had_room(writes, _WRITES_BEHIND * len(batch) if self._helpers else 0):
                    return "room"
                if len(self.tiles) < count:
                    lack = "time"
                    break
            return lack if self._had_room(writes, 0) else "room"

    def _add_encoded(
        self, batch: Sequence[_Read], is_enough: Callable[[], bool], on_tile: Callable[[Tile], None]
    ) -> list[tuple[int, Parts]]:
        """Gives the numbers and the parts of those that are left for the cache."""
        overflow = []
        for tile, parts in itertools.takewhile(lambda _: not is_enough(), self._encoded(batch)):
            if parts and not self.pool.hold(len(self.tiles), parts):
                overflow.append((len(self.tiles), parts))
            self.tiles.append(tile)
            self._keys.append(self._key(tile))
            on_tile(tile)
        return overflow

    def _had_room(self, writes: deque[_Write], unfinished: int) -> bool:
        """Finishes all but the last `unfinished`. A tile that had no room is dropped, with those after it."""
        while len(writes) > unfinished:
            number, written = writes.popleft()
            if not (written() or self._rereads):
                del self.tiles[number:], self._keys[number:]
                return False
        return True

    def tensors(self, number: int) -> Parts:
        """Wherever they are kept. A tile that had no room, or that another run has evicted, is made again."""
        if parts := self.pool.parts(number) or self.cache.stored(self._keys[number]):
            return parts
        tile = self.tiles[number]
        with torch.no_grad():
            [(_, parts)] = self._encoded([_Image(self.model, tile.sample).read(tile, self.plan)])
        return [part.cpu().contiguous() for part in parts]

    def cut_out(self, windows: Windows) -> list[Tensor]:
        return self.pool.cut(windows, self.tensors)

    @property
    def _batch_pixels(self) -> int:
        return batch_pixels(self.model) if self._helpers else 0

    def _read(self, cut: Cut) -> Iterable[_Read]:
        """A large image is read as its tiles are asked for, so that few of them are held."""

        def reads() -> Generator[_Read, None, None]:
            image = _Image(self.model, cut.sample)
            for tile in cut.tiles(image):
                yield _Read(tile) if self.cache.adopt(self._key(tile)) else image.read(tile, self.plan)

        if not self._helpers:
            return reads()
        is_small = self.model.preprocessing.held_pixels(cut.sample.shape, cut.sample.spacing) <= GPU_PIXELS
        return list(reads()) if is_small else read_ahead(reads())

    def _encoded(self, reads: Sequence[_Read]) -> Iterator[tuple[Tile, Parts]]:
        inputs = [one.pixels for one in reads if one.pixels is not None]
        features = iter(run_together(self.model.encode, inputs, pinned=self.model.device.type == "cuda"))
        for tile, kept, pixels in reads:
            if pixels is not None:
                kept = [*kept, _pad(next(features), [side // self.plan.stride for side in kept[0].shape[2:]], 0)]
            yield tile, [part.movedim(1, -1) for part in kept]

    def _write(self, key: str, parts: Arriving) -> bool:
        if self.model.device.type == "cuda":  # a new thread would otherwise open the first GPU too
            torch.cuda.set_device(self.model.device)
        return self.cache.put(key, [part.movedim(-1, 1) for part in parts.wait()])

    def _key(self, tile: Tile) -> str:
        sample, preprocessing, objective = tile.sample, self.model.preprocessing, self.model.objective
        files = [(one.digest, one.counts.digest, one.counts.outlines) for one in sample.slices]
        source = (files, type(objective), [each.id for each in objective.classes])
        sizes = (preprocessing.scaled_shape(sample.shape, sample.spacing), tile.place, tile.view, self.plan.crop)
        steps = preprocessing.intensity, preprocessing.grid
        return hashlib.sha256(repr((source, steps, sizes)).encode()).hexdigest()[:32]


def _pad(values: Tensor, shape: Sequence[int], fill: int) -> Tensor:
    height, width = shape
    if values.shape[2:] == (height, width):
        return values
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
