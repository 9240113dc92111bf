"""Turns what a user's command prints, or writes for TensorBoard, into events."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from segtui.record.events import steady_time
from segtui.record.events.lines import Aggregate
from segtui.record.events.names import LossName
from segtui.record.events.writer import EventWriter
from segtui.record.log.training_log import TrainingLog
from segtui.record.secrets.marks import conceal, reveal_ordinary
from segtui.record.state.attempt import Trust
from segtui.record.storage.output import OutputTail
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


class OutputListener:
    def __init__(self, path: Path, patterns: list[str], writer: EventWriter, *, from_end: bool = False) -> None:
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
        pieces = self._tail.read()
        self._tail.most_bytes = min(self._tail.most_bytes - self._tail.taken + READ_BYTES, BURST_BYTES)
        if self._tail.skipped > self._skipped and not self._warned:
            self._warned = True
            self._writer.warn("unread-output", UNREAD)
        # An unfinished line may end in half a number, unless it has stopped growing or is a bar that has closed.
        partial = self._tail.partial
        if partial and (final or partial == self._partial or partial.endswith("]")):
            pieces.append((partial, False))
        self._partial = partial
        values: dict[str, Aggregate] = {}
        event: dict[str, Any] = {}
        rates: list[float] = []
        steps: float | None = None
        now = time.monotonic()
        for text, ended in pieces:
            reading = self._parser.parse(reveal_ordinary(text), ended)
            self._follow_training(reading)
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
                values.setdefault(name, Aggregate()).add(value)
            self._losses += "loss" in reading.metrics
            if reading.done is not None:
                event.pop("eta_of_phase", None)
                event |= {"done": reading.done, "total": reading.total, **self._eta(now, reading, reading.done)}
                steps = None if reading.aside else reading.done
                if steps is not None:
                    self._steps.notice(steps)
            if reading.rate is not None:
                rates.append(reading.rate)
                event["unit"] = reading.rate_unit
        self._emit(values, event, rates, steps)

    def _eta(self, now: float, reading: Reading, done: float) -> dict[str, Any]:
        if not reading.aside:
            return self._time_left.count(now, done, reading.total, reading.eta_s)
        counts_epochs = (done, reading.total) == self._parser.epoch_of
        return {"eta_s": None} if counts_epochs else self._time_left.pause(reading.eta_s)

    def _withdraw_speed(self) -> None:
        if self._speed_trust is not None:
            self._writer.emit("metrics", withdraw_speed=True, trust=self._speed_trust)
        self._speed_trust, self._steps = None, CounterRate()

    def _follow_training(self, reading: Reading | None) -> None:
        if self._parser.epoch is not None:
            self._training.set_epoch(self._parser.epoch)
        if reading and reading.done is not None and not reading.aside and reading.phase != "Prediction":
            self._training.count(reading.done, reading.total)
        for name, value in reading.metrics.items() if reading else ():
            self._training.add(name, value)

    def _emit(
        self, values: dict[str, Aggregate], event: dict[str, Any], rates: list[float], steps: float | None
    ) -> None:
        now = time.monotonic()
        if rates:
            seconds = max(min(now - self._rated, 1 / max(rates[-1], 1e-9) + 1), 1e-3)
            event |= {"items": sum(rates) / len(rates) * seconds, "seconds": seconds}
            self._rated, self._speed_trust = now, Trust.PRINTED
        elif steps is not None:
            if rate := self._steps.advance(now, steps):
                self._writer.emit("metrics", **rate, unit="steps/s", trust=Trust.STEPS_COUNTED)
                self._speed_trust = self._speed_trust or Trust.STEPS_COUNTED
        elif "loss" in values and not self._tail.skipped and (rate := self._lines.advance(now, self._losses)):
            self._writer.emit("metrics", **rate, unit="loss lines/s", trust=Trust.LINES_COUNTED)
        if values:
            event["values"] = {name: aggregate.dump() for name, aggregate in values.items()}
            event |= self._training.news()
        if event:
            self._writer.emit("metrics", **event, trust=Trust.PRINTED)


class TensorBoardListener:
    """Scalars written since the job started. The tag that best reads as the training loss is charted as `loss`."""

    def __init__(self, folder: Path, writer: EventWriter) -> None:
        from segtui.supervise.scrape.tensorboard import TensorBoardTail

        self._tail = TensorBoardTail(folder, since=time.time() - 1)
        self._writer = writer
        self._loss = LossName()
        self._training = TrainingLog()
        self._steps = CounterRate()

    def poll(self, final: bool = False) -> None:
        if final:
            self._tail.search_now()
        self._take(self._tail.read())
        while final and self._tail.behind:
            self._writer.flush()
            self._take(self._tail.read())

    def _take(self, scalars: list[tuple[float, int, str, float]]) -> None:
        # Writers flush minutes late, so events take the scalars' own times, half a second's worth to an event.
        events: dict[int, dict[str, Any]] = {}
        lag = steady_time.lag()
        for written, step, tag, value in scalars:
            t = written - lag if abs(lag) > 1 else written
            (name,) = self._loss.rename({tag: value})
            event = events.setdefault(int(t * 2), {"values": {}})
            event["t"] = t
            event["values"].setdefault(name, Aggregate()).add(value)
            if name == "loss":
                event["done"] = step
            self._follow_training(event, name, value, step)
        for event in events.values():
            event["values"] = {name: aggregate.dump() for name, aggregate in event["values"].items()}
            if "done" in event:
                event |= {**self._steps.advance(event["t"], event["done"]), "unit": "steps/s"}
            self._writer.emit("metrics", **event, trust=Trust.PRINTED)

    def _follow_training(self, event: dict[str, Any], name: str, value: float, step: int) -> None:
        """Only the loss's step counts, as scripts often give a validation score its epoch for a step."""
        if name == "loss" or self._loss.chosen is None:
            self._training.set_step(step)
        if name == "epoch":
            self._training.set_epoch(value)
        self._training.add(name, value)
        news = self._training.news()
        if "best" in news:
            news["best"] = event.get("best", {}) | news["best"]
        event |= news
