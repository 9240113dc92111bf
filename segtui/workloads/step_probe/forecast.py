"""From the time of a step to the time of a plan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from segtui.units import format_duration
from segtui.workloads.step_probe.options import StepProbeOptions

if TYPE_CHECKING:
    from segtui.worker.timing import Timing

UNEVEN = 1.15  # a mean this far above the median is more than jitter


def total_steps(options: StepProbeOptions, batch_size: int) -> int:
    whole, rest = divmod(options.dataset_size, batch_size)
    return (whole + bool(rest and not options.drop_last)) * options.epochs * options.configs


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
