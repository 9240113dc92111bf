"""Turns a job's output, piece by piece, into readings. It remembers enough never to count a value twice."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from segtui.record.events import names
from segtui.record.storage.output import LONGEST_LINE
from segtui.supervise.scrape.bars import Bar, parse_bar
from segtui.supervise.scrape.counters import Epochs, first_count, steps_in
from segtui.supervise.scrape.curves import Curves
from segtui.supervise.scrape.pairs import json_pairs, leading_progress, stated_speed, text_pairs, without_pairs
from segtui.supervise.scrape.patterns import Patterns
from segtui.supervise.scrape.roles import Loops, Role, TrainingStart, epoch_in
from segtui.supervise.scrape.settings import is_video_rate, lists_settings
from segtui.supervise.scrape.tables import Table
from segtui.supervise.scrape.yolo import YoloTables, predicted

MOST_REMEMBERED = 512
LONGEST_PARSED = 256_000
EARLIEST_DATE = 1e9  # a larger time is a Unix time, not a duration

# Plain searches are several times faster than one expression, and most lines have none of these.
_HINTS = (*names.QUALITY.split("|"), "step", "iter", "itr", "batch", "epoch", "fps", "throughput", "_per_s")
_HINTS += ("learning rate", "lr")
_NAMES_AN_EPOCH = re.compile(r"(?:^|[:\]=-] )\s{0,8}epoch:? \d{1,9}[ .=-]{0,80}$", re.IGNORECASE)
_QUOTES_SOURCE = re.compile(r'\.py", line \d|\.py:\d{1,9}: \w{0,40}Warning: ')  # the next line is code
_SCORED = re.compile(names.QUALITY, re.IGNORECASE)
_YOLO_STARTS = ("all ", "image ", "video ")

Values = dict[str, float]


@dataclass(frozen=True)
class Reading:
    """What is new in a piece of output. `rate` is that of the main work, in `rate_unit`, such as `it/s`."""

    metrics: dict[str, float] = field(default_factory=dict)
    rate: float | None = None
    rate_unit: str = ""
    done: float | None = None
    total: float | None = None
    counts: str = ""  # what `done` and `total` are of, where a bar says
    eta_s: float | None = None
    phase: str | None = None
    aside: bool = False  # the progress is that of a download, of validation or of epochs: its pace is not the speed
    starts_training: bool = False  # every speed before this reading was that of some other loop


_NOTHING = Reading()


def _promising(line: str) -> bool:
    return any(map(line.lower().__contains__, _HINTS)) or line.lstrip().startswith(_YOLO_STARTS)


def _same(value: float, other: float | None) -> bool:
    return other is not None and (value == other or (math.isnan(value) and math.isnan(other)))


def _has_loss(values: Values) -> bool:
    return any(map(names.is_training_loss, values))


def _speed(values: Values, line: str) -> tuple[float, str] | None:
    named = next(((values[name], unit) for name, unit in names.SPEEDS.items() if name in values), None)
    return named or (None if names.split_of(without_pairs(line)) else stated_speed(line))


def _metrics(values: Values) -> Values:
    return {
        names.unambiguous(name): value
        for name, value in values.items()
        if name.removesuffix("_total") not in names.BOOKKEEPING
        and name not in names.SPEEDS
        and not (name.endswith("time") and value > EARLIEST_DATE)
    }


class OutputParser:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        """A pattern that is not valid or has no named group raises InputError."""
        self._patterns = Patterns(patterns)
        self._curves = Curves()
        self._epochs = Epochs()
        self._loops = Loops()
        self._yolo = YoloTables()
        self._table = Table()
        self._start = TrainingStart()
        self._drawn: Values = {}  # the values that progress bars show now
        self._places: dict[Role, tuple[str, float | None, float]] = {}
        self._wrapping: str | None = None  # the split of a bar whose postfix may go on in the next line
        self._piece: str | None = None
        self._text = ""  # the latest text that was not a bar, unless its line is known to have ended
        self._printed: Values = {}
        self._step: float | None = None
        self.epoch: float | None = None  # the one that the latest piece named
        self.epoch_of: tuple[float | None, float | None] = (None, None)  # the latest known, and how many there are
        self._counts_steps = self._counts_items = self._quoting = self._rehearsing = False

    def parse(self, line: str, ended: bool = False) -> Reading | None:
        """Read a line, a redraw of a bar, or the unfinished line so far.

        A piece that repeats the one before is taken for the same one, unless that was passed with `ended`.
        """
        line, self.epoch = line[:LONGEST_PARSED], None
        reading = _NOTHING if line == self._piece else self._read(line)
        self._piece = None if ended else line
        if ended:
            self._text = ""
        return None if reading is _NOTHING or reading == _NOTHING else reading

    def _read(self, line: str) -> Reading:
        quoted, self._quoting = self._quoting, ".py" in line and bool(_QUOTES_SOURCE.search(line))
        if quoted and line.startswith("  ") and not self._quoting and not parse_bar(line):
            return _NOTHING
        own = self._patterns.find(line[:LONGEST_LINE])
        if len(line) > LONGEST_LINE and _SCORED.search(line) and not parse_bar(line[:LONGEST_LINE]):
            return self._read_text(line, own)  # it may hold a score for each of a thousand classes
        line = line[:LONGEST_LINE]
        if bar := parse_bar(line):
            return self._read_bar(bar, own)
        if self._wrapping is not None and line.startswith("  "):
            return Reading(self._redrawn(text_pairs(line), own, self._wrapping, stepped=True))
        self._wrapping = None
        if row := self._table.row_as_pairs(line):
            return self._read_text(row, own)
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
        if role is Role.MAIN and _has_loss(values):
            self._epochs.length = bar.total
        shown = {} if role is Role.CHORE else values
        reading = Reading(self._redrawn(shown, own, split, stepped=role is Role.MAIN))
        # Lightning's sanity check scores two batches, and its first epoch's empty bar shows that as a validation.
        self._rehearsing = "sanity" in label.lower() or (self._rehearsing and not bar.done)
        reading = _NOTHING if self._rehearsing else reading
        if self._moved(role, phase, bar):
            reading = replace(reading, done=bar.done, total=bar.total, eta_s=bar.eta_s, phase=phase)
            main = role is Role.MAIN and (self._loops.training or not self._start.by_lines)
            reading = replace(reading, aside=not main, counts=bar.unit * (bar.unit != "it"))
            if main:
                if self._start.bar_moved(self._loops):
                    reading, self._counts_items = replace(reading, starts_training=True), False
                epoch, epochs = epoch_in(phase)
                self._place_epoch(epoch, epochs)
                self.epoch = epoch if bar.done else None  # an empty bar still shows the last one's scores
                speed = _speed(values, bar.postfix) or (bar.rate, f"{bar.unit}/s")
                reading = self._with_own(self._with_speed(reading, *speed), own)
        if not bar.after.strip():
            self._text = ""
            return reading
        printed = self._read_text(bar.after, {})
        reading = replace(reading, metrics=reading.metrics | printed.metrics)
        return replace(reading, rate=printed.rate, rate_unit=printed.rate_unit) if printed.rate else reading

    def _place_epoch(self, epoch: float | None, epochs: float | None) -> None:
        if epochs is None and self._loops.outer_count:
            self.epoch_of = self._loops.outer_count
        elif epoch is not None:
            self.epoch_of = epoch, epochs

    def _moved(self, role: Role, phase: str, bar: Bar) -> bool:
        """Whether this drawing is news of progress. A bar that stands still shows a rate diluted by the wait."""
        if role is Role.ASIDE or (role is Role.CHORE and self._loops.training):
            return False
        before, self._places[role] = self._places.get(role), (phase, bar.total, bar.done)
        if bar.done == 0 and (bar.total is None or (role is Role.MAIN and before and before[:2] == (phase, bar.total))):
            return False  # Lightning empties its bar before it renames it for the next epoch
        return before != self._places[role]

    def _redrawn(self, values: Values, own: Values, split: str, *, stepped: bool) -> Values:
        """A bar keeps showing a value until the next is set, before or after its count moves: only a change is new."""
        values = {names.in_split(name, split): value for name, value in _metrics(values).items()}
        metrics = self._named(values, own, stepped=stepped, whole=True)
        new = {name: value for name, value in metrics.items() if not _same(value, self._drawn.get(name))}
        self._drawn = metrics if len(self._drawn) > MOST_REMEMBERED else self._drawn | metrics
        return new

    def _read_text(self, line: str, own: Values) -> Reading:
        if (scores := self._yolo.line(line)) is not None:
            return Reading(self._named(scores, own))
        if picture := predicted(line):
            metrics = self._named({"inference_ms": picture[2]}, own)
            return self._with_own(Reading(metrics, done=picture[0], total=picture[1], phase="Prediction"), own)
        values, done, total, speed = self._contents(line)
        if not values:
            self._table.take_heading(line)
        epoch, epochs = first_count(values, ["epoch"]), first_count(values, ["epoch_total"])
        self._epochs.note(epoch, epochs)
        self.epoch = epoch
        if "eval_runtime" in values:
            self._loops.saw_trainer_evaluation()
        losses = _has_loss(values)
        held_out = not losses and names.split_of(line)
        other = losses and done is not None and not self._epochs.trains(total, line)
        metrics = self._named(_metrics(values), own, stepped=done is not None and not other)
        reading = Reading(metrics)
        if "loss" in metrics:
            self._loops.saw_loss()
            if not self._loops.counting and self._start.loss_printed(total, stepped=done is not None):
                reading, self._counts_items = replace(reading, starts_training=True), False
        if speed and not other:
            reading = self._with_speed(reading, *speed)
        heads = epoch is not None and bool(losses or epochs or _NAMES_AN_EPOCH.search(line))
        if heads:
            self._place_epoch(epoch, epochs)
        # One counter has the progress: a bar's, else that of the training steps, else that of the epochs.
        if not (held_out or self._loops.counting):
            if done is not None:
                reading = replace(reading, done=done, total=total, phase=self._epochs.phase, aside=other)
                self._counts_steps = True
                self._start.line_counted(total)
            elif epochs and not (self._counts_steps or self._loops.training):
                reading = replace(reading, done=epoch, total=epochs, aside=True)
            elif heads and not (self._counts_steps or self._loops.training):
                reading = replace(reading, phase=f"Epoch {epoch:g}")
        return self._unrepeated(line, own.get("step", done), self._with_own(reading, own))

    def _contents(self, line: str) -> tuple[Values, float | None, float | None, tuple[float, str] | None]:
        """A line's results and epoch, its step and their total, and its speed."""
        table = json_pairs(line) if line.lstrip().startswith("{") else None
        values = text_pairs(line) if table is None else table
        (done, total), speed = steps_in(values, line), _speed(values, line)
        if any(map(names.loss_rank, values)):
            return values, done, total, speed
        if done is None and "fps" in values and not self._counts_items and is_video_rate(values["fps"]):
            del values["fps"]  # the rate of a clip that it opened
            speed = None
        measured = any(map(names.is_measured, values)) or (table is not None and done is not None)
        counted = done is not None or "epoch" in values
        if measured and not lists_settings(line, values, counted=counted, started=self._curves.started):
            return values, done, total, speed
        # Without a result in it, a line counts only for `step 3/10`, and for a speed beside a step.
        named = any(key in values for key in names.STEPS)
        speed = speed if done is not None and (named or not leading_progress(line)) else None
        epoch: Values = {name: values[name] for name in ("epoch", "epoch_total") if name in values}
        if "lr" in values and self.epoch_of[0] is not None:  # before the first epoch it is a setting
            epoch["lr"] = values["lr"]
        return epoch, done if speed or (total and named) else None, total, speed

    def _unrepeated(self, line: str, step: float | None, reading: Reading) -> Reading:
        """Leave out what was read when this line was shorter, or when this step was last printed."""
        again = bool(self._text and line.startswith(self._text))
        redrawn = step is not None and step == self._step and bool(self._text)
        earlier = self._printed if again or redrawn else {}
        self._text, self._step, self._printed = line, step, reading.metrics
        new = {name: value for name, value in reading.metrics.items() if not _same(value, earlier.get(name))}
        return replace(reading, metrics=new)

    def _named(self, metrics: Values, own: Values, *, stepped: bool = False, whole: bool = False) -> Values:
        """A name that a pattern has a group for comes from that pattern alone."""
        metrics = {name: value for name, value in metrics.items() if name not in self._patterns.names}
        own = {name: value for name, value in own.items() if name not in ("step", "total", "fps")}
        named = self._curves.name(metrics | own, stepped=stepped or bool(own), whole=whole)
        return {name: value for name, value in named.items() if name in own or name not in self._patterns.names}

    def _with_speed(self, reading: Reading, rate: float | None, unit: str) -> Reading:
        """A chart has one unit, so once a job has given a speed in items, speeds in iterations are left out."""
        if rate is None or not 0 < rate < math.inf or "fps" in self._patterns.names:
            return reading
        if unit not in ("it/s", "batch/s", "step/s"):
            self._counts_items = True
        elif self._counts_items:
            return reading
        return replace(reading, rate=rate, rate_unit=unit)

    def _with_own(self, reading: Reading, own: Values) -> Reading:
        if rate := first_count(own, ["fps"]):
            reading = replace(reading, rate=rate, rate_unit="items/s")
        if "step" in self._patterns.names:
            reading = replace(reading, done=first_count(own, ["step"]), total=None, eta_s=None, phase=None, aside=False)
        return replace(reading, total=total) if (total := first_count(own, ["total"])) else reading
