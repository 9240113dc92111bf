"""Follows a job's steps, epochs and best scores, value by value.

Events merge half a second of values, so only the process that sees each one can tell at which step a score was best.
`segtui.log` loads this module, so it must run on Python 3.8.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from segtui.record.events import steady_time
from segtui.record.events.metric_room import has_room
from segtui.record.events.names import NAMES_CACHED, higher_is_better, is_held_out, is_training_loss, score_rank

MOST_SCORES = 64


@lru_cache(maxsize=NAMES_CACHED)
def _kind(name: str) -> tuple[bool, bool, bool]:
    """Whether it is a training loss, a score, and of held-out data. One look-up keeps `segtui.log` cheap."""
    return is_training_loss(name), score_rank(name) is not None, is_held_out(name)


class StepCounter:
    """Steps since training began, from a count that may start again in every epoch."""

    def __init__(self) -> None:
        self.step: float | None = None
        self.lost = False  # an epoch of unknown length has ended, so no later step is known
        self.trained = False  # the loop that is being counted has had a loss
        self._before = 0.0  # the steps of earlier epochs
        self._first = self._last = 0.0
        self._total: float | None = None
        self._gaps = False

    def count(self, done: float, total: float | None, new_epoch: bool) -> None:
        # A small step back is another rank that lags, and not a new epoch.
        again = (done < self._last and done <= self._last / 2) or (new_epoch and 0 < done <= self._last)
        if self.step is None or again:
            if self.trained and self.step is not None:
                self.lost = self.lost or (self._total is None and self._gaps)
                self._before += self._total or self._last + (self._first == 0)
            self._first, self._last, self._gaps, self.trained = done, done, done > 1, False
        elif done > self._last:
            self._last, self._gaps = done, self._gaps or done > self._last + 1
        self._total, self.step = total, self._before + self._last


class _Score:
    """A score may be reported after each batch of a validation. Only the last value of each validation counts."""

    def __init__(self, higher: bool) -> None:
        self._sign = 1 if higher else -1
        self._earlier: dict[str, Any] | None = None  # the best of the validations before the latest
        self.best: dict[str, Any] | None = None
        self._moment: int | None = None

    def add(self, value: float, step: float | None, epoch: float | None, moment: int | None, t: float | None) -> None:
        if moment is None or moment != self._moment:
            self._earlier = self.best
        self._moment, earlier = moment, self._earlier
        better = math.isfinite(value) and (earlier is None or self._sign * value > self._sign * earlier["value"])
        self.best = {"value": value, "t": t or steady_time.now(), "step": step, "epoch": epoch} if better else earlier


class TrainingLog:
    def __init__(self) -> None:
        self._counter = StepCounter()
        self._step: float | None = None
        self._step_is_given = False
        self._epoch: float | None = None
        self._counted_epoch: float | None = None
        self._epoch_leads = False  # each epoch is named as it begins, and not only once it is over
        self._epoch_is_new = False
        self._moment = 0  # changes whenever training goes on
        self._has_loss = False
        self._scores: dict[str, _Score] = {}
        self._news: dict[str, Any] = {}
        self.held_out_at = 0.0  # the time of the latest value of held-out data

    def set_step(self, step: float) -> None:
        """For a job that knows its steps since training began. What is counted is then ignored."""
        self._moment += step != self._step
        self._step, self._step_is_given = step, True

    def count(self, done: float, total: float | None = None) -> None:
        """The training loop's own counter."""
        before = self._counter.step
        new_epoch = self._epoch_leads and self._epoch != self._counted_epoch and self._counted_epoch is not None
        self._counter.count(done, total, new_epoch)
        self._counted_epoch = self._epoch
        self._moment += self._counter.step != before
        if not self._step_is_given:
            self._step = None if self._counter.lost else self._counter.step

    def count_if_later(self, done: float) -> None:
        """A number beside a validation score is the training step if it is a later one, else a batch of validation."""
        if self._counter.step is None or done > self._counter.step:
            self.count(done)

    def set_epoch(self, epoch: float) -> None:
        if self._epoch is None:
            self._epoch_leads = not self._has_loss
        self._moment += epoch != self._epoch
        self._epoch, self._epoch_is_new = epoch, True

    def go_on(self) -> None:
        """The next score is of another validation than the last, though no step or loss has come between."""
        self._moment += 1

    def add(self, name: str, value: float, t: float | None = None) -> None:
        """Call after the step and the epoch that came with the value. `t` is its time, if that is not now."""
        loss, scored, held_out = _kind(name)
        if held_out:
            self.held_out_at = t or steady_time.now()
        if loss:
            self._has_loss = self._counter.trained = True
            self._moment += 1
        elif scored and (name in self._scores or has_room(name, len(self._scores), MOST_SCORES)):
            score = self._scores.get(name) or self._scores.setdefault(name, _Score(higher_is_better(name)))
            score.add(value, self._step, self._epoch, self._moment if self._has_loss else None, t)
            self._news.setdefault("best", {})[name] = score.best
        if self._step is not None or self._counter.lost:
            self._news["step"] = self._step
        if self._epoch is not None and (self._epoch_leads or self._epoch_is_new or held_out):
            self._news["epoch"], self._epoch_is_new = self._epoch, False

    def news(self) -> dict[str, Any]:
        """Fields for the event that holds the values added since the last call."""
        news, self._news = self._news, {}
        return news
