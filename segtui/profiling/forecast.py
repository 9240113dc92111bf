"""From the time of a step to the time of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Forecast:
    steps: int
    step: Timing

    @property
    def uneven(self) -> bool:
        """A plan pays for its slow steps too, and the median hides them."""
        return self.step.mean > UNEVEN * self.step.median

    @property
    def mean_s(self) -> float:
        return self.steps * self.step.mean

    @property
    def estimate_s(self) -> dict[str, float | None]:
        return self.step.interval(self.steps)

    def against(self, budget_s: float) -> tuple[bool, str]:
        """Whether the plan fits the budget, and a sentence that says how well."""
        expected_s = self.mean_s if self.uneven else self.steps * self.step.median
        fits = expected_s <= budget_s
        message = (
            f"{self.steps:,} steps take about {format_duration(expected_s)}{' at the mean step time' * self.uneven}, "
            f"{'within' if fits else 'over'} the budget of {format_duration(budget_s)}."
        )
        low, high = self.estimate_s["low"], self.estimate_s["high"]
        if low is not None and high is not None and low <= budget_s < high:
            message += f" It is close: the range is {format_duration(low)} to {format_duration(high)}."
        elif not fits:
            message += f" About {int(self.steps * budget_s / expected_s):,} steps would fit."
        return fits, message


def report_forecast(job: Job, forecast: Forecast, budget_s: float | None, more_steps: str) -> dict[str, Any]:
    """Check the budget and warn of a weak forecast. `more_steps` names the options that time more of them."""
    step = forecast.step
    if budget_s is not None:
        job.report.check("budget", *forecast.against(budget_s))
    if step.confidence is None or step.confidence < timing.CONFIDENCE:
        span = "there is no range" if step.count == 1 else "the range is just the fastest and the slowest"
        advice = f"Raise {more_steps} for a 95% interval."
        job.report.warn("few-steps", f"Only {step.count} of the 6 steps needed were timed, so {span}. {advice}")
    if forecast.uneven:
        job.report.warn(
            "uneven",
            f"Some steps were much slower than the rest (up to {format_duration(step.max)}). "
            f"If that recurs, the plan takes {format_duration(forecast.mean_s)}.",
        )
    return {"step_s": step.interval(), "estimate_s": forecast.estimate_s, "estimate_at_mean_s": forecast.mean_s}


def report_drift(job: Job, seconds: Sequence[float], longer_warmup: str) -> dict[str, Any]:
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
