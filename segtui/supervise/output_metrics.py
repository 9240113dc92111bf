"""Turns what a user's command prints into events."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segtui.record.events import steady_time
from segtui.record.events.lines import Aggregate
from segtui.record.events.names import is_held_out, score_rank
from segtui.record.events.trust import Trust
from segtui.record.events.writer import EventWriter
from segtui.record.log.training_log import TrainingLog
from segtui.record.secrets.marks import conceal, reveal_ordinary
from segtui.record.storage.output import OutputTail, Stamps
from segtui.supervise.scrape.parser import LONGEST_PARSED, OutputParser, Reading
from segtui.supervise.scrape.time_left import TimeLeft

READ_BYTES = 64_000  # a tick's worth: in a flood, parsing must not take the job's core
BURST_BYTES = 512_000  # unused budget adds up to this, enough for a line on each of a thousand classes
UNREAD = "It printed too fast for all lines to be read: printed metrics have gaps. segtui.log has none."


class CounterRate:
    """Measures a rate from a counter that is seen to advance."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self._seen = 0.0

    def notice(self, count: float) -> None:
        """A counter that starts again between two `advance`s would seem slow. Ranks that lag a step do not count."""
        if count <= self._seen / 2:
            self._last = None
        self._seen = count

    def advance(self, t: float, count: float) -> dict[str, float]:
        last = self._last
        if last and count >= last[1] and (count == last[1] or t - last[0] < 0.4):
            return {}
        self._last = (t, count)
        return {"items": count - last[1], "seconds": t - last[0]} if last and count > last[1] else {}


@dataclass
class _Gathered:
    """Values that will make one event, which is dated by the last of them."""

    values: dict[str, Aggregate] = field(default_factory=dict)
    t: float = 0.0

    def add(self, name: str, value: float, t: float) -> None:
        self.values.setdefault(name, Aggregate()).add(value)
        self.t = t

    def fields(self) -> dict[str, Any]:
        return {"t": round(self.t, 4), "values": {name: each.dump() for name, each in self.values.items()}}


class OutputListener:
    def __init__(
        self,
        path: Path,
        patterns: list[str],
        writer: EventWriter,
        *,
        from_end: bool = False,
        stamps: Stamps | None = None,
        trainings: Callable[[], Sequence[float]] = tuple,
    ) -> None:
        """`trainings` gives the time at which each has begun."""
        self._stamps, self._trainings, self._number = stamps, trainings, 1
        self._scores, self._others = _Gathered(), _Gathered()
        self._tail = OutputTail(path, most_bytes=BURST_BYTES, longest=LONGEST_PARSED)
        self._parser = OutputParser(patterns)
        self._writer = writer
        self._partial = self._phase = ""
        self._steps, self._lines = CounterRate(), CounterRate()
        self._training = TrainingLog()
        self._losses = 0
        self._rated = time.monotonic()
        self._speed_trust: Trust | None = None  # the best of the speeds sent so far
        self._time_left = TimeLeft()
        if from_end:  # what it printed before we came has no times
            self._tail.read()
        self._skipped, self._warned = self._tail.skipped, False

    def poll(self, final: bool = False) -> None:
        if final:  # the job no longer needs its core, and its last loss decides the verdict
            self._tail.most_bytes = BURST_BYTES
        pieces = self._tail.timed(self._stamps)
        self._tail.most_bytes = min(self._tail.most_bytes - self._tail.taken + READ_BYTES, BURST_BYTES)
        if self._tail.skipped > self._skipped and not self._warned:
            self._warned = True
            self._writer.warn("unread-output", UNREAD)
        # An unfinished line may end in half a number, unless it has stopped growing or is a bar that has closed.
        partial = self._tail.partial
        if partial and (final or partial == self._partial or partial.endswith("]")):
            pieces.append((None, partial, False))
        self._partial = partial
        event: dict[str, Any] = {}
        rates: list[float] = []
        steps: float | None = None
        now, polled, lag = time.monotonic(), steady_time.now(), steady_time.lag()
        starts, losses = self._trainings() if pieces else (), self._losses
        for printed, text, ended in pieces:
            t = polled if printed is None else printed - lag
            if (number := bisect_left(starts, t)) > self._number:
                self._emit_values()
                self._number, self._training = number, TrainingLog()
            reading = self._parser.parse(reveal_ordinary(text), ended)
            self._follow_training(reading, t)
            self._time_left.name_epoch(now, *self._parser.epoch_of)
            if reading is None:
                continue
            if reading.starts_training:
                rates.clear()
                self._withdraw_speed()
            if reading.phase and reading.phase != self._phase:
                self._phase = reading.phase
                self._writer.emit("phase", name=conceal(reading.phase), trust=Trust.PRINTED)
                event = {key: value for key, value in event.items() if key == "unit"}
            for name, value in reading.metrics.items():
                (self._scores if is_held_out(name) or score_rank(name) else self._others).add(name, value, t)
            self._losses += "loss" in reading.metrics
            if reading.done is not None:
                event.pop("eta_of_phase", None)
                event |= {
                    "done": reading.done,
                    "total": reading.total,
                    "counts": reading.counts,
                    **self._eta(now, reading, reading.done),
                }
                steps = None if reading.aside else reading.done
                if steps is not None:
                    self._steps.notice(steps)
            if reading.rate is not None:
                rates.append(reading.rate)
                event["unit"] = reading.rate_unit
        self._emit(self._losses > losses, event, rates, steps)

    def _eta(self, now: float, reading: Reading, done: float) -> dict[str, Any]:
        if not reading.aside:
            return self._time_left.count(now, done, reading.total, reading.eta_s)
        counts_epochs = (done, reading.total) == self._parser.epoch_of
        return {"eta_s": None} if counts_epochs else self._time_left.pause(reading.eta_s)

    def _withdraw_speed(self) -> None:
        if self._speed_trust is not None:
            self._writer.emit("metrics", withdraw_speed=True, trust=self._speed_trust)
        self._speed_trust, self._steps = None, CounterRate()

    def _follow_training(self, reading: Reading | None, t: float) -> None:
        if self._parser.epoch is not None:
            self._training.set_epoch(self._parser.epoch)
        if reading and reading.done is not None and not reading.aside and reading.phase != "Prediction":
            self._training.count(reading.done, reading.total)
        for name, value in reading.metrics.items() if reading else ():
            self._training.add(name, value, t)

    def _emit_values(self) -> None:
        """Scores have an event of their own, so that its time tells after which step they were printed."""
        gathered = sorted((each for each in (self._scores, self._others) if each.values), key=lambda each: each.t)
        events = [each.fields() for each in gathered]
        if len(events) == 2 and events[0]["t"] == events[1]["t"]:
            events[0]["values"] |= events.pop()["values"]
        for event in events:
            news = self._training.news() if event is events[-1] else {}
            self._writer.emit("metrics", **event, **news, trust=Trust.PRINTED)
        self._scores, self._others = _Gathered(), _Gathered()

    def _emit(self, has_loss: bool, event: dict[str, Any], rates: list[float], steps: float | None) -> None:
        now = time.monotonic()
        if rates:
            seconds = max(min(now - self._rated, 1 / max(rates[-1], 1e-9) + 1), 1e-3)
            event |= {"items": sum(rates) / len(rates) * seconds, "seconds": seconds}
            self._rated, self._speed_trust = now, Trust.PRINTED
        elif steps is not None:
            if rate := self._steps.advance(now, steps):
                self._writer.emit("metrics", **rate, unit="steps/s", trust=Trust.STEPS_COUNTED)
                self._speed_trust = self._speed_trust or Trust.STEPS_COUNTED
        elif has_loss and not self._tail.skipped and (rate := self._lines.advance(now, self._losses)):
            self._writer.emit("metrics", **rate, unit="loss lines/s", trust=Trust.LINES_COUNTED)
        self._emit_values()
        if event:
            self._writer.emit("metrics", **event, trust=Trust.PRINTED)
