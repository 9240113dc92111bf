"""From the time of a step to the time of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from segtui.units import format_duration
from segtui.worker import timing
from segtui.worker.job import Job
from segtui.worker.timing import Timing

UNEVEN = 1.15  # a mean this far above the median is more than jitter
ALWAYS_LEFT_OUT = (
    "start-up, validation, checkpoints and logging",
    "slowing from heat or other jobs over hours (the range covers step-to-step noise only)",
)


def _is_uneven(step: Timing) -> bool:
    """A plan pays for its slow steps too, and the median hides them."""
    return step.mean > UNEVEN * step.median


def _against_budget(steps: int, step: Timing, budget_s: float) -> tuple[bool, str]:
    """Whether the plan fits the budget, and a sentence that says how well."""
    expected_s = steps * (step.mean if _is_uneven(step) else step.median)
    fits = expected_s <= budget_s
    message = (
        f"{steps:,} steps take about {format_duration(expected_s)}{' at the mean step time' * _is_uneven(step)}, "
        f"{'within' if fits else 'over'} the budget of {format_duration(budget_s)}."
    )
    if step.low is not None and step.high is not None and steps * step.low <= budget_s < steps * step.high:
        low, high = format_duration(steps * step.low), format_duration(steps * step.high)
        message += f" It is close: the range is {low} to {high}."
    elif not fits:
        message += f" About {int(steps * budget_s / expected_s):,} steps would fit."
    return fits, message


def report_forecast(
    job: Job, seconds: Sequence[float], steps: int | None, budget_s: float | None, more_steps: str, longer_warmup: str
) -> dict[str, Any]:
    """Forecast a plan of `steps` from the `seconds` of a few, check the budget, and warn of a weak forecast.

    `more_steps` and `longer_warmup` name the options that a warning tells the user to raise.
    """
    step, drift = timing.summarize(seconds), _report_drift(job, seconds, longer_warmup)
    results = {"step_s": step.interval(), "estimate_s": None, "estimate_at_mean_s": None, "drift": drift}
    if not steps:
        return results
    if budget_s is not None:
        job.report.check("budget", *_against_budget(steps, step, budget_s))
    if step.confidence is None or step.confidence < timing.CONFIDENCE:
        span = "there is no range" if step.count == 1 else "the range is just the fastest and the slowest"
        advice = f"Raise {more_steps} for a 95% interval."
        job.report.warn("few-steps", f"Only {step.count} of the 6 steps needed were timed, so {span}. {advice}")
    if _is_uneven(step):
        job.report.warn(
            "uneven",
            f"Some steps were much slower than the rest (up to {format_duration(step.max)}). "
            f"If that recurs, the plan takes {format_duration(steps * step.mean)}.",
        )
    return results | {"estimate_s": step.interval(steps), "estimate_at_mean_s": steps * step.mean}


def _report_drift(job: Job, seconds: Sequence[float], longer_warmup: str) -> dict[str, Any]:
    drift = timing.drift(seconds)
    if drift and drift.drifting:
        trend, advice = (
            ("rose", "Look for heat, a leak or another job.")
            if drift.change > 0
            else ("fell", f"Raise {longer_warmup}.")
        )
        job.report.warn(
            "drift", f"Step time is still drifting: it {trend} {abs(drift.change):.0%} while timed. {advice}"
        )
    return {"drifting": drift and drift.drifting, "change": drift and drift.change}
