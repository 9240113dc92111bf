"""A script's profile: its step and the step's parts, a verdict, and the lines where the time goes."""

from __future__ import annotations

import contextlib
import linecache
import math
import shutil
import statistics
from pathlib import Path

from segtui.inject.frames import Place
from segtui.inject.timeline import STEP_PARTS
from segtui.profiling.script.advice import advice_for
from segtui.profiling.script.reports import Report, Reports, seconds_by_place
from segtui.profiling.script.split import TIMED, Split, splits_by_rank
from segtui.profiling.script.verdict import judge
from segtui.record.schema.profile import HotLine, Profile, RankProfile, Traced
from segtui.record.secrets.marks import redact

MOST_LINES, LEAST_LINE_SHARE = 8, 0.01
MOST_RANKS = 64
TRACE = "trace.json"
COUNTED = {
    "steps": "optimiser steps",
    "backwards": "backward passes",
    "validation_batches": "batches",
    "calls": "model calls",
}


def source_line(file: str, line: int) -> str:
    return redact(linecache.getline(file, line).strip())[:200]


def hot_lines(reports: Reports, wait_share: float | None = None) -> list[HotLine]:
    """Shares of the training thread's time. What it spent waiting for workers goes to the lines that they were at.

    `wait_share` is that of the waiting, where it has been timed. The samples would give it only roughly.
    """
    trainers, workers = reports.trainers, reports.worker_seconds
    own, waits = (seconds_by_place(getattr(report, name) for report in trainers) for name in ("lines", "waits"))
    whole_s, waited_s, stretch = _sampled_s(trainers), float(waits.total()), 1.0
    if wait_share is not None and workers and 0 < waited_s < whole_s:
        waited_s, stretch = wait_share * whole_s, (1 - wait_share) * whole_s / (whole_s - waited_s)
    found: list[tuple[float, Place, bool]] = [
        (seconds * stretch, place, False) for place, seconds in (own if workers else own + waits).items()
    ]
    found += [(waited_s * seconds / workers.total(), place, True) for place, seconds in workers.items()]
    return _hottest(found, trainers)


def _queued_share(trainers: list[Report], splits: list[Split]) -> float | None:
    """Where timed queues are all that the loop waits for."""
    queued_s = sum(report.timed["queued_s"] for report in trainers)
    if not queued_s or any(report.loader for report in trainers) or any(each.data_source != TIMED for each in splits):
        return None
    whole_s = sum(each.in_steps_s + each.validation_s + each.between_s for each in splits)
    return min(queued_s / whole_s, 1) if whole_s else None


def _sampled_s(trainers: list[Report]) -> float:
    return sum(sum(report.activities.values()) for report in trainers)


def _hottest_outside(trainers: list[Report]) -> HotLine | None:
    """On a GPU, a line that reads a value is only where the host waits for the step."""
    places = seconds_by_place(report.outside for report in trainers)
    lines = _hottest([(seconds, place, False) for place, seconds in places.items()], trainers)
    on_gpu = str(trainers[0].device).startswith("cuda")
    return next((line for line in lines if not (on_gpu and ".item()" in line["code"])), None)


def _hottest(found: list[tuple[float, Place, bool]], trainers: list[Report]) -> list[HotLine]:
    whole_s = _sampled_s(trainers)
    return [
        {
            "file": place.file,
            "line": place.line,
            "share": round(seconds / whole_s, 4),
            "function": place.function,
            "code": source_line(place.file, place.line),
            "in_worker": in_worker,
        }
        for seconds, place, in_worker in sorted(found, reverse=True)[:MOST_LINES]
        if whole_s and seconds / whole_s >= LEAST_LINE_SHARE
    ]


def _rank_row(split: Split) -> RankProfile:
    steps = split.timed_steps
    return {
        "rank": split.rank or 0,
        "steps": split.steps,
        "step_s": split.in_steps_s / steps if steps else None,
        "own_s": split.own_s if steps else None,
        "data_wait_share": split.parts["data_s"] / split.in_steps_s if split.data_source and steps else None,
    }


def epoch_steps(report: Report) -> int | None:
    """Steps in an epoch: fewer than its batches where gradients are accumulated.

    Unknown where loaders of different lengths feed the steps, or where all batches were read before the first.
    """
    if not (batches := (report.loader or {}).get("batches")):
        return None
    if (unit := report.unit or "steps") == "validation_batches":
        return int(batches)
    totals = report.timed if report.timed[unit] else report.totals
    if not totals["batches"] or totals["unmatched"] >= totals[unit] / 2:
        return None
    per_step = totals["batches"] / totals[unit]
    if per_step > 1 and report.totals["batches"] >= batches:  # it has shown what it does with an epoch's last few
        return max(round(batches * report.totals[unit] / report.totals["batches"]), 1)
    return math.ceil(batches / round(per_step)) if per_step >= 0.75 else round(batches / per_step)


def keep_trace(report: Report, trace: Path) -> Traced:
    """What a process found under the profiler, as fields of its profile. Its trace is moved to `trace`."""
    found, saved = report.traced, None
    if found.get("trace"):
        with contextlib.suppress(OSError):
            saved = str(shutil.move(report.path.with_suffix(".trace"), trace))
    return {
        "operators": found.get("operators"),
        "layers": found.get("layers", []),
        "traced_steps": found.get("steps", 0),
        "trace": saved,
    }


def build_profile(reports: Reports, started: float | None) -> Profile | None:
    """None until a process has taken a step. `started` is when the job did."""
    if not (trainers := reports.trainers):
        return None
    splits = splits_by_rank(trainers)
    timed = [split for split in splits if split.timed_steps > 0 and split.in_steps_s > 0]
    lead = max(trainers, key=lambda report: (-(report.rank or 0), report.began))
    verdict = judge(timed)
    first_step = trainers[0].first_step
    profile: Profile = {
        "steps": max(split.steps for split in splits),
        "counted": COUNTED[lead.unit or "steps"],
        "step_s": None,
        "steps_per_s": None,
        "samples_per_s": None,
        "data_wait_share": None,
        "data_wait_source": None,
        "parts_s": {},
        "outside_s": {},
        "startup_s": first_step - started if first_step and started else None,
        "epoch_steps": epoch_steps(lead),
        "loader": lead.loader,
        "lr": lead.lr,
        "device": lead.device,
        "verdict": verdict.name,
        "reason": verdict.reason,
        "hot_lines": hot_lines(reports, _queued_share(trainers, timed)),
        "advice": [],
        "ranks": [_rank_row(split) for split in splits[:MOST_RANKS]] if len(splits) > 1 else [],
        "slow_rank": verdict.slow.rank if verdict.slow else None,
        "operators": None,
    }
    if timed:
        means = {part: statistics.fmean(each.parts[part] / each.timed_steps for each in timed) for part in STEP_PARTS}
        step_s, source = sum(means.values()), timed[0].data_source
        profile["step_s"], profile["steps_per_s"] = step_s, 1 / step_s
        profile["samples_per_s"] = sum(split.samples / split.in_steps_s for split in timed) or None
        profile["data_wait_share"], profile["data_wait_source"] = means["data_s"] / step_s if source else None, source
        profile["parts_s"] = {
            name.removesuffix("_s"): seconds if source or name != "data_s" else None for name, seconds in means.items()
        }
        profile["outside_s"] = {"validation": timed[0].validation_s, "between_epochs": timed[0].between_s}
        profile["advice"] = advice_for(profile, verdict.slow or timed[0], _hottest_outside(trainers))
    return profile
