"""Ridge regression that takes in one image's labels at a time. Beside a trained model, it learns only its mistakes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segtui.data.classes import IGNORE
from segtui.models.live.features import Features

PENALTY = 300
MOST_LESSONS = 48  # images. The oldest is forgotten.
_MOST_SAMPLES, _MOST_IN_ALL = 250, 2000  # of the labels of one class and kind in an image, and of all together
_USUAL_SHARE, _USUAL_WEIGHT = 1 / 170, 7  # a stroke's share of its image, and its weight in cells
_SIZE_POWER, _RARITY_POWER = 0.25, 0.15  # how much more a larger label counts, and a class with fewer of them
_ANCHORS, _ANCHOR_WEIGHT, _MARGIN = 400, 40, 0.6
_FINEST = 2_000_000  # pixels at which classes are chosen. A larger image repeats them.


@dataclass(frozen=True)
class _Lesson:
    rows: Tensor  # [n, features], each times the root of its weight
    targets: dict[int, Tensor]  # by class id, [n], times the same
    weights: Counter[int]


class Ridge:
    def __init__(self) -> None:
        self._lessons: dict[Hashable, _Lesson] = {}
        self._gram: Tensor | None = None
        self._solved: tuple[list[int], Tensor] | None = None

    def teach(
        self, key: Hashable, features: Features, labels: np.ndarray, kinds: np.ndarray, prior: np.ndarray | None
    ) -> None:
        """Replaces what was learnt under this key. `prior` has a trained model's classes.

        Each of the `kinds` of label is sampled by itself, so that a stroke is heard beside a whole mask.
        """
        self._forget(key)
        if (labels != IGNORE).any():
            lesson = self._lessons[key] = _lesson(features, labels, kinds, prior)
            self._add(lesson, 1)
        if len(self._lessons) > MOST_LESSONS:
            self._forget(next(iter(self._lessons)))

    def predict(self, features: Features, shape: tuple[int, int], prior: np.ndarray | None) -> np.ndarray | None:
        """int16 class ids. Without a prior, None until two classes have been taught."""
        taught = sum((lesson.weights for lesson in self._lessons.values()), Counter[int]())
        if len(taught) < (2 if prior is None else 1):
            return prior
        ids, weights = self._solved = self._solved or self._solve()
        if prior is None:
            rarity = [(taught.total() / len(taught) / taught.get(one, math.inf)) ** _RARITY_POWER for one in ids]
            weights = weights * weights.new_tensor(rarity)
        step = math.ceil(math.sqrt(math.prod(shape) / _FINEST))
        size = [-(-side // step) for side in shape]
        scores = functional.interpolate(features.scores(weights), size, mode="bilinear", antialias=True)[0]
        if prior is None:
            return _enlarged(np.array(ids, np.int16)[scores.max(0)[1].cpu().numpy()], step, shape)
        is_own = torch.tensor(prior[::step, ::step] == np.array(ids)[:, None, None], device=scores.device)
        best, winners = scores.max(0)
        is_changed = (best > (scores * is_own).sum(0) + _MARGIN).cpu().numpy()
        changes = np.where(is_changed, np.array(ids, np.int16)[winners.cpu().numpy()], IGNORE)
        changes = _enlarged(changes, step, shape)
        return np.where(changes == IGNORE, prior, changes).astype(np.int16)

    def _forget(self, key: Hashable) -> None:
        if lesson := self._lessons.pop(key, None):
            self._add(lesson, -1)

    def _add(self, lesson: _Lesson, sign: int) -> None:
        """Summed in double precision, so that taking a lesson away leaves nothing of it."""
        gram = sign * (lesson.rows.T @ lesson.rows).cpu().double()
        self._gram, self._solved = gram if self._gram is None else self._gram.add_(gram), None

    def _solve(self) -> tuple[list[int], Tensor]:
        assert self._gram is not None
        lessons = self._lessons.values()
        ids = sorted({class_id for lesson in lessons for class_id in lesson.targets})
        moments = next(iter(lessons)).rows.new_zeros(len(self._gram), len(ids))
        for lesson in lessons:
            own = [ids.index(class_id) for class_id in lesson.targets]
            moments[:, own] += lesson.rows.T @ torch.stack(list(lesson.targets.values()), 1)
        factor = torch.linalg.cholesky(self._gram + PENALTY * torch.eye(len(self._gram)))
        return ids, torch.cholesky_solve(moments.cpu().double(), factor).to(moments)


def _lesson(features: Features, labels: np.ndarray, kinds: np.ndarray, prior: np.ndarray | None) -> _Lesson:
    rng, labelled = np.random.default_rng(0), np.flatnonzero(labels != IGNORE)
    strata = labels.flat[labelled].astype(np.int32) << 8 | kinds.flat[labelled]
    present, places, weights, totals = np.flatnonzero(np.bincount(strata)), [], [], Counter[int]()
    for stratum in present.tolist():
        own = labelled[strata == stratum]
        count = min(len(own), math.ceil(3 * len(own) ** 0.5), _MOST_SAMPLES, -(-_MOST_IN_ALL // len(present)))
        weight = _USUAL_WEIGHT * (len(own) / labels.size / _USUAL_SHARE) ** _SIZE_POWER
        places.append(rng.choice(own, count, replace=False))
        weights.append(np.full(count, weight / count))
        totals[stratum >> 8] += weight
    if prior is not None:  # where nobody has corrected the model, it is taken to be right
        anchors = rng.integers(labels.size, size=_ANCHORS)
        places.append(anchors[labels.flat[anchors] == IGNORE])
        weights.append(np.full(len(places[-1]), _ANCHOR_WEIGHT / _ANCHORS))
    chosen, roots = np.concatenate(places), np.concatenate(weights) ** 0.5
    true = labels.flat[chosen]
    said = np.full_like(true, IGNORE) if prior is None else np.where(true == IGNORE, IGNORE, prior.flat[chosen])
    rows = features.at((np.stack(np.unravel_index(chosen, labels.shape), 1) + 0.5) / labels.shape)
    targets = {
        class_id: rows.new_tensor(roots * ((true == class_id) * 1.0 - (said == class_id)))
        for class_id in {*true.tolist(), *said.tolist()} - {IGNORE}
    }
    return _Lesson(rows * rows.new_tensor(roots)[:, None], targets, totals)


def _enlarged(labels: np.ndarray, step: int, shape: tuple[int, int]) -> np.ndarray:
    return labels.repeat(step, 0).repeat(step, 1)[: shape[0], : shape[1]]
