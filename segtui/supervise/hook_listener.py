"""Turns the reports of the hooks in a user's command into events."""

from __future__ import annotations

import contextlib
import shutil
import time
from pathlib import Path
from typing import Any

from segtui.inject import IMPORT_FILE
from segtui.inject.timeline import STEP_PARTS
from segtui.profiling.script.profile import TRACE, build_profile, keep_trace
from segtui.profiling.script.reports import LastPython, Report, Reports
from segtui.record.events import steady_time
from segtui.record.events.trust import Trust
from segtui.record.events.writer import EventWriter
from segtui.record.schema.profile import Traced
from segtui.record.storage.folder import RunFolder
from segtui.supervise.script_settings import ScriptSettings
from segtui.supervise.step_count import StepCount

PROFILE_S, LONGEST_PROFILE_S = 1.0, 120.0  # a profile is large, so an old run records it less often
FIRST_RANK_S = 5.0  # another rank may report first, and the curves would then start twice
# For a job that only predicts, by what it counts: the total of its samples, and those of its time.
MEASURED_BY = {
    "validation_batches": ("validation_samples", ("validation_data_s", "validation_s")),
    "calls": ("call_samples", ("call_s", "between_calls_s")),
}


class HookListener:
    def __init__(self, folder: Path, run: RunFolder, writer: EventWriter, steps: StepCount) -> None:
        self.reports, self._settings = Reports(folder), ScriptSettings(folder)
        self.stalled = False
        self._run, self._steps = run, steps
        self.began = 0.0  # when a process first imported torch
        self.last_python: LastPython | None = None  # known after the final poll
        self._writer = writer
        self._started, self._origin, self._profile_due = time.time(), time.monotonic(), 0.0
        self._followed: tuple[Path, str | None] | None = None
        self._totals: dict[str, float] = {}
        self._first_seen = 0.0
        self._profiled: object = None  # the totals that the latest profile was made from
        self._traced: tuple[object, Traced] = (None, {})
        self._stated: dict[str, Any] | None = None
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
            if self._take_trace(lead) or final or age >= self._profile_due:
                self._profile_due = age + min(max(PROFILE_S, age / 50), LONGEST_PROFILE_S)
                self._profile(trainers, final)
        self._settings.poll({pid for report in trainers for pid in (report.pid, report.parent)})
        if (settings := self._settings.of(lead)) != self._stated:
            self._stated = settings
            self._writer.emit("info", results={"settings": settings})
        if final:
            self._steps.finish()
            self.last_python = self.reports.last_python
            with contextlib.suppress(OSError):
                shutil.rmtree(self.reports.folder)

    def _take_trace(self, lead: Report) -> bool:
        if not lead.traced or (which := (lead.path, lead.traced["number"])) == self._traced[0]:
            return False
        self._traced = which, keep_trace(lead, self._run.artifacts / TRACE)
        self._writer.warn("trace", lead.traced.get("problem", ""))
        if self._traced[1]["trace"]:
            self._writer.emit("info", artifact=f"{self._run.artifacts.name}/{TRACE}")
        return True

    def _profile(self, trainers: list[Report], final: bool) -> None:
        """It describes steps, so it stays as it is while there are none: workers' samples go on in a stall."""
        state = [report.totals for report in trainers], self._traced[0]
        if (state != self._profiled or final) and not (self.stalled and self._profiled):
            self._profiled = state
            profile = build_profile(self.reports, self._started)
            if profile and trainers[0].unit == "steps":  # with those before a resume
                profile["steps"] = self._steps.count or profile["steps"]
            self._say(results={"profile": profile and {**profile, **self._traced[1]}})

    def _say(self, **facts: Any) -> None:
        if news := {name: value for name, value in facts.items() if value != self._said.get(name)}:
            self._said |= news
            self._writer.emit("info", **news)

    def _follow(self, lead: Report, trainers: list[Report]) -> None:
        """Ranks move in step, so one of them gives the curves. Only samples and memory add up over all."""
        unit = lead.unit or "steps"
        if unit == "steps":
            self._steps.take(lead, trainers)
        if self._followed != (lead.path, unit):
            self._followed, self._totals = (lead.path, unit), {}
        if lead.totals == self._totals:
            return
        gained = {name: value - (self._totals or lead.baseline)[name] for name, value in lead.totals.items()}
        self._totals = lead.totals
        event: dict[str, Any] = {"values": {} if lead.lr is None else {"lr": lead.lr}, "gauges": _gauges(trainers)}
        if not lead.predicts:
            event["done"] = self._steps.count if unit == "steps" else lead.totals[unit]
        name, parts = MEASURED_BY.get(unit, ("samples", STEP_PARTS))
        if gained[unit] > 0 and (seconds := sum(gained[part] for part in parts)) > 0:
            ranks = {report.rank or 0: report.totals[name] / report.totals[unit] for report in trainers}
            if own := ranks[lead.rank or 0]:
                event |= {"items": gained[name] * sum(ranks.values()) / own, "unit": "samples/s"}
            else:
                event |= {"items": gained[unit], "unit": "steps/s"}
            event["seconds"] = seconds
        self._writer.emit("metrics", **event, trust=Trust.BATCHES_SEEN if lead.predicts else Trust.HOOKED)


def _gauges(trainers: list[Report]) -> dict[str, float]:
    latest = {report.rank or 0: report.gauges for report in trainers}.values()
    return {name: sum(gauges.get(name, 0) for gauges in latest) for name in set().union(*latest)}
