"""Events and their encoding: one JSON object a line, with its kind in `ev` and its Unix time in `t`."""

from __future__ import annotations

import json
import math
from typing import Any, Dict  # noqa: UP035

FORMAT = 1
LONGEST_LINE = 4_000_000

Event = Dict[str, Any]  # noqa: UP006 (evaluated in Python 3.8 too)


def plain(value: Any) -> Any:
    """`value` as strict JSON can hold it. NaN and the infinities become the strings that `float` reads back."""
    if isinstance(value, float):
        return value if math.isfinite(value) else {"nan": "NaN", "inf": "Infinity"}.get(str(value), "-Infinity")
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return str(value)


def encode(event: Event) -> bytes:
    return json.dumps(plain(event), separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Event | None:
    """The event on a line, or None if the line is damaged."""
    try:
        event = json.loads(line)
        if isinstance(event["ev"], str) and isinstance(event["t"], (int, float)) and 0 <= event["t"] < 1e11:
            return event
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    return None


class Aggregate:
    """What is kept of a stretch of values. Only `first` and `last` may be NaN or infinite."""

    __slots__ = ("count", "first", "last", "max", "min", "nonfinite", "sum")

    def __init__(self) -> None:
        self.count = self.nonfinite = 0
        self.sum, self.min, self.max = 0.0, math.inf, -math.inf
        self.first = self.last = math.nan

    @classmethod
    def of(cls, value: float) -> Aggregate:
        aggregate = cls()
        aggregate.add(value)
        return aggregate

    def add(self, value: float) -> None:
        if not self.count:
            self.first = value
        self.count += 1
        self.last = value
        if value - value == 0:
            self.sum += value
            if value < self.min:
                self.min = value
            if value > self.max:
                self.max = value
        else:
            self.nonfinite += 1

    def extend(self, later: Aggregate) -> None:
        if not self.count:
            self.first = later.first
        self.count += later.count
        self.nonfinite += later.nonfinite
        self.sum += later.sum
        self.min, self.max, self.last = min(self.min, later.min), max(self.max, later.max), later.last

    @property
    def finite(self) -> int:
        return self.count - self.nonfinite

    @property
    def mean(self) -> float:
        return self.sum / self.finite if self.finite else math.nan

    def dump(self) -> float | list[float]:
        if self.count == 1:
            return self.last
        return [self.count, self.sum, self.min, self.max, self.first, self.last, self.nonfinite]

    @classmethod
    def load(cls, stored: Any) -> Aggregate:
        if not isinstance(stored, list):
            return cls.of(float(stored))
        self = cls()
        count, self.sum, self.min, self.max, self.first, self.last, nonfinite = map(float, stored)
        self.count, self.nonfinite = int(count), int(nonfinite)
        if not 0 <= self.nonfinite <= self.count or not self.count:
            raise ValueError("impossible counts")
        return self
