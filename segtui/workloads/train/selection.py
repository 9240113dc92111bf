"""Fills the cache with the images that a run has the time and the room for, and warns when that is not all of them."""

from __future__ import annotations

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from segtui.data.dataset import Sample, class_pixels
from segtui.errors import InputError
from segtui.training.ranks import Ranks
from segtui.training.semantic.order import fair_order, rare_classes_first
from segtui.training.semantic.scoring import CachedEncoder, rehearse, together
from segtui.training.semantic.tiles import Lack, Tile, TileStore
from segtui.units import some_names
from segtui.worker.reporter import Reporter
from segtui.workloads.train.budget import Budget
from segtui.workloads.train.splits import Splits

_LEAST_IMAGES_A_RANK = 4  # with fewer, every rank takes all the images
_TIMING_S, _LEAST_PASSES = 2.0, 3  # the held-out volumes are scored half-way, at the end and for the review


@dataclass(frozen=True)
class Selection:
    """Images are taken in a seeded order, so counts are enough for a resume to take the same ones."""

    tiles: list[int]  # of each rank
    train_images: int
    val_images: int
    pixels: int  # labelled, after scaling
    scoring_s: float  # what scoring the held-out images once will take
    lack: Lack | None  # why there are not more training images
    encode_s: float


@dataclass(frozen=True)
class _Part:
    """What one rank has encoded."""

    tiles: int
    views: int  # of those tiles
    tiles_found: int
    images: dict[str, list[str]]  # the digests of the slices of each, by name
    class_ids: set[int]
    pixels: int
    lack: Lack | None


def select_and_encode(
    store: TileStore,
    splits: Splits,
    budget: Budget,
    began: float,
    earlier: Selection | None,
    mirrors: bool,
    ranks: Ranks,
    report: Reporter,
) -> tuple[Selection, list[Sample], frozenset[str]]:
    """Also gives the held-out images to score, and the digests of those that all ranks train on."""
    clock = Budget(math.inf) if earlier else budget  # a resume takes as long as it needs for the same images
    train = [each for each in rare_classes_first(splits.train, store.seed) if each.pixels]
    shared = len(train) >= _LEAST_IMAGES_A_RANK * ranks.count
    train = train[ranks.rank :: ranks.count] if shared else train
    val = fair_order(splits.val, store.seed)[: earlier.val_images if earlier else None]
    tile_share = store.plan.tile_share(splits.train)

    report.info(filling_cache=True)  # RAM grows steadily now, and that is no leak
    report.phase("encode", len(train) + len(val) * ranks.leads, splits.noun)
    in_3d = bool(store.plan.patch)
    val_images, scoring_s = (_time_held_out if in_3d else _encode_held_out)(
        store, val if ranks.leads else [], clock.held_out_s, report
    )
    seconds, most_tiles = (
        clock.encoding_s(time.monotonic() - began, in_3d),
        earlier.tiles[ranks.rank] if earlier else None,
    )
    lack = _encode_training(store, train, seconds, None if budget.epochs else tile_share, most_tiles, report)
    if lack is None:
        is_enough = _until(store, began + clock.views_s(of_slices=bool(store.plan.grid)), most_tiles)
        store.add(store.views(mirrors), is_enough, lambda _: report.step(advance=0))
    store.cache.trim()
    report.info(filling_cache=False)

    parts = ranks.gather(_part(store, lack), _Part)
    val_images, scoring_s, encode_s = ranks.gather((val_images, scoring_s, time.monotonic() - began))[0]
    used = {name: digest for part in parts for name, digest in part.images.items()}
    chosen = Selection(
        tiles=[part.tiles for part in parts],
        train_images=len(used),
        val_images=val_images,
        pixels=sum(part.pixels for part in parts) if shared else parts[0].pixels,
        scoring_s=scoring_s,
        lack=max((part.lack for part in parts if part.lack), key=lambda each: each == "room", default=None),
        encode_s=encode_s,
    )
    if earlier and earlier.tiles == chosen.tiles:
        chosen = earlier
    _warn(chosen, parts if shared else parts[:1], splits, report)
    taken = {sample.name for sample in val[: chosen.val_images]}
    return earlier or chosen, [each for each in splits.val if each.name in taken], frozenset().union(*used.values())


def _encode_held_out(
    store: TileStore, samples: Sequence[Sample], seconds: float, report: Reporter
) -> tuple[int, float]:
    """Scores the untrained model, which caches the features. Gives how many images, and the time to score them."""
    cached, began, count, scoring_s = store.model.cached_encoder, time.monotonic(), 0, 0.0
    for group in together(store.model, samples):
        rehearse(store.model, group)
        report.step(advance=len(group))
        saved_s = cached.saved_s if isinstance(cached, CachedEncoder) else 0.0
        count, scoring_s = count + len(group), time.monotonic() - began - saved_s
        if saved_s + 4 * scoring_s > seconds:
            break
    return count, scoring_s


def _time_held_out(store: TileStore, samples: Sequence[Sample], seconds: float, report: Reporter) -> tuple[int, float]:
    """The same where nothing is cached: the first few give the time for a voxel, and the rest are not scored yet."""
    began, timed = time.monotonic(), 0
    while timed < len(samples) and time.monotonic() - began < _TIMING_S:
        rehearse(store.model, [samples[timed]])
        timed += 1
    if not timed:
        return 0, 0.0
    voxels = list(accumulate(math.prod(sample.shape) for sample in samples))
    voxel_s = (time.monotonic() - began) / voxels[timed - 1]
    count = max(bisect_right(voxels, seconds / _LEAST_PASSES / voxel_s), 1)
    report.step(advance=len(samples))
    return count, voxels[count - 1] * voxel_s


def _encode_training(
    store: TileStore, samples: Sequence[Sample], seconds: float, share: int | None, most: int | None, report: Reporter
) -> Lack | None:
    """Adds up to `share` tiles of each image, and `most` in all. Gives what ran out first, if anything did."""
    is_enough, met = _until(store, time.monotonic() + seconds, most), set()

    def count(tile: Tile) -> None:
        report.step(advance=int(tile.sample not in met))
        met.add(tile.sample)

    lack = store.add(store.cuts(samples, share), is_enough, count)
    if not store.tiles and lack == "room":
        raise InputError("The cache has no room for even one image.", "Raise cache_ram or cache_disk.")
    if not store.tiles:
        raise InputError("No labelled pixel is left in the training images once they are resized.", "Raise scale.")
    return lack


def _until(store: TileStore, deadline: float, most: int | None) -> Callable[[], bool]:
    return lambda: len(store.tiles) == most or (bool(store.tiles) and time.monotonic() > deadline)


def _part(store: TileStore, lack: Lack | None) -> _Part:
    return _Part(
        tiles=len(store.tiles),
        views=sum(tile.view is not None for tile in store.tiles),
        tiles_found=sum(store.found.values()),
        images={each.name: [one.digest for one in each.slices] for each in {tile.sample for tile in store.tiles}},
        class_ids={class_id for tile in store.tiles for class_id in tile.pixels},
        pixels=sum(sum(tile.pixels.values()) for tile in store.tiles),
        lack=lack,
    )


def _warn(chosen: Selection, parts: list[_Part], splits: Splits, report: Reporter) -> None:
    labelled = sum(bool(sample.pixels) for sample in splits.train)
    tiles, found = sum(part.tiles - part.views for part in parts), sum(part.tiles_found for part in parts)
    lack, mend = ("room in the cache", "cache_disk or cache_ram") if chosen.lack == "room" else ("time", "train_time")
    if chosen.lack and chosen.train_images < labelled:
        message = f"There was {lack} for {chosen.train_images} of the {labelled} training {splits.noun}."
    elif tiles < found:
        message = f"There was {lack} for {tiles} of the {found} tiles that the training {splits.noun} are cut into."
    else:
        message, mend = "", "scale"
    if message:
        report.warn("some-images", f"{message} Raise {mend} to learn from all of them.")

    unmet = class_pixels(splits.train).keys() - {class_id for part in parts for class_id in part.class_ids}
    if names := [each.name for each in splits.dataset.classes if each.id in unmet]:
        message = f"Classes that are in none of the resized tiles, so they can't be learnt: {some_names(names)}."
        report.warn("unmet-classes", f"{message} Raise {mend}.")
    if chosen.val_images < len(splits.val):
        message = f"There was time to score {chosen.val_images} of the {len(splits.val)} held-out {splits.noun}."
        report.warn("some-held-out", f"{message} `segtui evaluate` scores them all.")
