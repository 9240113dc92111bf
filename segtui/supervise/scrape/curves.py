"""Keeps a curve to one kind of value: scripts print a step's loss, an epoch's sum and a test's mean under one name."""

from __future__ import annotations

from collections import Counter

from segtui.record.events.names import LossName, is_measured, is_training_loss, loss_rank, split_of

MOST_REMEMBERED = 512
HABIT = 2  # sightings


class Curves:
    def __init__(self) -> None:
        self._loss = LossName()
        self._stepped: Counter[str] = Counter()  # the results that came with a training step
        self._losses: Counter[str] = Counter()

    @property
    def started(self) -> bool:
        return bool(self._losses)

    def name(self, metrics: dict[str, float], *, stepped: bool, whole: bool = False) -> dict[str, float]:
        """The names to chart under. `stepped` values came with a training step; `whole` are all that a bar shows."""
        results = [name for name in metrics if is_measured(name) and not split_of(name)]
        if len(self._stepped) + len(self._losses) < MOST_REMEMBERED:
            self._losses.update(filter(is_training_loss, results))
            self._stepped.update(results if stepped else ())
        if not stepped:
            metrics = {f"other_{name}" if self._taken(name) else name: value for name, value in metrics.items()}
            if self._stepped[self._loss.chosen or ""] >= HABIT:
                return metrics
        named = self._loss.rename(metrics)
        if self._loss.chosen is None and len(self._losses) == 1:
            # A job's only loss is the loss, whatever its name. Lines that follow may yet bring other parts.
            ((only, count),) = self._losses.items()
            if only in named and (whole or count >= HABIT):
                return {"loss": named[only], **named}
        return named

    def _taken(self, name: str) -> bool:
        chosen = self._loss.chosen
        if self._stepped[name] >= HABIT:
            return True
        if name != "loss" or chosen in (None, name):
            return False
        # A plain `loss` apart from the steps does not displace a `train_loss`, but it does an average.
        return self._stepped[chosen or ""] >= HABIT or not (loss_rank(chosen or "") or (True,))[0]
