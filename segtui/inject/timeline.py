"""Turns the moments at which a loop fetches, differentiates and steps into counts and a split of its time.

Each stretch of time is booked by the moment that ends it: what ends in a backward pass was the forward pass.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from segtui.inject.loaders import Pass

STEP_PARTS = ("data_s", "forward_s", "backward_s", "optimizer_s", "rest_s")
OUTSIDE_PARTS = ("validation_data_s", "validation_s", "between_s")
# `first_wait_s` is the part of `data_s` that passes before an epoch's first batch.
# `queued_s` passes in taking things from a queue. It is also booked to the part of the step that it falls in.
# `batches` are those of the first loader to feed each step. `unmatched` are those of others that differ in length.
OF_STEPS = ("steps", "backwards", "batches", "unmatched", "samples", "first_wait_s", "queued_s", *STEP_PARTS)
OF_CALLS = ("calls", "call_samples", "call_s", "between_calls_s")  # of a model, in a script with no loader or optimiser
TOTALS = (*OF_STEPS, "validation_batches", "validation_samples", *OUTSIDE_PARTS, *OF_CALLS)
PREDICTING = ("calls", "validation_batches")
UNITS = (None, *PREDICTING, "backwards", "steps")  # what counts as a step, the best last
MOST_HELD = 16


class Timeline:
    def __init__(self, now: float, on_count: Callable[[str], None]) -> None:
        self.totals: dict[str, float] = dict.fromkeys(TOTALS, 0)
        self.unit: str | None = None
        self.baseline = dict(self.totals)  # at the end of the first step, which pays for start-up and compilation
        self.loader: dict[str, Any] | None = None  # the settings of the loader that feeds the steps
        self._on_count = on_count
        self.last = now  # the latest moment
        self._asked_at = now
        self._at_step = dict(self.totals)
        self._held: list[Pass] = []
        self._latest: Pass | None = None  # it gave the latest batch, which no backward pass has followed yet
        self._leading: Pass | None = None  # the first to feed this step
        self._trained: Pass | None = None  # the last to feed any
        self._between = self._fed = self._stepping = False
        self._stepped: set[int] = set()

    def _lap(self, now: float) -> float:
        seconds, self.last = now - self.last, now
        return seconds

    def waited(self, now: float, source: Pass) -> None:
        """The time since the last moment was a wait for this loader, and is held with its batches."""
        seconds = self._lap(now)
        source.wait_s += seconds
        if not source.trained and not source.batches:
            source.first_wait_s += seconds
        if source not in self._held:
            self._held.append(source)
            if len(self._held) > MOST_HELD:
                self._book(self._held.pop(0), training=False)

    def pause(self, now: float, _: object = None) -> None:
        """The loop asks its loader for a batch: book the time since the last moment."""
        if self._between:
            self.totals["between_s"] += self._lap(now)
        elif self._latest:
            self._latest.work_s += self._lap(now)
        else:
            self.totals["rest_s"] += self._lap(now)

    def fetched(self, now: float, batch: tuple[Pass, int]) -> None:
        source, samples = batch
        self.waited(now, source)
        source.batches += 1
        source.samples += samples
        self._latest, self._between = source, False
        if self.unit is None:
            self._raise_unit("validation_batches")

    def exhausted(self, now: float, source: Pass) -> None:
        self.waited(now, source)
        source.ended = self._between = True
        source.settings["batches"] = source.settings["batches"] or source.delivered

    def queue_asked(self, now: float, _: object = None) -> None:
        self._asked_at = now

    def queue_answered(self, now: float, _: object = None) -> None:
        if not self._between and (self._latest is None or self._latest.trained):
            self.totals["queued_s"] += now - self._asked_at

    def _settle(self) -> None:
        """A backward pass or step has begun, so held batches count as training unless they look like validation."""
        for source in self._held:
            latest, single = source is self._latest, source.batches == 1 and not source.ended
            self._book(source, source.trained or (latest and single) or (source.with_grad and (latest or single)))
        self._held, self._latest, self._between = [], None, False

    def _book(self, source: Pass, training: bool) -> None:
        totals = self.totals
        if training:
            source.trained = True
            if source.batches:
                self._fed, self._trained, leading = True, source, self._leading
                if leading is None or leading is source or leading.ended:
                    self._leading, self.loader = source, source.settings
                    totals["batches"] += source.batches
                elif source.settings["batches"] != leading.settings["batches"]:
                    totals["unmatched"] += source.batches
            totals["samples"] += source.samples
            totals["data_s"] += source.wait_s
            totals["first_wait_s"] += source.first_wait_s
            totals["rest_s"] += source.work_s
        else:
            _add_validation(totals, source)
        source.batches = source.samples = 0
        source.wait_s = source.first_wait_s = source.work_s = 0.0

    def backward_began(self, now: float, _: object = None) -> None:
        self._settle()
        self.totals["forward_s"] += self._lap(now)

    def backward_ended(self, now: float, _: object = None) -> None:
        self.totals["backward_s"] += self._lap(now)
        if self.unit == "steps":
            self.totals["backwards"] += 1
        else:
            self._leading = None
            self._count("backwards")

    def step_began(self, now: float, _: object = None) -> None:
        if self._held:  # Lightning runs the forward and backward passes inside the optimiser's step
            self._settle()
            self.totals["forward_s"] += self._lap(now)
        else:
            self.totals["rest_s"] += self._lap(now)
        self._stepping = True

    def step_ended(self, now: float, optimizer: int) -> None:
        """Optimisers that take turns on one batch, or that wrap one another, make one step between them."""
        self.totals["optimizer_s"] += self._lap(now)
        if self._stepping and (self._fed or optimizer in self._stepped or not self._stepped):
            if not self._fed and self._trained and self._trained.ended:
                self._count_replayed_batches()
            self._stepped, self._leading = {optimizer}, None
            self._count("steps")
        elif self._stepping:
            self._stepped.add(optimizer)
        self._fed = self._stepping = False

    def optimizer_replaced(self, now: float, _: object = None) -> None:
        self._stepped = set()

    def _count_replayed_batches(self) -> None:
        """A step after its loader has ended, as under `itertools.cycle`, takes as much as the timed steps before it."""
        totals, first = self.totals, self.baseline
        if self.unit == "steps" and (steps := totals["steps"] - first["steps"]):
            for name in ("batches", "samples"):
                totals[name] += (totals[name] - first[name]) / steps

    def step_passed(self, now: float, just_ended: bool) -> None:
        """A compiled step is noticed at the next moment. If that is a backward pass, the forward pass took the time."""
        self._stepping = True
        self.step_ended(now if just_ended else self.last, 0)

    def call_began(self, now: float, _: object = None) -> None:
        self.totals["between_calls_s"] += self._lap(now)

    def call_ended(self, now: float, calls_and_samples: tuple[int, int]) -> None:
        """One call, as to find a model's shapes, does not make a script one that predicts."""
        self.totals["call_s"] += self._lap(now)
        if calls_and_samples[0] > self.totals["calls"]:
            self.totals["calls"] = calls_and_samples[0]
            self.totals["call_samples"] += calls_and_samples[1]
            if self.totals["calls"] > 1:
                self._raise_unit("calls")
                self._on_count("calls")

    def skip(self, now: float, _: object = None) -> None:
        """The time since the last moment was ours."""
        self.last = now

    @property
    def in_forward(self) -> bool:
        latest = self._latest
        return latest is not None and latest.trained

    def finish(self, now: float) -> None:
        """What follows the last step is part of no step."""
        self._between = self._between or self._latest is None
        self.pause(now)

    def _count(self, unit: str) -> None:
        self.totals[unit] += 1
        self._at_step = self.totals.copy()
        if unit != self.unit:
            self._raise_unit(unit)
        self._on_count(unit)

    def _raise_unit(self, unit: str) -> None:
        if UNITS.index(unit) > UNITS.index(self.unit):
            self.baseline, self.unit = self.snapshot(), unit

    def snapshot(self) -> dict[str, float]:
        """The totals over whole steps. Batches not yet trained on count as validation. Any thread may call it."""
        at_step = self._at_step
        totals = {**self.totals, **{name: at_step[name] for name in OF_STEPS}}
        for source in list(self._held):
            if not source.trained:
                _add_validation(totals, source)
        return totals

    def settings(self) -> dict[str, Any] | None:
        """Those of the loader that feeds the steps or, in a job that only predicts, of the latest one."""
        held = self._held[-1:] if self.unit == "validation_batches" else []
        return held[0].settings if held else self.loader


def _add_validation(totals: dict[str, float], source: Pass) -> None:
    totals["validation_batches"] += source.batches
    totals["validation_samples"] += source.samples
    totals["validation_data_s"] += source.wait_s
    totals["validation_s"] += source.work_s
