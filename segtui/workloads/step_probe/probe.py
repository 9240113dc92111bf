"""Warm up, time some steps, and forecast the plan."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from segtui.errors import InputError, SegtuiError
from segtui.profiling.data_wait import DataWait
from segtui.profiling.device_use import DeviceUse
from segtui.profiling.forecast import ALWAYS_LEFT_OUT, Forecast, report_drift, report_forecast
from segtui.worker import timing
from segtui.worker.job import Job
from segtui.workloads.step_probe.forecast import total_steps
from segtui.workloads.step_probe.options import StepProbeOptions
from segtui.workloads.step_probe.targets import Target, build_target, loss_value

FEWEST_TIMED = 3
WARMUP_SHARE = 0.25  # of the time limit
STARVED_SHARE = 0.2


@dataclass(frozen=True)
class Step:
    seconds: float
    wait_s: float | None


def probe(options: StepProbeOptions, job: Job, batch_size: int) -> dict[str, Any]:
    device = job.device
    job.report.results(batch_size=batch_size, total_steps=total_steps(options, batch_size))

    job.report.phase("building")
    with DataWait().watching() as wait:
        target = build_target(options, device, batch_size)
        wait.seen = False  # a loader that is only opened here may be drained by a thread, whose waits can't be seen
        job.report.results(**target.facts)
        with DeviceUse(device).watching() as use:
            warmup = _take_steps(job, target, wait, use, None, options.warmup, options.time_limit_s * WARMUP_SHARE)
        _report_device(job, use)
        steps = _take_steps(job, target, wait, use, batch_size, options.iterations, options.time_limit_s)

    step = timing.summarize([each.seconds for each in steps])
    forecast = Forecast(total_steps(options, batch_size), step)
    return {
        **report_forecast(job, forecast, options.budget, "iterations or time_limit_s"),
        **_reference(options, forecast),
        "samples_per_s": batch_size / step.median,
        "timed_steps": len(steps),
        "warmup_s": sum(each.seconds for each in warmup),
        **_split(job, steps),
        "drift": report_drift(job, [each.seconds for each in steps], "warmup"),
        "leaves_out": [*target.leaves_out, *_left_out(options, use, batch_size), *ALWAYS_LEFT_OUT],
    }


def _take_steps(
    job: Job, target: Target, wait: DataWait, use: DeviceUse, items: int | None, count: int, limit_s: float
) -> list[Step]:
    """Steps with `items` are the timed ones. Those without are warm-up, and stay out of FPS and step time."""
    phase = "timing" if items else "warm-up"
    job.report.phase(phase, total=count, unit="steps")
    steps: list[Step] = []
    wait.take()
    try:
        for loss, seconds in timing.time_calls(target.step, job.device, count, limit_s, FEWEST_TIMED if items else 1):
            steps.append(Step(seconds, wait.take()))
            use.saw_loss(loss)
            value = loss_value(loss)
            times: dict[str, Any] = {"step_s": seconds, "data_wait_s": steps[-1].wait_s} if items else {}
            job.report.step(items=items, seconds=seconds, loss=value, **times)
            if value is None:
                job.report.warn("no-loss", "The step returns no loss, so nothing shows that it trains.")
            elif not math.isfinite(value):
                advice = "Mend the step first: arithmetic on NaN can run at another speed than real training."
                raise SegtuiError(f"The loss is {value} at {phase} step {len(steps)}.", advice, kind="non-finite-loss")
    except RuntimeError as error:
        if isinstance(error.__cause__, StopIteration):  # as it leaves a generator
            advice = "Have the step start its loader again when an epoch ends."
            raise InputError(f"The step ran out of data at {phase} step {len(steps) + 1}.", advice) from error
        raise
    job.report.progress(len(steps), len(steps))
    return steps


def _report_device(job: Job, use: DeviceUse) -> None:
    used, evidence = use.verdict()
    job.report.results(device=use.as_dict(), trained_parameters=use.trained_parameters)
    if used is None:
        job.report.warn("device-used", evidence)
    else:
        advice = "" if used else " Move the model and each batch to the `device` that the function is given."
        job.report.check("device-used", used, evidence + advice)
    if use.fallbacks:
        names = ", ".join(sorted(use.fallbacks))
        job.report.warn(
            "cpu-fallback", f"MPS lacks these operators, which fall back to the CPU and slow the step: {names}."
        )


def _reference(options: StepProbeOptions, forecast: Forecast) -> dict[str, Any]:
    if options.reference_hours is None:
        return {}
    reference_s = options.reference_hours * 3600
    figures = {"reference_s": reference_s, "times_reference": forecast.steps * forecast.step.median / reference_s}
    return figures | ({"reference_note": options.reference_note} if options.reference_note else {})


def _split(job: Job, steps: list[Step]) -> dict[str, float | None]:
    """Means, which add up. Waits come in bursts, so their median is often zero."""
    waits = [step.wait_s for step in steps if step.wait_s is not None]
    if not waits:
        job.report.warn(
            "data-wait", "The step uses no DataLoader or RingLoader, so data wait can't be told from compute."
        )
        return {"data_wait_s": None, "compute_s": None}
    total = sum(step.seconds for step in steps)
    if (share := sum(waits) / total) >= STARVED_SHARE:
        job.report.warn("data-wait", f"{share:.0%} of the step is spent waiting for data: try the loader-tune preset.")
    return {"data_wait_s": sum(waits) / len(steps), "compute_s": (total - sum(waits)) / len(steps)}


def _left_out(options: StepProbeOptions, use: DeviceUse, batch_size: int) -> list[str]:
    found = []
    if not use.optimizer_stepped:
        found.append("the optimiser (no torch optimiser took a step during warm-up)")
    if use.device.type != "cpu":
        found.append("overlap of one step with the next (each is synchronised, so very short steps look slower)")
    if options.dataset_size % batch_size and not options.drop_last:
        found.append("the saving on each epoch's smaller last batch (it counts as a full step)")
    return found
