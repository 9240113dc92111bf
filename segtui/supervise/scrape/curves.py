"""Keeps a curve to one kind of value: scripts print a step's loss, an epoch's sum and a test's mean under one name."""

from __future__ import annotations

from collections import Counter

from segtui.record.events.names import LossName, is_measured, is_training_loss, loss_rank, split_of

MOST_REMEMBERED = 512
TIMES_TO_TRUST = 2  # a name must come this often before it is taken to be a regular one


class Curves:
    def __init__(self) -> None:
        self._loss = LossName()
        self._stepped: Counter[str] = Counter()  # the results that came with a training step
        self._losses: Counter[str] = Counter()

    @property
    def started(self) -> bool:
        return bool(self._losses)

    def name(self, metrics: dict[str, float], *, stepped: bool, whole: bool = False) -> dict[str, float]:
        """The metrics under the names of their charts.

        `stepped` says that they came with a training step, and `whole` that they are all that a progress bar shows.
        """
        results = [name for name in metrics if is_measured(name) and not split_of(name)]
        if len(self._stepped) + len(self._losses) < MOST_REMEMBERED:
            self._losses.update(filter(is_training_loss, results))
            self._stepped.update(results if stepped else ())
        if not stepped:
            metrics = {f"other_{name}" if self._taken(name) else name: value for name, value in metrics.items()}
            if self._stepped[self._loss.chosen or ""] >= TIMES_TO_TRUST:
                return metrics
        named = self._loss.rename(metrics)
        if self._loss.chosen is None and len(self._losses) == 1:
            # A job's only loss is charted as `loss`, but only once later lines are unlikely to bring a second one.
            ((only, count),) = self._losses.items()
            if only in named and (whole or count >= TIMES_TO_TRUST):
                return {"loss": named[only], **named}
        return named

    def _taken(self, name: str) -> bool:
        """Whether the curve of this name belongs to training steps, so that other values must keep out of it."""
        if self._stepped[name] >= TIMES_TO_TRUST:
            return True
        if name != "loss" or (chosen := self._loss.chosen) is None or chosen == name:
            return False
        # A `loss` printed between steps may replace an average such as `avg_loss`, but never a `train_loss`.
        return self._stepped[chosen] >= TIMES_TO_TRUST or not (loss_rank(chosen) or (True,))[0]
