"""The folder in which each hooked process keeps its report."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import psutil

from segtui.inject import PYTHONS_FILE, REQUEST_FILE
from segtui.inject.frames import Place
from segtui.inject.reporter import this_machine
from segtui.inject.timeline import PREDICTING, UNITS
from segtui.record.storage.files import read_json, write_json

MOST_NOTES, JUST_NOW_S = 100, 20


@dataclass(frozen=True)
class Report:
    """One process's figures since it imported torch. segtui/inject writes them."""

    path: Path
    pid: int
    host: str
    began: float
    unit: str | None  # which of `totals` counts its steps; None if it takes none
    totals: dict[str, float]
    baseline: dict[str, float]  # `totals` at the end of the first step
    parent: int | None = None
    first_step: float | None = None
    rank: int | None = None
    child: bool = False  # of multiprocessing
    ended: bool = False
    error: str | None = None
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    loader: dict[str, Any] | None = None
    lr: float | None = None
    steps: list[list[Any]] = field(default_factory=list)  # a `Stream` of each one's end and number
    losses: list[list[Any]] = field(default_factory=list)  # and one of each one's end and loss
    counted_until: float = 0.0  # no earlier step is missing from these
    loss_is_scaled: bool = False
    traced: dict[str, Any] = field(default_factory=dict)
    gauges: dict[str, float] = field(default_factory=dict)
    lines: list[list[Any]] = field(default_factory=list)  # file, line, function, seconds
    waits: list[list[Any]] = field(default_factory=list)  # likewise, while it waited for loader workers
    outside: list[list[Any]] = field(default_factory=list)  # likewise, while the model was not at work
    activities: dict[str, float] = field(default_factory=dict)
    stack_samples: int = 0
    off: dict[str, str] = field(default_factory=dict)
    stacks: dict[str, Any] = field(default_factory=dict)
    takes_signal: bool = False
    census: list[dict[str, int]] = field(default_factory=list)
    probe: dict[str, Any] = field(default_factory=dict)

    @property
    def timed(self) -> dict[str, float]:
        """The totals without the first step."""
        return {name: value - self.baseline[name] for name, value in self.totals.items()}

    @property
    def predicts(self) -> bool:
        return self.unit in PREDICTING

    @property
    def is_worker(self) -> bool:
        return self.child and self.unit is None

    @property
    def local(self) -> bool:
        return self.host == this_machine()


@dataclass(frozen=True)
class LastPython:
    """What became of the last Python that the command itself started, or of one that ran beside it."""

    ended: bool  # and was not killed
    error: str  # the exception that nothing caught
    arguments: list[str]  # the scripts that it was given
    just_now: bool


def seconds_by_place(tables: Iterable[list[list[Any]]]) -> Counter[Place]:
    seconds: Counter[Place] = Counter()
    for table in tables:
        for file, line, function, spent in table:
            seconds[Place(file, line, function)] += spent
    return seconds


class Reports:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._reports: dict[str, Report] = {}
        self._versions: dict[str, tuple[int, int]] = {}
        self._retired: Counter[Place] = Counter()
        self._requests: Counter[str] = Counter()

    def poll(self) -> None:
        """Read what has changed. Processes that took no step leave only their lines: a loader starts thousands."""
        with contextlib.suppress(OSError):
            for entry in os.scandir(self.folder):
                if entry.name.endswith(".json"):
                    self._read(Path(entry.path))
        for name, report in list(self._reports.items()):
            if report.is_worker and (report.ended or (report.local and not psutil.pid_exists(report.pid))):
                self._retired += seconds_by_place([report.lines, report.waits])
                del self._reports[name], self._versions[name]
                for suffix in (".json", ".stack", ".tmp"):
                    report.path.with_suffix(suffix).unlink(missing_ok=True)

    def _read(self, path: Path) -> None:
        with contextlib.suppress(OSError, TypeError):
            status = path.stat()
            version = (status.st_ino, status.st_mtime_ns)
            if version != self._versions.get(path.name) and (stored := read_json(path)):
                known = {item.name: stored[item.name] for item in fields(Report) if item.name in stored}
                self._reports[path.name], self._versions[path.name] = Report(path, **known), version

    @property
    def all(self) -> list[Report]:
        return sorted(self._reports.values(), key=lambda report: report.began)

    @property
    def trainers(self) -> list[Report]:
        """Those that take steps of the best kind that any does, the oldest first."""
        unit = max((report.unit for report in self.all), key=UNITS.index, default=None)
        return [report for report in self.all if unit and report.unit == unit]

    @property
    def worker_seconds(self) -> Counter[Place]:
        """Where loader workers have been busy."""
        workers = [report for report in self.all if report.is_worker]
        return self._retired + seconds_by_place(table for each in workers for table in (each.lines, each.waits))

    @property
    def last_python(self) -> LastPython | None:
        with contextlib.suppress(OSError, ValueError, SyntaxError, IndexError):
            path = self.folder / PYTHONS_FILE
            notes = [ast.literal_eval(line) for line in path.read_text("utf-8").split("\n")[-MOST_NOTES:-1]]
            since = list(itertools.takewhile(lambda note: note[0] == "ended", reversed(notes)))
            _, error, scripts = next((note for note in since if note[1]), notes[-1])
            return LastPython(bool(since), error, scripts, time.time() - path.stat().st_mtime < JUST_NOW_S)
        return None

    def request(self, what: str) -> int:
        """Ask every process for `stacks`, a count of its `tensors` or a `trace`. Returns the request's number."""
        self._requests[what] += 1
        write_json(self.folder / REQUEST_FILE, dict(self._requests))
        return self._requests[what]
