"""The probe: search for a batch size if asked, time the script at one, forecast, and try loader settings."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from segtui.errors import SegtuiError
from segtui.inject import operators
from segtui.inject.stream import StreamReader
from segtui.profiling.batch_search import Search, search_batch_size
from segtui.profiling.forecast import ALWAYS_LEFT_OUT, report_forecast
from segtui.profiling.script.reports import Report
from segtui.profiling.script.runner import Measured, Script, ScriptFailed, ScriptRun, passing_signals_on
from segtui.record.schema.profile import Profile, Traced
from segtui.units import format_value, some_names
from segtui.worker.job import Job
from segtui.workloads.probe.options import ProbeOptions
from segtui.workloads.probe.tuning import tune

TRIAL_STEPS = 6  # the optimiser's state exists only after the first step, so the true peak comes later
STEPS_TO_TRACE = 2 + operators.STEPS  # with a warm-up


@passing_signals_on()
def run(options: ProbeOptions, job: Job) -> dict[str, Any]:
    job.report.results(guard=(guard := options.find_guard()))
    if options.guard == "off":
        job.report.warn(
            "unguarded", "With guard=off, the script could change existing files, and all that it saved is kept."
        )
    script = Script(
        options.command,
        job.artifacts,
        {"steps": options.steps, "time_limit_s": options.time_limit_s},
        options.batch_size,
        options.cwd,
        job.spec.device,
        guard,
        options.start_limit_s,
    )
    if options.searches:
        script = search_batch_size(script, _search(options, job), job)
    job.report.phase("timing the script", total=options.steps, unit="steps")
    timed = replace(script.ordered(trace=options.trace and options.steps is None), may_predict=True)
    measured = ScriptRun(timed).measure(_Follower(job).show)
    if measured.lead.predicts:
        return _predicting(options, job, measured)
    _report_files(job, measured)
    results = _forecast(options, job, measured, script.batch_size)
    job.report.results(**results)
    if options.trace and (options.steps or STEPS_TO_TRACE) >= STEPS_TO_TRACE:
        _add_trace(job, script, measured.profile)
    return results | (tune(options, job, script, measured) if options.tune else {})


def _add_trace(job: Job, script: Script, profile: Profile) -> None:
    """Only where the model is what takes the time. If the timing left no steps to trace, the script starts again."""
    if profile["verdict"] != "compute-bound":
        if trace := profile.get("trace"):
            Path(trace).unlink()
        profile.update({"operators": None, "layers": [], "traced_steps": 0, "trace": None})
        return
    if "trace" not in profile:
        job.report.phase("tracing operators")
        with contextlib.suppress(ScriptFailed, SegtuiError):  # the forecast stands without them
            again = ScriptRun(script.ordered(steps=STEPS_TO_TRACE - operators.STEPS, trace=True)).measure().profile
            profile.update(cast(Traced, {key: value for key, value in again.items() if key in Traced.__annotations__}))
    if trace := profile.get("trace"):
        job.report.artifact(Path(trace))


def _predicting(options: ProbeOptions, job: Job, measured: Measured) -> dict[str, Any]:
    lead, profile = measured.lead, measured.profile
    job.report.info(versions=lead.versions, **({"device": lead.device} if lead.device else {}))
    _report_changes(job, measured)
    until = "to its end" if lead.ended else "until start_limit_s"
    job.report.warn(
        "predicts", f"The script ran {until} and took no training step, so there is a speed but no forecast."
    )
    if options.budget:
        job.report.check("budget", False, "There is no forecast to hold against it.")
    speeds = {"steps_per_s": profile["steps_per_s"], "samples_per_s": profile["samples_per_s"]}
    return {**speeds, "startup_s": profile["startup_s"], "profile": profile}


def _search(options: ProbeOptions, job: Job) -> Search:
    def total_steps(size: int, measured: Measured) -> int | None:
        _report_files(job, measured)
        return _length(options, measured)[0]

    order = {"steps": min(options.steps or TRIAL_STEPS, TRIAL_STEPS)}
    return Search(order, total_steps, options.max_batch_size, options.margin, options.search_time_limit_s)


class _Follower:
    """Charts the script's progress and loss."""

    def __init__(self, job: Job) -> None:
        self._job, self._losses, self._steps = job, StreamReader(), 0.0

    def show(self, report: Report) -> None:
        if not report.predicts and (steps := report.totals[report.unit or "steps"]) != self._steps:
            self._steps = steps
            self._job.report.progress(steps)
        for _, loss in self._losses.news(report.losses):
            self._job.report.log(loss=loss)


def _length(options: ProbeOptions, measured: Measured) -> tuple[int | None, str]:
    """The steps of the whole run, and where that figure comes from."""
    plan = measured.lead.probe.get("plan", {})
    epoch = measured.profile["epoch_steps"] or plan.get("epoch_steps")
    if options.total_steps:
        return options.total_steps, "total_steps"
    if measured.lead.probe["ended_by"] == "script" and not options.epochs:
        return measured.profile["steps"], "the script, which ran to its end"
    if "steps" in plan and not options.epochs:
        return plan["steps"], f"read from {plan['source']}"
    if not epoch:
        return None, "unknown"
    epochs = options.epochs or plan.get("epochs")
    source = "as given" if options.epochs else f"read from {plan['source']}" if epochs else "assumed"
    return epoch * (epochs or 1), f"{epochs or 1:,} x {epoch:,} steps; the epochs are {source}"


def _forecast(options: ProbeOptions, job: Job, measured: Measured, size: int | None) -> dict[str, Any]:
    lead, profile, found = measured.lead, measured.profile, measured.lead.probe
    job.report.info(versions=lead.versions, **({"device": lead.device} if lead.device else {}))
    steps, source = _length(options, measured)
    forecast = report_forecast(job, measured.step_times, steps, options.budget, "--steps or time_limit_s", "--steps")
    if not steps:
        unknown = "The length of the run could not be read from the script: give it with --set total_steps=N."
        job.report.warn("length", unknown)
        if options.budget:
            job.report.check("budget", False, unknown)
    if source.endswith("assumed"):
        job.report.warn("length", "The forecast is for one epoch: give their number with --set epochs=N.")
    if found["prefetched"]:
        message = "Some timed steps used batches that were loaded ahead, so the data wait may be understated."
        job.report.warn("prefetched", message + " Raise --steps." * (found["ended_by"] == "steps"))
    samples = (profile["samples_per_s"] or 0) * (profile["step_s"] or 0) or size
    step_s, estimate, wait = forecast["step_s"]["median"], forecast["estimate_s"], profile["parts_s"].get("data")
    return {
        "batch_size": size or (lead.loader or {}).get("batch_size"),
        "total_steps": steps,
        "total_steps_from": source,
        **forecast,
        "steps_per_s": 1 / step_s,
        "samples_per_s": samples and samples / step_s,
        "timed_steps": len(found["step_times"]),
        "ended_by": found["ended_by"],
        "startup_s": profile["startup_s"],
        "warmup_s": found["warmup_s"],
        "data_wait_s": wait,
        "compute_s": None if wait is None else (profile["step_s"] or 0) - wait,
        "leaves_out": [*ALWAYS_LEFT_OUT, "the start of each epoch's loader, and early stopping"],
        "profile": profile,
        "forecast": f"The run's {steps:,} steps take about {format_value('estimate_s', estimate)}." if steps else None,
    }


def _report_changes(job: Job, measured: Measured) -> None:
    """Say what the script did, or tried to do, to the disk."""
    if spared := measured.changes.spared:
        job.report.warn("diverted", f"The script wrote to {some_names(spared)}. The probe left each as it was.")
    if dropped := measured.changes.dropped:
        message = f"The script saved {some_names(dropped)}. The probe kept none, so that no run resumes from one."
        job.report.warn("created", message)


def _report_files(job: Job, measured: Measured) -> None:
    _report_changes(job, measured)
    if measured.lead.probe["ended_by"] == "script":
        job.report.warn("ran-to-end", "The script ran to its end before the probe had to end it.")
    elif measured.lead.probe["crossed_epoch"]:
        job.report.warn("epoch-end", "An epoch was too short to time, so the script ran on past the end of one.")
