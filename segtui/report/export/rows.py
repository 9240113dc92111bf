"""The CSV export: a row for every value in the event files, streamed, however long the run."""

from __future__ import annotations

import csv
import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from segtui.record.events.lines import Aggregate, Event, plain
from segtui.record.events.names import score_rank
from segtui.record.events.tail import EventTail
from segtui.record.events.trust import Trust
from segtui.record.state.attempt import AttemptState
from segtui.record.state.run import RunState
from segtui.record.state.training_axes import WorkClock
from segtui.record.state.training_history import TrainingHistory, is_overtaken
from segtui.record.storage.output import spreadsheet_text
from segtui.report.export.subject import Member, Subject

HEADER = (
    *("run", "variant", "rank", "attempt", "time", "elapsed_s", "phase", "step"),
    *("metric", "value", "min", "max", "last", "count", "nonfinite"),
)
LATEST_S = 30


@dataclass
class _Replay(AttemptState):
    """Reads events exactly as the dashboard does, but hands each value on instead of putting it in a bucket."""

    taken: list[tuple[str, Aggregate]] = field(default_factory=list)

    def _add(self, name: str, t: float, part: Aggregate) -> None:
        self.taken.append((name, part))

    def _on_training(self, writer: str, t: float, body: Event) -> None:
        """It knows them all from the start."""


def _number(value: float | None) -> object:
    return int(value) if value is not None and value.is_integer() and abs(value) < 2**53 else plain(value)


def _events(path: Path) -> Iterator[tuple[str, Event]]:
    """The file stays closed until its second event is due: a loader's workers may have left thousands of them."""
    tail = EventTail(path)
    if (first := next(tail.events(), None)) is not None:
        yield path.stem, first
        yield from ((path.stem, event) for event in tail.events())


def _in_order(events: Iterator[tuple[str, Event]]) -> Iterator[tuple[str, Event]]:
    """The hooks' events are dated by their steps, and written a moment later."""
    waiting: list[tuple[float, int, tuple[str, Event]]] = []
    for number, item in enumerate(events):
        heapq.heappush(waiting, (item[1]["t"], number, item))
        while waiting[0][0] < item[1]["t"] - LATEST_S:
            yield heapq.heappop(waiting)[2]
    yield from (item for *_, item in sorted(waiting))


def _rows(member: Member, state: RunState) -> Iterator[tuple[object, ...]]:
    clock = WorkClock(state)
    for attempt in state.attempts:
        run = (spreadsheet_text(state.id), spreadsheet_text(member.label), attempt.rank, attempt.number)
        # Starting from the final trust leaves out the printed values that logged ones went on to replace.
        history = TrainingHistory(trust=dict(attempt.training.trust), starts=attempt.training.starts)
        replay = _Replay(trust=dict(attempt.trust), training=history)
        pause = (0.0, 0)  # when the step after the latest ended, and the step before it
        streams = map(_events, sorted(state.folder.attempt(attempt.rank, attempt.number).path.glob("*.jsonl")))
        for writer, event in _in_order(heapq.merge(*streams, key=lambda item: item[1]["t"])):
            replay.apply(writer, event)
            pause = (event["t"], event["step"] - 1) if event.get("after_pause") else pause
            overtaken = event.get("trust") == Trust.PRINTED and is_overtaken(event["t"], pause[0])
            phase = spreadsheet_text(replay.phases[-1][1]) if replay.phases else ""
            when = (event["t"], round(clock(event["t"]), 3), phase)
            step = history.step if history.is_counted else _number(replay.done)
            for name, part in replay.taken:
                values = (part.mean, part.min, part.max) if part.finite else (part.last, None, None)
                numbers = map(_number, (*values, part.last))
                own = pause[1] if overtaken and score_rank(name) else step
                yield *run, *when, own, spreadsheet_text(name), *numbers, part.count, part.nonfinite
            replay.taken.clear()


def write(subject: Subject, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(HEADER)
    for member in subject.members:
        if member.state:
            writer.writerows(_rows(member, member.state))
