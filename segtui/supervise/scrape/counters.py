"""The steps and epochs that lines of text count, where there is no bar."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from segtui.record.events import names
from segtui.supervise.scrape.pairs import bracketed_progress, leading_progress
from segtui.supervise.scrape.roles import much_shorter

_NTH_BATCH = re.compile(r"batch \d", re.IGNORECASE)


def first_count(values: dict[str, float], keys: Sequence[str]) -> float | None:
    return next((values[key] for key in keys if 0 <= values.get(key, -1) < math.inf), None)


def steps_in(values: dict[str, float], line: str) -> tuple[float | None, float | None]:
    for key in names.STEPS:
        if key == "batch" and "batch_total" not in values and not ("epoch" in values and _NTH_BATCH.search(line)):
            continue  # `batch=16` alone is a size
        if (done := first_count(values, [key])) is not None:
            total = first_count(values, [f"{key}_total", *names.TOTALS])
            return done, total if total and total >= done and total.is_integer() else None  # or else it sums losses
    return bracketed_progress(line) or leading_progress(line) or (None, None)


class Epochs:
    """The epoch that was last named, and how many steps its training has."""

    def __init__(self) -> None:
        self._epoch: tuple[float | None, float | None] = (None, None)
        self.length: float | None = None

    @property
    def phase(self) -> str | None:
        epoch, epochs = self._epoch
        return f"Epoch {epoch:.0f}/{epochs:.0f}" if epoch is not None and epochs else None

    def note(self, epoch: float | None, epochs: float | None) -> None:
        if epoch is not None and (epoch != self._epoch[0] or (epochs and epochs != self._epoch[1])):
            self._epoch, self.length = (epoch, epochs), None

    def trains(self, total: float | None, line: str) -> bool:
        """Whether a loop with a loss is the training one. A far shorter one in the same epoch is over other data."""
        if much_shorter(total, self.length) and names.TRAINING.isdisjoint(names.words(line)):
            return False
        self.length = total or self.length
        return True
