"""Fills the cache before training: with every image, or against a clock with as many as there is time for."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from segtui.data.dataset import Sample
from segtui.errors import InputError
from segtui.models.semantic.model import SemanticModel
from segtui.training.semantic.scoring import CachedEncoder, score
from segtui.training.semantic.tiles import TileStore
from segtui.worker.reporter import Reporter

SCORING_SHARE = 0.25  # of the time, at most, for encoding the held-out images and scoring them four times
LEAST_SCORING_S = 30.0  # a short run overruns a little, rather than score a handful of images
LATEST_SHARE = 0.55  # of the time: encoding ends here, however many images are left


@dataclass(frozen=True)
class HeldOut:
    images: int  # how many there is time to score
    scoring_s: float  # what scoring them once more will take


def encode_held_out(
    model: SemanticModel, samples: Sequence[Sample], cached: CachedEncoder | None, seconds: float, report: Reporter
) -> HeldOut:
    """Scores the untrained model, which caches the features and times the rest."""
    began, count, scoring_s = time.monotonic(), 0, 0.0
    for sample in samples:
        score(model, [sample])
        report.step()
        saved_s = cached.saved_s if cached else 0.0
        count, scoring_s = count + 1, time.monotonic() - began - saved_s
        if saved_s + 4 * scoring_s > max(SCORING_SHARE * seconds, LEAST_SCORING_S):
            break
    return HeldOut(count, scoring_s)


def encode_training(
    store: TileStore,
    samples: Sequence[Sample],
    report: Reporter,
    *,
    tiles_per_image: int | None,
    deadline: float = math.inf,
    most_tiles: int | None = None,
) -> bool:
    """Adds tiles to the store in order. Returns whether the cache had room for all that there was time for."""
    for sample in samples:
        for tile in store.cut(sample, tiles_per_image):
            if len(store.tiles) == most_tiles or (store.tiles and time.monotonic() > deadline):
                return True
            if store.add(tile):
                continue
            if not store.tiles:
                raise InputError("The cache has no room for even one image.", "Raise cache_ram or cache_disk.")
            return False
        report.step()
    return True
