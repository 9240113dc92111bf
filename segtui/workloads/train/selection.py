"""Which images a run has the time and the room for, and the warnings when that is not all of them."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from segtui.data.dataset import Sample
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.networks import HeadNetwork
from segtui.training.ranks import Ranks
from segtui.training.semantic.encoding import LATEST_SHARE, encode_held_out, encode_training
from segtui.training.semantic.plan import Plan, rare_classes_first
from segtui.training.semantic.scoring import CachedEncoder
from segtui.training.semantic.tiles import TileStore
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
    encode_s: float = 0.0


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
) -> tuple[Selection, list[Sample], frozenset[str]]:
    """Also gives the held-out images to score, and the digests of those that all ranks train on."""
    report, began, network = job.report, time.monotonic(), model.network
    seconds = math.inf if options.epochs or earlier else options.train_time
    shared = len(splits.train) >= _LEAST_IMAGES_A_RANK * ranks.count
    train = rare_classes_first(splits.train, options.seed)
    train = train[ranks.rank :: ranks.count] if shared else train
    val = rare_classes_first(splits.val, options.seed)[: earlier.val_images if earlier else None]
    cached = None
    if isinstance(network, HeadNetwork):
        network.cached_encoder = cached = CachedEncoder(network.encode, cache)

    report.info(filling_cache=True)  # RAM grows steadily now, and that is no leak
    report.phase("encode", len(train) + len(val) * ranks.leads, "images")
    held_out = encode_held_out(model, val if ranks.leads else [], cached, seconds, report)
    had_room = encode_training(
        store,
        train,
        report,
        tiles_per_image=None if options.epochs else _tiles_per_image(plan, len(splits.train)),
        deadline=began + LATEST_SHARE * seconds,
        most_tiles=earlier.tiles[ranks.rank] if earlier else None,
    )
    cache.trim()
    report.info(filling_cache=False)

    own = {(tile.sample.name, tile.sample.digest) for tile in store.tiles}
    pixels = sum(sum(tile.pixels.values()) for tile in store.tiles)
    tiles, images, all_pixels, held_outs = zip(*ranks.gather((len(store.tiles), own, pixels, held_out)), strict=True)
    used = set().union(*images)
    chosen = earlier or Selection(
        list(tiles), len(used), held_outs[0].images, sum(all_pixels) if shared else pixels, held_outs[0].scoring_s
    )
    _warn(chosen, splits, all(ranks.gather(had_room)), job)
    taken = {sample.name for sample in val[: chosen.val_images]}
    return chosen, [each for each in splits.val if each.name in taken], frozenset(digest for _, digest in used)


def _tiles_per_image(plan: Plan, images: int) -> int:
    """So that the first of several huge images does not use up the time of all."""
    return max(math.ceil(4 * plan.pixels_in_time / plan.tile**2 / images), 4)


def _warn(chosen: Selection, splits: Splits, had_room: bool, job: Job) -> None:
    labelled = sum(any(sample.pixels.values()) for sample in splits.train)
    if not had_room or chosen.train_images < labelled:
        lack, advice = ("time", "train_time") if had_room else ("room in the cache", "cache_disk or cache_ram")
        message = f"There was {lack} for {chosen.train_images} of the {labelled} training images."
        job.report.warn("some-images", f"{message} Raise {advice} to learn from all of them.")
    if chosen.val_images < len(splits.val):
        message = f"There was time to score {chosen.val_images} of the {len(splits.val)} held-out images."
        job.report.warn("some-held-out", f"{message} `segtui evaluate` scores them all.")
