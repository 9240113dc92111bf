"""Tries loader settings on the unedited script. Each run is a fresh process, and only those count as repeats."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from segtui.errors import InputError
from segtui.metrics import ratios
from segtui.profiling.script.runner import Measured, Script, ScriptFailed, ScriptRun
from segtui.system.machine import usable_cores
from segtui.units import format_number
from segtui.worker.job import Job
from segtui.workloads.probe.options import ProbeOptions

MOST_WORKERS = 32
WORTH_MORE = 1.05  # a setting that asks for more must be this much faster than a plainer one


@dataclass
class Candidate:
    settings: dict[str, Any]  # those that differ from the script's own
    speeds: list[float] = field(default_factory=list)  # steps a second, one for each process
    waits: list[float] = field(default_factory=list)
    error: str | None = None

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items()) or "as written"


def _speed(measured: Measured) -> float:
    """Steps a second over a whole epoch, with the wait at its start, during which every worker loads one batch."""
    step_s, profile = statistics.fmean(measured.step_times), measured.profile
    restart_s, steps = measured.lead.probe.get("restart_s"), profile["epoch_steps"]
    if restart_s is None or not steps:
        return 1 / step_s
    ready = min(max((profile["loader"] or {})["num_workers"], 1), steps)
    return steps / (restart_s + step_s * (steps - ready * (profile["data_wait_share"] or 0)))


def _worker_counts(options: ProbeOptions, ranks: int) -> list[int]:
    most = min(max(2 * usable_cores() // ranks, 2), MOST_WORKERS)
    return sorted(set(options.tune_workers)) or [count for count in (0, 2, 4, 8, 16, 32) if count <= most]


def _variations(best: Candidate, own: Mapping[str, Any], on_gpu: bool) -> list[Candidate]:
    settings = {**own, **best.settings}
    changes: list[dict[str, Any]] = []
    if settings["num_workers"]:
        changes.append({"prefetch_factor": 2 * (settings["prefetch_factor"] or 2)})
        changes += [{"persistent_workers": True}] * (not settings["persistent_workers"])
    if on_gpu:
        changes.append({"pin_memory": not settings["pin_memory"]})
    return [Candidate(best.settings | change) for change in changes]


def _plainest_of_the_fast(candidates: list[Candidate]) -> Candidate:
    speeds = [(each, ratios.typical(each.speeds).value) for each in candidates if each.speeds and not each.error]
    fastest = max(speed for _, speed in speeds)
    return next(each for each, speed in speeds if speed * WORTH_MORE >= fastest)


def _row(candidate: Candidate, baseline: Candidate) -> dict[str, Any]:
    row: dict[str, Any] = {"setting": candidate.label, "steps_per_s": None, "ratio": None}
    if candidate.error:
        return row | {"verdict": f"failed: {candidate.error}", "data_wait_share": None}
    speed, ratio = ratios.typical(candidate.speeds), ratios.ratio(candidate.speeds, baseline.speeds)
    compared = candidate is not baseline
    return row | {
        "steps_per_s": {"median": speed.value, "low": speed.low, "high": speed.high},
        "ratio": {"median": ratio.value, "low": ratio.low, "high": ratio.high} if compared else None,
        "verdict": ratios.verdict(ratio) if compared else "baseline",
        "data_wait_share": statistics.fmean(candidate.waits),
    }


def _recommend(candidates: list[Candidate]) -> str:
    baseline = candidates[0]
    proven = [
        each
        for each in candidates[1:]
        if not each.error and ratios.verdict(ratios.ratio(each.speeds, baseline.speeds)) == ratios.FASTER
    ]
    if not proven:
        few = " An interval needs tune_repeats of 2 or more." * (len(baseline.speeds) < 2)
        return f"No setting was clearly faster than the script's own.{few}"
    best = _plainest_of_the_fast(proven)
    ratio = ratios.ratio(best.speeds, baseline.speeds)
    figures = f"{format_number(ratio.value)} times as fast ({format_number(ratio.low)} to {format_number(ratio.high)})"
    return f"Give the DataLoader {best.label}: {figures}."


def tune(options: ProbeOptions, job: Job, script: Script, first: Measured) -> dict[str, Any]:
    """Worker counts first, and then prefetching, persistence and pinning with the best of them."""
    if (own := first.profile["loader"]) is None:
        raise InputError("The script trains from no DataLoader, so there is nothing to tune.", "Leave out tune.")

    def measure(candidate: Candidate) -> None:
        job.report.phase(f"trying {candidate.label}, run {len(candidate.speeds) + 1} of {options.tune_repeats}")
        try:
            measured = ScriptRun(script.ordered(loader=candidate.settings, time_restart=True)).measure()
        except (ScriptFailed, InputError) as error:
            if not candidate.settings:
                raise
            candidate.error = str(error)[:200]
        else:
            candidate.speeds.append(_speed(measured))
            candidate.waits.append(measured.profile["data_wait_share"] or 0)

    counts = _worker_counts(options, max(len(first.profile["ranks"]), 1))
    candidates = [Candidate({}), *(Candidate({"num_workers": n}) for n in counts if n != own["num_workers"])]
    for candidate in candidates:
        measure(candidate)
    candidates += _variations(_plainest_of_the_fast(candidates), own, str(first.lead.device).startswith("cuda"))
    for repeat in range(1, options.tune_repeats + 1):  # in turns, so that a change in the machine's load hits all
        for candidate in candidates:
            if len(candidate.speeds) < repeat and not candidate.error:
                measure(candidate)
    if first.lead.probe["dataset_size"] is None:
        message = "If the dataset is an IterableDataset, check that it splits its data among the workers."
        job.report.warn("iterable", message)
    return {"tuning": [_row(each, candidates[0]) for each in candidates], "recommendation": _recommend(candidates)}
