"""How long a run may take, and how that is divided among encoding, training and scoring."""

from __future__ import annotations

import math
from dataclasses import dataclass

from segtui.training.progress import Schedule, StepSchedule, TimeSchedule
from segtui.worker.reporter import Reporter

SCORING_SHARE = 0.25  # of the time, at most, for encoding the held-out images and scoring them four times
LEAST_SCORING_S = 30.0  # or all of a shorter run's time: it overruns, rather than score a handful of images
LATEST_SHARE = 0.55  # of the time: encoding ends here, however many images are left
LEAST_SHARE = 0.3  # of the time is for encoding training images, however long the held-out ones took
VIEWS_SHARE, SLICE_VIEWS_SHARE = 0.3, 0.45  # of the time: further views of the training images are encoded until then
VALIDATIONS = 12  # at most, in one run
VALIDATION_SHARE = 0.06  # of the time
FITTING_SHARE = 0.03  # of the time, to fit the rules of objects to the last weights
SAVING_S = 1.5
NOTABLE_OVERRUN = 0.1  # of the time
LEAST_STEPS = 10


@dataclass(frozen=True)
class Budget:
    train_time: float
    epochs: int | None = None  # such a run must repeat exactly, so nothing in it may depend on a clock

    @property
    def seconds(self) -> float:
        return math.inf if self.epochs else self.train_time

    @property
    def held_out_s(self) -> float:
        return max(SCORING_SHARE * self.seconds, min(LEAST_SCORING_S, self.seconds))

    def views_s(self, of_slices: bool) -> float:
        """Scans are few and much alike, so their views are worth more."""
        return (SLICE_VIEWS_SHARE if of_slices else VIEWS_SHARE) * self.seconds

    def encoding_s(self, spent_s: float, from_nothing: bool = False) -> float:
        """What is left for the training images, once the held-out ones have taken `spent_s`.

        A network that learns `from_nothing` needs steps more than it needs further images.
        """
        return max(0 if from_nothing else LATEST_SHARE * self.seconds - spent_s, LEAST_SHARE * self.seconds)

    def schedule(
        self, epoch_steps: int, encode_s: float, scoring_s: float, report: Reporter, fits: bool = False
    ) -> Schedule:
        if self.epochs:
            return StepSchedule(self.epochs * epoch_steps, math.ceil(self.epochs / VALIDATIONS) * epoch_steps)
        # The last weights are scored after the loop's time is up, and then the best ones for the review.
        left_s = (1 - FITTING_SHARE * fits) * self.seconds - encode_s - 2.2 * scoring_s - SAVING_S
        validations = VALIDATION_SHARE * self.seconds / max(scoring_s, 1e-3)
        seconds = max(left_s, self.seconds / 4)
        if (over_s := seconds - left_s) > max(NOTABLE_OVERRUN * self.seconds, SAVING_S):
            message = f"Encoding and scoring leave too little of train_time, so the run takes about {over_s:.0f} s"
            report.warn("overrun", f"{message} longer. Raise train_time, or lower scale.")
        return TimeSchedule(seconds, int(min(max(validations, 2), VALIDATIONS)), LEAST_STEPS)
