"""An attempt's steps and epochs over time, and its best scores, folded from what a `TrainingLog` sent."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

from segtui.record.events.lines import Aggregate, Event
from segtui.record.events.metric_room import has_room
from segtui.record.events.names import earlier_prefix, is_earlier
from segtui.record.events.trust import Trust
from segtui.record.log.training_log import MOST_SCORES
from segtui.record.state.series import Series

COUNTERS = ("step", "epoch")
PRINTING_S = 0.025  # a line is dated as it reaches the log, up to this much after it was printed


def is_overtaken(printed: float, pause_ended: float) -> bool:
    """Whether a score was printed in a pause, though it is dated after the quick step that ended that pause."""
    return 0 <= printed - pause_ended < PRINTING_S


@dataclass
class TrainingHistory:
    """A run that an older release recorded has none of this."""

    counters: dict[str, Series] = field(default_factory=dict)
    best: dict[str, dict[str, Any]] = field(default_factory=dict)  # by score: its value, time, step and epoch
    trust: dict[str, int] = field(default_factory=dict)
    starts: list[float] = field(default_factory=list)  # of each training
    counted: dict[str, float] = field(default_factory=dict)  # by the time of a best score, the hooks' step then

    @property
    def is_counted(self) -> bool:
        """Whether the steps are those that the hooks count."""
        return self.trust.get("step") == Trust.STEPPED

    @property
    def step(self) -> int | None:
        """The latest, if the hooks count them."""
        return round(self.counters["step"].total.last) if self.is_counted and "step" in self.counters else None

    def step_of(self, best: dict[str, Any]) -> float | None:
        return self.counted.get(repr(best.get("t"))) if self.is_counted else best.get("step")

    def place(self, t: float, step: float) -> None:
        wanted = {repr(best.get("t")) for best in self.best.values()}
        self.counted = {key: each for key, each in self.counted.items() if key in wanted} | {repr(t): step}

    def begin(self, t: float) -> str:
        """Returns what the names of the training before now start with, if there was one."""
        self.starts.append(max([t, *self.starts[-1:]]))
        if len(self.starts) == 1:
            return ""
        prefix = earlier_prefix(len(self.starts) - 1)
        for name in [name for name in self.best if not is_earlier(name)]:
            self.best[prefix + name], self.trust[prefix + name] = self.best.pop(name), self.trust.pop(name)
        self.counters.pop("epoch", None)
        return prefix

    def prefix_at(self, t: float) -> str:
        """A value may be read after the next training has begun."""
        number = max(bisect_left(self.starts, t), 1)
        return earlier_prefix(number) if number < len(self.starts) else ""

    def _trusts(self, name: str, trust: int) -> bool:
        """What a job logs replaces what was read from its output."""
        if trust > self.trust.setdefault(name, trust):
            self.counters.pop(name, None)
            self.trust[name] = trust
        return trust == self.trust[name]

    def apply(self, t: float, body: Event, trust: int) -> None:
        prefix = self.prefix_at(t)
        for name in COUNTERS[: 1 if prefix else None]:
            if name in body and self._trusts(name, trust):
                if (count := _number(body[name])) is None:
                    self.counters.pop(name, None)
                else:
                    self.counters.setdefault(name, Series()).add(t, Aggregate.of(count))
        room = 2 * MOST_SCORES * max(len(self.starts), 1)
        for given, best in body.get("best", {}).items():
            name = prefix + given
            if (name in self.trust or has_room(name, len(self.trust), room)) and self._trusts(name, trust):
                self.best[name] = {key: _number((best or {}).get(key)) for key in ("value", "t", *COUNTERS)}

    def dump(self) -> dict[str, Any]:
        counters = {name: series.dump() for name, series in self.counters.items()}
        return {**vars(self), "counters": counters}

    @classmethod
    def load(cls, stored: dict[str, Any] | None) -> TrainingHistory:
        if not stored:
            return cls()
        counters = {name: Series.load(series) for name, series in stored["counters"].items()}
        return cls(**{**stored, "counters": counters})


def _number(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(float(value)) else None
