"""The step probe: its driver runs as a probed script does, and the plan is forecast from the steps that it times."""

from __future__ import annotations

import statistics
import sys
from typing import Any

from segtui.profiling.batch_search import Search, search_batch_size
from segtui.profiling.forecast import ALWAYS_LEFT_OUT, report_forecast
from segtui.profiling.script.runner import Script, ScriptRun, passing_signals_on
from segtui.worker.job import Job
from segtui.workloads.step_probe.options import StepProbeOptions

DRIVER = [sys.executable, "-P", "-X", "faulthandler", "-m", f"{__package__}.driver", "{batch_size}"]
# The optimiser's state exists only after the first step, and 30 more drain what loader workers fetched ahead.
TRIAL = {"trial": {"warmup": 1, "iterations": 30, "time_limit_s": 2}}
STARVED_SHARE = 0.2


@passing_signals_on()
def run(options: StepProbeOptions, job: Job) -> dict[str, Any]:
    attempt = next(each for each in job.folder.attempts() if (each.rank, each.number) == (job.shard, job.attempt))
    order = {"run": str(job.folder.path), "attempt": str(attempt.path)}
    # There is no guard: the user wrote the step for this, so what it writes to disk is meant to stay.
    script = Script(DRIVER, job.artifacts, order, options.batch_size, is_driver=True)
    if options.find_batch_size:
        limits = (options.max_batch_size, options.margin, options.search_time_limit_s, options.dataset_size)
        script = search_batch_size(script, Search(TRIAL, lambda size, _: options.total_steps(size), *limits), job)
    size = script.batch_size or options.batch_size
    steps = options.total_steps(size)
    job.report.results(batch_size=size, total_steps=steps)
    found = ScriptRun(script).measure().lead.probe
    seconds, leaves_out = found["step_times"], found["leaves_out"]
    if options.dataset_size % size and not options.drop_last:
        leaves_out.append("the saving on each epoch's smaller last batch (it counts as a full step)")
    forecast = report_forecast(job, seconds, steps, options.budget, "iterations or time_limit_s", "warmup")
    return {
        **forecast,
        **_reference(options, forecast["estimate_s"]["median"]),
        "samples_per_s": size / forecast["step_s"]["median"],
        "timed_steps": len(seconds),
        "warmup_s": found["warmup_s"],
        **_split(job, statistics.fmean(seconds), found["data_wait_s"]),
        "leaves_out": [*leaves_out, *ALWAYS_LEFT_OUT],
    }


def _reference(options: StepProbeOptions, estimate_s: float) -> dict[str, Any]:
    if options.reference_hours is None:
        return {}
    reference_s = options.reference_hours * 3600
    figures = {"reference_s": reference_s, "times_reference": estimate_s / reference_s}
    return figures | ({"reference_note": options.reference_note} if options.reference_note else {})


def _split(job: Job, step_s: float, wait_s: float | None) -> dict[str, float | None]:
    """Both times are means, which add up. Waits come in bursts, so their median is often zero."""
    if wait_s is None:
        job.report.warn(
            "data-wait", "The step uses no DataLoader or RingLoader, so data wait can't be told from compute."
        )
    elif (share := wait_s / step_s) >= STARVED_SHARE:
        job.report.warn("data-wait", f"{share:.0%} of the step is spent waiting for data: try the loader-tune preset.")
    return {"data_wait_s": wait_s, "compute_s": None if wait_s is None else step_s - wait_s}
