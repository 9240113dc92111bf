"""Scores a model on held-out images at their full size, with the code that `predict` and `evaluate` run."""

from __future__ import annotations

import hashlib
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from segtui.data.dataset import Case, Sample
from segtui.data.prediction import USUAL_CONF, Prediction
from segtui.data.read_ahead import grouped
from segtui.inference.batches import pixels_together, predict_together
from segtui.inference.tiling import Tiles
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.semantic.model import SemanticModel
from segtui.models.semantic.objective import Place, Truth
from segtui.models.semantic.objects.objective import ObjectObjective
from segtui.models.transfer import to_device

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
    for sample, truth, predicted, loss in _predicted(model, samples):
        counts = objective.count(truth, predicted)
        cases[sample.case] = cases[sample.case] + counts if sample.case in cases else counts
        if sample.pixels:
            losses.append(loss)
        if each:
            each(Scored(sample, truth, predicted.above(USUAL_CONF), objective.scores([counts])[objective.leading[0]]))
    scores = objective.scores(list(cases.values()), [case.group for case in cases])
    return scores, statistics.fmean(torch.stack(losses).tolist()) if losses else None


def rehearse(model: SemanticModel, samples: Sequence[Sample]) -> None:
    """Scores an untrained model, to time that. Its noise is not taken for objects, as so many would take far longer."""
    if isinstance(model.objective, ObjectObjective):
        model = replace(model, objective=replace(model.objective, countable=()))
    score(model, samples)


def together(model: SemanticModel, samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    """Those that are predicted at once. A large one is never held beside many others."""
    most = pixels_together(model)

    def held(sample: Sample) -> float:
        return model.preprocessing.held_pixels(sample.shape, sample.spacing)

    for is_large, alike in itertools.groupby(samples, key=lambda one: held(one) >= most):
        yield from grouped(alike, held, 0 if is_large else most)


def _predicted(model: SemanticModel, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Truth, Prediction, Tensor]]:
    objective = model.objective

    def add_loss(truth: Truth, tiles: Tiles, sums: list[Tensor], place: Place, outputs: Tensor) -> None:
        numbers = None if truth.numbers is None else truth.numbers[place]
        targets = to_device(objective.targets(truth.labels[place], numbers, tiles.scales), outputs.device)
        sums.append(objective.loss_sums(outputs[None], targets[None]))

    for group in together(model, samples):
        each: list[Any] = [(Truth.of(sample, objective), Tiles.of(model, sample), []) for sample in group]
        found = predict_together([one[1] for one in each], False, [partial(add_loss, *one) for one in each])
        for sample, (truth, _, sums), predicted in zip(group, each, found, strict=True):
            labels = predicted.labels.astype(np.int16, copy=False)
            yield sample, truth, replace(predicted, labels=labels), objective.loss(torch.stack(sums).sum(0))


class CachedEncoder:
    """Encodes each held-out tile once. Tiles are known by their pixels, so `predict` need not know of the cache."""

    def __init__(self, encode: Callable[[Tensor], Tensor], cache: EmbeddingCache) -> None:
        self._encode, self._cache = encode, cache
        self._room = HELD_OUT_ROOM * cache.capacity_bytes()
        self.saved_s = 0.0  # spent on tiles that are now cached, and so not to be spent again

    def __call__(self, pixels: Tensor) -> Tensor:
        """For a batch on the host."""
        keys = [hashlib.sha256(repr(one.shape).encode() + one.numpy().tobytes()).hexdigest()[:32] for one in pixels]
        found = [self._cached(key) for key in keys]
        if all(one is not None for one in found):
            return torch.cat(cast("list[Tensor]", found))
        began, kept = time.monotonic(), 0
        features = self._encode(pixels)
        for key, cached, own in zip(keys, found, features.split(1), strict=True):
            if cached is None and self._room > 0 and self._cache.put(key, [own]):
                self._room, kept = self._room - own.nbytes, kept + 1
        if kept and features.is_cuda:  # or the encoder's time would pass for that of scoring
            torch.cuda.synchronize(features.device)
        self.saved_s += (time.monotonic() - began) * kept / len(keys)
        return features

    def _cached(self, key: str) -> Tensor | None:
        is_adopted = key not in self._cache and self._room > 0 and self._cache.adopt(key)
        if (cached := self._cache.get(key)) and is_adopted:
            self._room -= cached[0].nbytes
        return cached[0] if cached else None
