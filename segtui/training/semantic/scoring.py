"""Scores a model on held-out images at their full size, with the code that `predict` and `evaluate` run."""

from __future__ import annotations

import hashlib
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segtui.data.dataset import Case, Sample
from segtui.data.prediction import USUAL_CONF, Prediction
from segtui.inference.tiling import Tiles
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Place, Truth
from segtui.models.semantic.objects.objective import ObjectObjective

HELD_OUT_ROOM = 0.5  # of the cache, at most: the rest is for the training images


@dataclass(frozen=True)
class Scored:
    sample: Sample
    truth: Truth
    predicted: Prediction
    score: float | None  # the objective's main one


def score(
    model: SemanticModel, samples: Sequence[Sample], each: Callable[[Scored], None] | None = None
) -> tuple[dict[str, Any], float | None]:
    """The objective's scores, and the mean loss of the images that have a labelled pixel."""
    model.network.eval()
    objective, losses = model.objective, []
    cases: dict[Case, Any] = {}
    for sample in samples:
        truth = Truth.of(sample, objective)
        predicted, loss = _predict(model, sample, truth)
        counts = objective.count(truth, predicted)
        cases[sample.case] = cases[sample.case] + counts if sample.case in cases else counts
        if sample.pixels:
            losses.append(loss)
        if each:
            each(Scored(sample, truth, predicted.above(USUAL_CONF), objective.scores([counts])[objective.leading[0]]))
    scores = objective.scores(list(cases.values()), [case.group for case in cases])
    return scores, statistics.fmean(losses) if losses else None


def rehearse(model: SemanticModel, sample: Sample) -> None:
    """Scores an untrained model, to time that. Its noise is not taken for objects, as so many would take far longer."""
    if isinstance(model.objective, ObjectObjective):
        model = replace(model, objective=replace(model.objective, countable=()))
    score(model, [sample])


def _predict(model: SemanticModel, sample: Sample, truth: Truth) -> tuple[Prediction, float]:
    objective, tiles, sums = model.objective, Tiles.of(model, sample), []

    def add_loss(place: Place, outputs: Tensor) -> None:
        numbers = None if truth.numbers is None else truth.numbers[place]
        targets = torch.from_numpy(objective.targets(truth.labels[place], numbers, tiles.scales)).to(outputs.device)
        sums.append(objective.loss_sums(outputs[None], targets[None]))

    found = tiles.predict(confidence=False, on_outputs=add_loss)
    found = replace(found, labels=found.labels.astype(np.int16, copy=False))
    return found, float(objective.loss(torch.stack(sums).sum(0)))


class CachedEncoder:
    """Encodes each held-out tile once. Tiles are known by their pixels, so `predict` need not know of the cache."""

    def __init__(self, encode: Callable[[Tensor], Tensor], cache: EmbeddingCache) -> None:
        self._encode, self._cache = encode, cache
        self._room = HELD_OUT_ROOM * cache.capacity_bytes()
        self.saved_s = 0.0  # spent on tiles that are now cached, and so not to be spent again

    def __call__(self, pixels: Tensor) -> Tensor:
        digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.contiguous().cpu().numpy().tobytes())
        key = digest.hexdigest()[:32]
        if cached := self._cache.get(key):
            return cached[0]
        if self._room > 0 and self._cache.adopt(key) and (cached := self._cache.get(key)):
            self._room -= cached[0].nbytes
            return cached[0]
        began = time.monotonic()
        features = self._encode(pixels)
        if self._room > 0 and self._cache.put(key, [features]):
            self._room -= features.nbytes
            self.saved_s += time.monotonic() - began
        return features
