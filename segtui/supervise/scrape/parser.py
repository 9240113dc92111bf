"""Turns a job's output, piece by piece, into readings. It remembers enough never to count a value twice."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from segtui.record.output import LONGEST_LINE
from segtui.supervise.scrape import names
from segtui.supervise.scrape.bars import Bar, parse_bar
from segtui.supervise.scrape.pairs import bracketed_progress, json_pairs, stated_speed, text_pairs, without_pairs
from segtui.supervise.scrape.patterns import Patterns
from segtui.supervise.scrape.roles import Loops, Role
from segtui.supervise.scrape.yolo import YoloTables, predicted

MOST_REMEMBERED = 512
EARLIEST_DATE = 1e9  # a larger time is a Unix time, not a duration

# Plain searches are several times faster than one expression, and most lines have none of these.
_HINTS = (*names.QUALITY.split("|"), "step", "iter", "batch", "epoch", "fps", "throughput", "_per_s")
_YOLO_STARTS = ("all ", "image ", "video ")
_SETTINGS_DUMP = re.compile(r"""=(?:True|False|None)\b|Namespace\(""")

Values = dict[str, float]


@dataclass(frozen=True)
class Reading:
    """What is new in a piece of output. `rate` is that of the main work, in `rate_unit`, such as `it/s`."""

    metrics: dict[str, float] = field(default_factory=dict)
    rate: float | None = None
    rate_unit: str = ""
    done: float | None = None
    total: float | None = None
    eta_s: float | None = None
    phase: str | None = None
    aside: bool = False  # the progress is that of a download or of validation, so its pace is not the job's speed


_NOTHING = Reading()


def _promising(line: str) -> bool:
    return any(map(line.lower().__contains__, _HINTS)) or line.lstrip().startswith(_YOLO_STARTS)


def _same(value: float, other: float | None) -> bool:
    return other is not None and (value == other or (math.isnan(value) and math.isnan(other)))


def _first(values: Values, keys: Sequence[str]) -> float | None:
    return next((values[key] for key in keys if 0 <= values.get(key, -1) < math.inf), None)


def _has_loss(values: Values) -> bool:
    return any(names.loss_rank(name) for name in values)


def _steps(values: Values, line: str) -> tuple[float | None, float | None]:
    for key in names.STEPS:
        # `batch=16` alone is a size.
        if (done := _first(values, [key])) is not None and (key != "batch" or "batch_total" in values):
            total = _first(values, [f"{key}_total", *names.TOTALS])
            return done, total if total and total >= done and total.is_integer() else None  # or else it sums losses
    done, total = bracketed_progress(line) or (None, None)
    return done, total or None


def _speed(values: Values, line: str) -> tuple[float, str] | None:
    named = next(((values[name], unit) for name, unit in names.SPEEDS.items() if name in values), None)
    return named or (None if names.split_of(without_pairs(line)) else stated_speed(line))


def _metrics(values: Values) -> Values:
    return {
        name: value
        for name, value in values.items()
        if name.removesuffix("_total") not in names.BOOKKEEPING
        and name not in names.SPEEDS
        and not (name.endswith("time") and value > EARLIEST_DATE)
    }


class OutputParser:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        """A pattern that is not valid or has no named group raises InputError."""
        self._patterns = Patterns(patterns)
        self._loss = names.LossName()
        self._loops = Loops()
        self._yolo = YoloTables()
        self._drawn: Values = {}  # what bars have on show
        self._places: dict[Role, tuple[str, float | None, float]] = {}
        self._wrapping: str | None = None  # the split of a bar whose postfix may go on in the next line
        self._piece: str | None = None
        self._text = ""  # the latest text that was not a bar, unless its line is known to have ended
        self._printed: Values = {}
        self._step: float | None = None
        self._counts_steps = self._counts_items = False

    def parse(self, line: str, ended: bool = False) -> Reading | None:
        """Read a line, a redraw of a bar, or the unfinished line so far.

        A piece that repeats the one before is taken for the same one, unless that was passed with `ended`.
        """
        line = line[:LONGEST_LINE]
        reading = _NOTHING if line == self._piece else self._read(line)
        self._piece = None if ended else line
        if ended:
            self._text = ""
        return None if reading is _NOTHING or reading == _NOTHING else reading

    def _read(self, line: str) -> Reading:
        own = self._patterns.find(line)
        if bar := parse_bar(line):
            return self._read_bar(bar, own)
        if self._wrapping is not None and line.startswith("  "):
            return Reading(self._redrawn(text_pairs(line), own, self._wrapping))
        self._wrapping = None
        if not own and not _promising(line):
            self._text = ""
            return _NOTHING
        return self._read_text(line, own)

    def _read_bar(self, bar: Bar, own: Values) -> Reading:
        label, values = self._yolo.label(bar.label) or (without_pairs(bar.label), text_pairs(bar.label))
        values |= text_pairs(bar.postfix)
        role, phase = self._loops.place(bar, label, _has_loss(values))
        split = (names.split_of(label) or "val") if role is Role.HELD_OUT else ""
        self._wrapping = split if bar.wraps else None
        reading = Reading(self._redrawn({} if role is Role.CHORE else values, own, split))
        if self._moved(role, phase, bar):
            reading = replace(reading, done=bar.done, total=bar.total, eta_s=bar.eta_s, phase=phase)
            reading = replace(reading, aside=role is not Role.MAIN)
            if role is Role.MAIN:
                speed = _speed(values, bar.postfix) or (bar.rate, f"{bar.unit}/s")
                reading = self._with_own(self._with_speed(reading, *speed), own)
        if not bar.after.strip():
            self._text = ""
            return reading
        printed = self._read_text(bar.after, {})
        reading = replace(reading, metrics=reading.metrics | printed.metrics)
        return replace(reading, rate=printed.rate, rate_unit=printed.rate_unit) if printed.rate else reading

    def _moved(self, role: Role, phase: str, bar: Bar) -> bool:
        """Whether this drawing is news of progress. A bar that stands still shows a rate diluted by the wait."""
        if role is Role.ASIDE or (role is Role.CHORE and self._loops.training):
            return False
        before, self._places[role] = self._places.get(role), (phase, bar.total, bar.done)
        if bar.done == 0 and (bar.total is None or (role is Role.MAIN and before and before[:2] == (phase, bar.total))):
            return False  # Lightning empties its bar before it renames it for the next epoch
        return before != self._places[role]

    def _redrawn(self, values: Values, own: Values, split: str) -> Values:
        """A bar keeps showing a value until the next is set, before or after its count moves: only a change is new."""
        metrics = self._named({names.in_split(name, split): value for name, value in _metrics(values).items()}, own)
        new = {name: value for name, value in metrics.items() if not _same(value, self._drawn.get(name))}
        self._drawn = metrics if len(self._drawn) > MOST_REMEMBERED else self._drawn | metrics
        return new

    def _read_text(self, line: str, own: Values) -> Reading:
        if (scores := self._yolo.line(line)) is not None:
            return Reading(self._named(scores, own))
        if picture := predicted(line):
            metrics = self._named({"inference_ms": picture[2]}, own)
            return self._with_own(Reading(metrics, done=picture[0], total=picture[1], phase="Prediction"), own)
        table = json_pairs(line) if line.lstrip().startswith("{") else None
        values = text_pairs(line) if table is None else table
        done, total = _steps(values, line)
        speed = _speed(values, line)
        epochs = _first(values, ["epoch"]), _first(values, ["epoch_total"])
        held_out = not _has_loss(values) and names.split_of(line)
        measured = any(map(names.is_measured, values)) or (table is not None and done is not None)
        if not _has_loss(values) and (not measured or _SETTINGS_DUMP.search(line)):
            # Without a result in it, a line counts only for `step 3/10`, and for a speed beside a step.
            values, speed = {}, speed if done is not None else None
            done = done if speed or (total and not bracketed_progress(line)) else None
        if "eval_runtime" in values:
            self._loops.saw_trainer_evaluation()
        reading = self._with_speed(Reading(self._named(_metrics(values), own)), *speed or (None, ""))
        if "loss" in reading.metrics:
            self._loops.saw_loss()
        # One counter has the progress: a bar's, else that of the training steps, else that of the epochs.
        if not (held_out or self._loops.counting):
            if done is not None:
                reading, self._counts_steps = replace(reading, done=done, total=total), True
            elif epochs[1] and not (self._counts_steps or self._loops.training):
                reading = replace(reading, done=epochs[0], total=epochs[1])
        return self._unrepeated(line, own.get("step", done), self._with_own(reading, own))

    def _unrepeated(self, line: str, step: float | None, reading: Reading) -> Reading:
        """Leave out what was read when this line was shorter, or when this step was last printed."""
        again = bool(self._text and line.startswith(self._text))
        redrawn = step is not None and step == self._step and bool(self._text)
        earlier = self._printed if again or redrawn else {}
        self._text, self._step, self._printed = line, step, reading.metrics
        new = {name: value for name, value in reading.metrics.items() if not _same(value, earlier.get(name))}
        return replace(reading, metrics=new)

    def _named(self, metrics: Values, own: Values) -> Values:
        """A name that a pattern has a group for comes from that pattern alone."""
        named = self._loss.rename(metrics | {name: own[name] for name in own if name not in ("step", "total", "fps")})
        return {name: value for name, value in named.items() if name in own or name not in self._patterns.names}

    def _with_speed(self, reading: Reading, rate: float | None, unit: str) -> Reading:
        """One chart can't hold two units, so once a job has counted items its iterations are left out."""
        if rate is None or not 0 < rate < math.inf or "fps" in self._patterns.names:
            return reading
        if unit not in ("it/s", "batch/s", "step/s"):
            self._counts_items = True
        elif self._counts_items:
            return reading
        return replace(reading, rate=rate, rate_unit=unit)

    def _with_own(self, reading: Reading, own: Values) -> Reading:
        if rate := _first(own, ["fps"]):
            reading = replace(reading, rate=rate, rate_unit="items/s")
        if "step" in self._patterns.names:
            reading = replace(reading, done=_first(own, ["step"]), total=None, eta_s=None, phase=None)
        return replace(reading, total=total) if (total := _first(own, ["total"])) else reading
