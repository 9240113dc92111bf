"""Turns the reports of the hooks in a user's command into events."""

from __future__ import annotations

import contextlib
import shutil
import time
from pathlib import Path
from typing import Any

from segtui.inject import IMPORT_FILE
from segtui.inject.timeline import STEP_PARTS
from segtui.profiling.script.profile import build_profile
from segtui.profiling.script.reports import LastPython, Report, Reports
from segtui.record.events import steady_time
from segtui.record.events.lines import Aggregate
from segtui.record.events.writer import EventWriter
from segtui.record.state.attempt import Trust

PROFILE_S, LONGEST_PROFILE_S = 1.0, 120.0  # a profile is large, so an old run records it less often
FIRST_RANK_S = 5.0  # another rank may report first, and the curves would then start twice


class HookListener:
    def __init__(self, folder: Path, writer: EventWriter) -> None:
        self.reports = Reports(folder)
        self.began = 0.0  # when a process first imported torch
        self.last_python: LastPython | None = None  # known after the final poll
        self._writer = writer
        self._started, self._origin, self._profile_due = time.time(), time.monotonic(), 0.0
        self._followed: tuple[Path, str | None] | None = None
        self._totals: dict[str, float] = {}
        self._loss_window, self._first_seen = 0, 0.0
        self._said: dict[str, Any] = {}
        self._import_mark: int | None = None

    def _notice_imports(self) -> None:
        with contextlib.suppress(OSError):
            path = self.reports.folder / IMPORT_FILE
            if self._import_mark is None:
                path.touch()
            before, self._import_mark = self._import_mark, path.stat().st_mtime_ns
            if before not in (None, self._import_mark):
                self._say(imported_at=steady_time.now())

    def poll(self, final: bool = False) -> None:
        self.reports.poll()
        everyone, trainers = self.reports.all, self.reports.trainers
        lead = max(trainers, key=lambda report: (-(report.rank or 0), report.began), default=None)
        if not lead:
            self._notice_imports()
        if everyone:
            self.began = self.began or everyone[0].began
            self._say(versions=(lead or everyone[0]).versions)
        if off := {hook: error for report in everyone for hook, error in report.off.items()}:
            said = " ".join(f"The {hook} hook failed and turned itself off ({error})." for hook, error in off.items())
            self._say(warning={"key": "hooks", "message": f"{said} The job is not affected."})
        if lead:
            if lead.device:
                self._say(device=lead.device)
            age = time.monotonic() - self._origin
            self._first_seen = self._first_seen or age
            if final or not lead.rank or age - self._first_seen > FIRST_RANK_S:
                self._follow(lead, trainers)
            if final or age >= self._profile_due:
                self._profile_due = age + min(max(PROFILE_S, age / 50), LONGEST_PROFILE_S)
                self._say(results={"profile": build_profile(self.reports, self._started)})
        if final:
            self.last_python = self.reports.last_python
            with contextlib.suppress(OSError):
                shutil.rmtree(self.reports.folder)

    def _say(self, **facts: Any) -> None:
        if news := {name: value for name, value in facts.items() if value != self._said.get(name)}:
            self._said |= news
            self._writer.emit("info", **news)

    def _follow(self, lead: Report, trainers: list[Report]) -> None:
        """Ranks move in step, so one of them gives the curves. Only samples and memory add up over all."""
        unit, predicts = lead.unit or "steps", lead.unit == "validation_batches"
        if self._followed != (lead.path, unit):
            if not self._followed or self._followed[0] != lead.path:
                self._loss_window = 0
            self._followed, self._totals = (lead.path, unit), {}
        if lead.totals == self._totals and (not lead.losses or lead.losses[-1][0] == self._loss_window):
            return
        gained = {name: value - (self._totals or lead.baseline)[name] for name, value in lead.totals.items()}
        self._totals = lead.totals
        event: dict[str, Any] = {"values": self._values(lead), "gauges": _gauges(trainers)}
        if not predicts:
            event["done"] = lead.totals[unit]
        parts = ("validation_data_s", "validation_s") if predicts else STEP_PARTS
        if gained[unit] > 0 and (seconds := sum(gained[part] for part in parts)) > 0:
            name = "validation_samples" if predicts else "samples"
            ranks = {report.rank or 0: report.totals[name] / report.totals[unit] for report in trainers}
            if own := ranks[lead.rank or 0]:
                event |= {"items": gained[name] * sum(ranks.values()) / own, "unit": "samples/s"}
            else:
                event |= {"items": gained[unit], "unit": "steps/s"}
            event["seconds"] = seconds
        self._writer.emit("metrics", **event, trust=Trust.BATCHES_SEEN if predicts else Trust.HOOKED)

    def _values(self, lead: Report) -> dict[str, Any]:
        loss = Aggregate()
        for number, window in lead.losses:
            if number > self._loss_window:
                self._loss_window = number
                loss.extend(Aggregate.load(window))
        return ({"loss": loss.dump()} if loss.count else {}) | ({} if lead.lr is None else {"lr": lead.lr})


def _gauges(trainers: list[Report]) -> dict[str, float]:
    latest = {report.rank or 0: report.gauges for report in trainers}.values()
    return {name: sum(gauges.get(name, 0) for gauges in latest) for name in set().union(*latest)}
