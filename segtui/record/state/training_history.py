"""An attempt's steps and epochs over time, and its best scores, folded from what a `TrainingLog` sent."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from segtui.record.events.lines import Aggregate, Event
from segtui.record.events.metric_room import has_room
from segtui.record.log.training_log import MOST_SCORES
from segtui.record.state.series import Series

COUNTERS = ("step", "epoch")


@dataclass
class TrainingHistory:
    """A run that an older release recorded has none of this."""

    counters: dict[str, Series] = field(default_factory=dict)
    best: dict[str, dict[str, Any]] = field(default_factory=dict)  # by score: its value, step and epoch
    trust: dict[str, int] = field(default_factory=dict)

    def _trusts(self, name: str, trust: int) -> bool:
        """What a job logs replaces what was read from its output."""
        if trust > self.trust.setdefault(name, trust):
            self.counters.pop(name, None)
            self.trust[name] = trust
        return trust == self.trust[name]

    def apply(self, t: float, body: Event, trust: int) -> None:
        for name in COUNTERS:
            if name in body and self._trusts(name, trust):
                if (count := _number(body[name])) is None:
                    self.counters.pop(name, None)
                else:
                    self.counters.setdefault(name, Series()).add(t, Aggregate.of(count))
        for name, best in body.get("best", {}).items():
            if (name in self.trust or has_room(name, len(self.trust), 2 * MOST_SCORES)) and self._trusts(name, trust):
                self.best[name] = {key: _number((best or {}).get(key)) for key in ("value", *COUNTERS)}

    def dump(self) -> dict[str, Any]:
        counters = {name: series.dump() for name, series in self.counters.items()}
        return {"counters": counters, "best": self.best, "trust": self.trust}

    @classmethod
    def load(cls, stored: dict[str, Any] | None) -> TrainingHistory:
        if not stored:
            return cls()
        counters = {name: Series.load(series) for name, series in stored["counters"].items()}
        return cls(counters, stored["best"], stored["trust"])


def _number(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(float(value)) else None
