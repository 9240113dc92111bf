"""Which images a run has the time and the room for, and the warnings when that is not all of them."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from segtui.data.dataset import Slice, class_pixels
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork
from segtui.training.ranks import Ranks
from segtui.training.semantic.encoding import HeldOut, Lack, encode_held_out, encode_training, encoding_deadline
from segtui.training.semantic.order import fair_order, rare_classes_first
from segtui.training.semantic.plan import Plan
from segtui.training.semantic.scoring import CachedEncoder
from segtui.training.semantic.tiles import TileStore
from segtui.units import some_names
from segtui.worker.job import Job
from segtui.workloads.train.options import TrainOptions
from segtui.workloads.train.splits import Splits

_LEAST_IMAGES_A_RANK = 4  # with fewer, every rank takes all the images


@dataclass(frozen=True)
class Selection:
    """Images are taken in a seeded order, so counts are enough for a resume to take the same ones."""

    tiles: list[int]  # of each rank
    train_images: int
    val_images: int
    pixels: int  # labelled, after scaling
    scoring_s: float
    lack: Lack | None  # why there are not more training images
    encode_s: float = 0.0


@dataclass(frozen=True)
class _Part:
    """What one rank has encoded."""

    tiles: int
    tiles_found: int
    images: dict[str, str]  # the digest of each, by name
    class_ids: set[int]
    pixels: int
    lack: Lack | None


def select_and_encode(
    model: SemanticModel,
    store: TileStore,
    cache: EmbeddingCache,
    splits: Splits,
    plan: Plan,
    options: TrainOptions,
    job: Job,
    ranks: Ranks,
    earlier: Selection | None,
) -> tuple[Selection, list[Slice], frozenset[str]]:
    """Also gives the held-out images to score, and the digests of those that all ranks train on."""
    report, began, network = job.report, time.monotonic(), model.network
    seconds = math.inf if options.epochs or earlier else options.train_time
    train = [each for each in rare_classes_first(splits.train, options.seed) if each.pixels]
    shared = len(train) >= _LEAST_IMAGES_A_RANK * ranks.count
    train = train[ranks.rank :: ranks.count] if shared else train
    val = fair_order(splits.val, options.seed)[: earlier.val_images if earlier else None]
    cached = None
    if isinstance(network, HeadNetwork):
        network.cached_encoder = cached = CachedEncoder(network.encode, cache)

    report.info(filling_cache=True)  # RAM grows steadily now, and that is no leak
    report.phase("encode", len(train) + len(val) * ranks.leads, "images")
    held_out = encode_held_out(model, val if ranks.leads else [], cached, seconds, report)
    lack = encode_training(
        store,
        train,
        report,
        tiles_per_image=None if options.epochs else _tiles_per_image(plan, len(splits.train)),
        deadline=encoding_deadline(began, seconds),
        most_tiles=earlier.tiles[ranks.rank] if earlier else None,
    )
    cache.trim()
    report.info(filling_cache=False)

    parts, held_out = ranks.gather(_part(model, store, lack), _Part), ranks.gather(held_out, HeldOut)[0]
    used = {name: digest for part in parts for name, digest in part.images.items()}
    chosen = Selection(
        tiles=[part.tiles for part in parts],
        train_images=len(used),
        val_images=held_out.images,
        pixels=sum(part.pixels for part in parts) if shared else parts[0].pixels,
        scoring_s=held_out.scoring_s,
        lack=max((part.lack for part in parts if part.lack), key=lambda each: each == "room", default=None),
    )
    if earlier and earlier.tiles == chosen.tiles:
        chosen = earlier
    _warn(chosen, parts if shared else parts[:1], splits, job)
    taken = {sample.name for sample in val[: chosen.val_images]}
    return earlier or chosen, [each for each in splits.val if each.name in taken], frozenset(used.values())


def _part(model: SemanticModel, store: TileStore, lack: Lack | None) -> _Part:
    return _Part(
        tiles=len(store.tiles),
        tiles_found=store.found,
        images={tile.sample.name: tile.sample.digest for tile in store.tiles},
        class_ids={model.classes[place].id for tile in store.tiles for place in tile.pixels},
        pixels=sum(sum(tile.pixels.values()) for tile in store.tiles),
        lack=lack,
    )


def _tiles_per_image(plan: Plan, images: int) -> int:
    """So that the first of several huge images does not use up the time of all."""
    return max(math.ceil(4 * plan.pixels_in_time / plan.tile**2 / images), 4)


def _warn(chosen: Selection, parts: list[_Part], splits: Splits, job: Job) -> None:
    labelled = sum(bool(sample.pixels) for sample in splits.train)
    tiles, found = sum(part.tiles for part in parts), sum(part.tiles_found for part in parts)
    lack, mend = ("room in the cache", "cache_disk or cache_ram") if chosen.lack == "room" else ("time", "train_time")
    if chosen.lack and chosen.train_images < labelled:
        message = f"There was {lack} for {chosen.train_images} of the {labelled} training images."
    elif tiles < found:
        message = f"There was {lack} for {tiles} of the {found} tiles that the training images are cut into."
    else:
        message, mend = "", "scale"
    if message:
        job.report.warn("some-images", f"{message} Raise {mend} to learn from all of them.")

    unmet = class_pixels(splits.train).keys() - {class_id for part in parts for class_id in part.class_ids}
    if names := [each.name for each in splits.dataset.classes if each.id in unmet]:
        message = f"Classes that are in none of the resized tiles, so they can't be learnt: {some_names(names)}."
        job.report.warn("unmet-classes", f"{message} Raise {mend}.")
    if chosen.val_images < len(splits.val):
        message = f"There was time to score {chosen.val_images} of the {len(splits.val)} held-out images."
        job.report.warn("some-held-out", f"{message} `segtui evaluate` scores them all.")
