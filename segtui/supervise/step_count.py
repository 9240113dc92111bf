"""A run's one count of steps, from the hooks. It sends their losses, and says after which step a thing happened."""

from __future__ import annotations

import heapq
import math
import statistics
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from segtui.inject.reporter import REPORT_S
from segtui.inject.stream import StreamReader
from segtui.profiling.script.reports import Report
from segtui.record.events import steady_time
from segtui.record.events.lines import Aggregate
from segtui.record.events.trust import Trust
from segtui.record.events.writer import EventWriter
from segtui.record.state.training_history import TrainingHistory, is_overtaken

MOST_REMEMBERED = 200_000  # steps, for a score that TensorBoard's writer has held back for minutes
# An event covers the steps of this share of the time so far. So a short run keeps each step apart, and a week is small.
EVENT_SHARE, SHORTEST_EVENT_S, LONGEST_EVENT_S = 1 / 2000, 0.01, 1.0
PAUSE_S, RECENT_STEPS = 0.05, 9  # a pause is this much longer than two usual steps


class _Process:
    def __init__(self, before: int) -> None:
        self.before = before  # the run's steps before its first
        self.steps, self.losses = StreamReader(), StreamReader()
        self.until = math.inf  # when the next process began to train


class StepCount:
    def __init__(self, writer: EventWriter, before: int = 0, stated: Collection[str] = ()) -> None:
        """`before` are the steps of earlier attempts. A `step` or `loss` that a pattern has `stated` is left to it."""
        self._writer, self._stated = writer, stated
        self.count, self.known_until = before, 0.0
        self._times, self._numbers = array("d", [0.0]), array("d", [before])
        self._processes: dict[Path, _Process] = {}
        self._rank: int | None = None
        self._began = self._sent = 0.0
        self._placed: set[float] = set()
        self._gaps: deque[float] = deque(maxlen=RECENT_STEPS)
        self._pauses: deque[tuple[float, float]] = deque(maxlen=100)  # when the step after each ended, and its number

    def take(self, lead: Report, trainers: Sequence[Report]) -> None:
        """Ranks move in step, so one is followed, and each of its processes until a later one trains."""
        self._rank = (lead.rank or 0) if self._rank is None else self._rank
        own = [report for report in trainers if report.steps and (report.rank or 0) == self._rank]
        for report in sorted(own, key=lambda report: report.first_step or 0):
            process = self._processes.get(report.path) or _Process(self.count)
            steps = [
                (t, process.before + number) for t, number in process.steps.news(report.steps) if t < process.until
            ]
            if report.path not in self._processes:
                for earlier in self._processes.values():
                    earlier.until = min(earlier.until, steps[0][0])
                self._processes[report.path] = process
            losses = [(t, loss) for t, loss in process.losses.news(report.losses) if t < process.until]
            self._remember(steps)
            self._send(steps, losses, report.loss_is_scaled)
            if process.until == math.inf:  # once it has ended, another may have begun and not yet have reported
                self.known_until = max(report.counted_until, (steady_time.now() - 3 * REPORT_S) * report.ended)

    def _remember(self, steps: list[tuple[float, float]]) -> None:
        for t, number in steps:
            gap_s = t - self._times[-1]
            if gap_s > PAUSE_S and self._gaps and gap_s > PAUSE_S + 2 * statistics.median(self._gaps):
                self._pauses.append((t, number))
            self._gaps.extend([gap_s] * bool(self._times[-1]))
            self._times.append(max(t, self._times[-1]))
            self._numbers.append(number)
        self.count = round(self._numbers[-1])
        for kept in (self._times, self._numbers) if len(self._times) > MOST_REMEMBERED else ():
            del kept[: MOST_REMEMBERED // 2]

    def _send(self, steps: list[tuple[float, float]], losses: list[tuple[float, float]], scaled: bool) -> None:
        """A pause always ends an event, so that what is printed in it comes after the right step."""
        merged = heapq.merge(((t, "step", n) for t, n in steps), ((t, "loss", loss) for t, loss in losses))
        moments = [(t, {kind: value for _, kind, value in same}) for t, same in groupby(merged, itemgetter(0))]
        step, loss = None, Aggregate()
        for index, (t, values) in enumerate(moments, 1):
            self._began = self._began or t
            step = values.get("step", step)
            if "loss" in values and not scaled:
                loss.add(values["loss"])
            gap_s = min(max(EVENT_SHARE * (t - self._began), SHORTEST_EVENT_S), LONGEST_EVENT_S)
            if index == len(moments) or max(t - self._sent, moments[index][0] - t) >= gap_s:
                self._emit(t, step, loss)
                self._sent, step, loss = t, None, Aggregate()

    def _emit(self, t: float, step: float | None, loss: Aggregate) -> None:
        event: dict[str, Any] = {} if step is None or "step" in self._stated else {"step": round(step)}
        if loss.count and "loss" not in self._stated:
            event["values"] = {"loss": loss.dump()}
        if "step" in event and (t, step) in self._pauses:
            event["after_pause"] = True
        if event:
            self._writer.emit("metrics", t=round(t, 4), **event, trust=Trust.STEPPED)

    def step_at(self, t: float, printed: bool = False) -> int | None:
        """How many steps had ended by then. None if that is not known yet, or no longer."""
        if not (index := bisect_right(self._times, t)) or t > self.known_until:
            return None
        overtaken = [number - 1 for end, number in self._pauses if printed and is_overtaken(t, end)]
        return round([self._numbers[index - 1], *overtaken][-1])

    def finish(self) -> None:
        self.known_until = math.inf if self._processes else 0.0

    def place_best_scores(self, history: TrainingHistory) -> None:
        """Whoever reports a score knows its time, but only we know the step."""
        times = {best["t"]: history.trust[name] for name, best in history.best.items() if best.get("t")}
        self._placed &= times.keys()
        for t in sorted(times.keys() - self._placed):
            if (step := self.step_at(t, times[t] == Trust.PRINTED)) is not None:
                self._placed.add(t)
                self._writer.emit("counted", at=t, step=step)
