"""The time left for a whole run, whose bar or step counter may cover only one epoch."""

from __future__ import annotations

from typing import Any

SHORTEST_S = 1.0  # output is read twice a second, so a shorter stretch gives no pace


class TimeLeft:
    def __init__(self) -> None:
        self._epoch: float | None = None
        self._epochs: float | None = None
        self._first_change: tuple[float, float] | None = None  # a time, and the epoch that began then
        self._epoch_s: float | None = None  # measured, so with validation and saving
        self._step_s: float | None = None
        self._start: tuple[float, float] | None = None  # the first time and count seen of this pass
        self._counted: tuple[float | None, float, float | None] = (None, 0, None)  # epoch, done, total
        self._runs_through = False  # the count goes on from one epoch to the next

    def name_epoch(self, now: float, epoch: float | None, epochs: float | None) -> None:
        if epoch is None:
            return
        if self._epoch is not None and epoch >= self._epoch + 1:
            since, first = self._first_change = self._first_change or (now, epoch)
            if epoch > first and now - since >= SHORTEST_S:
                self._epoch_s = (now - since) / (epoch - first)
        elif self._epoch is not None and epoch < self._epoch:
            self._first_change = self._epoch_s = None
        self._epoch, self._epochs = epoch, epochs or self._epochs

    def count(self, now: float, done: float, total: float | None, stated_s: float | None) -> dict[str, Any]:
        """The fields of an event, for a step of the training loop."""
        epoch, before, _ = self._counted
        if done < before:
            self._start, self._runs_through = None, False
        elif done > before and epoch is not None and self._epoch is not None and int(epoch) != int(self._epoch):
            self._runs_through = True
        self._counted = (self._epoch, done, total)
        since, first = self._start = self._start or (now, done)
        if stated_s and total and total > done:
            self._step_s = stated_s / (total - done)
        elif done > first and now - since >= SHORTEST_S:
            self._step_s = (now - since) / (done - first)
        if stated_s is None and total and self._step_s and self._in_epochs:
            stated_s = max(total - done, 0) * self._step_s
        return self.pause(stated_s)

    @property
    def _in_epochs(self) -> bool:
        # Hugging Face's Trainer states its epochs as fractions, beside a bar for the whole run.
        return self._epoch is not None and self._epoch.is_integer() and not self._runs_through

    def pause(self, stated_s: float | None) -> dict[str, Any]:
        """The same for any loop within an epoch, such as validation, which has `stated_s` left."""
        if not self._in_epochs or self._epoch is None:
            return {"eta_s": stated_s}
        total = self._counted[2]
        epoch_s = self._epoch_s or (total and self._step_s and total * self._step_s)
        if not (self._epochs and epoch_s) or stated_s is None:
            return {"eta_s": stated_s, "eta_of_phase": True}
        return {"eta_s": stated_s + max(self._epochs - self._epoch, 0) * epoch_s}
