"""Fills the cache before training: with every image, or against a clock with as many as there is time for."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from segtui.data.dataset import Slice
from segtui.errors import InputError
from segtui.models.semantic.model import SemanticModel
from segtui.training.semantic.scoring import CachedEncoder, score
from segtui.training.semantic.tiles import TileStore
from segtui.worker.reporter import Reporter

SCORING_SHARE = 0.25  # of the time, at most, for encoding the held-out images and scoring them four times
LEAST_SCORING_S = 30.0  # or all of a shorter run's time: it overruns, rather than score a handful of images
LATEST_SHARE = 0.55  # of the time: encoding ends here, however many images are left
LEAST_SHARE = 0.3  # of the time is for encoding training images, however long the held-out ones took

Lack = Literal["time", "room"]


@dataclass(frozen=True)
class HeldOut:
    images: int  # how many there is time to score
    scoring_s: float  # what scoring them once more will take


def encode_held_out(
    model: SemanticModel, samples: Sequence[Slice], cached: CachedEncoder | None, seconds: float, report: Reporter
) -> HeldOut:
    """Scores the untrained model, which caches the features and times the rest."""
    began, count, scoring_s = time.monotonic(), 0, 0.0
    for sample in samples:
        score(model, [sample])
        report.step()
        saved_s = cached.saved_s if cached else 0.0
        count, scoring_s = count + 1, time.monotonic() - began - saved_s
        if saved_s + 4 * scoring_s > max(SCORING_SHARE * seconds, min(LEAST_SCORING_S, seconds)):
            break
    return HeldOut(count, scoring_s)


def encoding_deadline(began: float, seconds: float) -> float:
    """Asked once the held-out images are done."""
    return max(began + LATEST_SHARE * seconds, time.monotonic() + LEAST_SHARE * seconds)


def encode_training(
    store: TileStore,
    samples: Sequence[Slice],
    report: Reporter,
    *,
    tiles_per_image: int | None,
    deadline: float = math.inf,
    most_tiles: int | None = None,
) -> Lack | None:
    """Adds tiles to the store in order. Returns what ran out before the last image, if anything did."""

    def out_of_time() -> bool:
        return len(store.tiles) == most_tiles or (bool(store.tiles) and time.monotonic() > deadline)

    for sample in samples:
        if out_of_time():  # asked here too, as cutting a huge image takes seconds
            return "time"
        for tile in store.cut(sample, tiles_per_image):
            if out_of_time():
                return "time"
            if store.add(tile):
                continue
            if not store.tiles:
                raise InputError("The cache has no room for even one image.", "Raise cache_ram or cache_disk.")
            return "room"
        report.step()
    if not store.tiles:
        raise InputError("No labelled pixel is left in the training images once they are resized.", "Raise scale.")
    return None
