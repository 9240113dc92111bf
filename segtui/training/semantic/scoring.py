"""Scores a model on held-out images at their full size, with the code that `predict` and `evaluate` run."""

from __future__ import annotations

import hashlib
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segtui.data.dataset import Slice
from segtui.inference.tiling import predict
from segtui.metrics.confusion import Confusion
from segtui.models.embedding_cache import EmbeddingCache
from segtui.models.semantic.model import SemanticModel
from segtui.training.semantic.loss import loss_of, loss_sums
from segtui.training.semantic.tiles import class_places

HELD_OUT_ROOM = 0.5  # of the cache, at most: the rest is for the training images


@dataclass(frozen=True)
class Scored:
    sample: Slice
    truth: np.ndarray
    predicted: np.ndarray
    miou: float | None


@dataclass(frozen=True)
class Scores:
    confusion: Confusion
    loss: float | None  # the mean over the images that have a labelled pixel


def score(model: SemanticModel, samples: Sequence[Slice], each: Callable[[Scored], None] | None = None) -> Scores:
    model.network.eval()
    confusion, losses = Confusion(model.classes), []
    for sample in samples:
        truth = sample.read_labels()
        predicted, loss = _predict(model, sample, truth)
        miou = confusion.add(truth, predicted).miou
        if miou is not None:
            losses.append(loss)
        if each:
            each(Scored(sample, truth, predicted, miou))
    return Scores(confusion, statistics.fmean(losses) if losses else None)


def _predict(model: SemanticModel, sample: Slice, truth: np.ndarray) -> tuple[np.ndarray, float]:
    sums = []

    def add_loss(place: tuple[slice, slice], logits: Tensor) -> None:
        targets = torch.from_numpy(class_places(model, truth[place])).to(logits.device)
        sums.append(loss_sums(logits[None], targets[None]))

    labels = predict(model, sample.read_raw, sample.shape, confidence=False, on_logits=add_loss).labels
    return labels.astype(np.int16, copy=False), float(loss_of(torch.stack(sums).sum(0)))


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
