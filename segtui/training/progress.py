"""How far training has come, and when it is over."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """Counted over all attempts of a run, and saved with the weights."""

    data: str  # a digest: with other data, the rest of this would mean something else
    steps: int = 0
    loop_s: float = 0.0  # in the loop, validation and saving included
    timed_samples: int = 0
    timed_s: float = 0.0  # in steps alone
    epoch_s: list[float] = field(default_factory=list)
    validation_due: bool = False
    scores: dict[str, Any] = field(default_factory=dict)  # what the task must remember, such as its best score

    @property
    def samples_per_s(self) -> float | None:
        return self.timed_samples / self.timed_s if self.timed_s else None


@dataclass(frozen=True)
class StepSchedule:
    total_steps: int
    milestone_steps: int

    def share(self, progress: Progress) -> float:
        return progress.steps / self.total_steps

    def milestones(self, progress: Progress) -> int:
        return progress.steps // self.milestone_steps


@dataclass(frozen=True)
class TimeSchedule:
    seconds: float
    milestone_count: int
    least_steps: int  # so that even a budget that encoding used up gives a model
    total_steps: None = None  # the clock decides

    def share(self, progress: Progress) -> float:
        return min(progress.loop_s / self.seconds, progress.steps / self.least_steps, 1)

    def milestones(self, progress: Progress) -> int:
        return int(self.share(progress) * self.milestone_count)


# Training ends when `share` reaches 1. `milestones` counts the points for saving and validating that have been passed.
Schedule = StepSchedule | TimeSchedule
