"""A metric over time, in bounded memory. Buckets keep their extremes, so a spike stays visible in a week of values."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from segtui.record.events.lines import Aggregate
from segtui.record.schema.documents import MetricSummary

BUCKETS = 512
RECENT = 256
COARSE = 16  # a coarse series has this many times fewer buckets and recent values
FINEST_S = 1 / 16
SUMMED_STEPS = 120


class Point(NamedTuple):
    """A bucket, dated by its last value. The mean and extremes are NaN if it held no finite value."""

    t: float
    mean: float
    min: float
    max: float
    values: int
    nonfinite: int


def _point(t: float, part: Aggregate) -> Point:
    low, high = (part.min, part.max) if part.finite else (math.nan, math.nan)
    return Point(t, part.mean, low, high, part.count, part.nonfinite)


class Series:
    def __init__(self, coarse: bool = False) -> None:
        self.total = Aggregate()
        self._fewer = COARSE if coarse else 1
        self.width = FINEST_S
        self._buckets: dict[int, tuple[float, Aggregate]] = {}
        self._recent: deque[tuple[float, Aggregate]] = deque(maxlen=RECENT // self._fewer)

    def add(self, t: float, part: Aggregate) -> None:
        self.total.extend(part)
        self._recent.append((t, part))
        self._place(t, part)

    def _place(self, t: float, part: Aggregate) -> None:
        # Buckets are aligned to absolute time, so they don't depend on when a reader joined.
        index = int(t // self.width)
        latest, bucket = self._buckets.get(index) or (t, Aggregate())
        bucket.extend(part)
        self._buckets[index] = (max(t, latest), bucket)
        if len(self._buckets) > BUCKETS // self._fewer:
            finer, self._buckets, self.width = self._sorted(), {}, self.width * 2
            for when, held in finer:
                self._place(when, held)

    def _sorted(self) -> list[tuple[float, Aggregate]]:
        return [self._buckets[index] for index in sorted(self._buckets)]

    def points(self) -> list[Point]:
        """The whole history in order: buckets, then the latest values at full resolution, for zooming in."""
        recent = sorted(self._recent, key=lambda item: item[0])
        if len(recent) < RECENT // self._fewer and sum(part.count for _, part in recent) == self.total.count:
            return [_point(*item) for item in recent]
        edge = (recent[0][0] // self.width + 1) * self.width if recent else math.inf
        older = [item for item in self._sorted() if item[0] < edge]
        return [_point(*item) for item in older + [item for item in recent if item[0] >= edge]]

    def outline(self, most: int) -> list[float]:
        """The means of so many buckets, evenly chosen from the first to the last: enough for a sparkline."""
        held = sorted(self._buckets)
        count = min(most, len(held))
        return [self._buckets[held[n * (len(held) - 1) // max(count - 1, 1)]][1].mean for n in range(count)]

    def summary(self) -> MetricSummary:
        total = self.total
        low, high, mean = (total.min, total.max, total.mean) if total.finite else (None, None, None)
        return MetricSummary(
            first=total.first,
            last=total.last,
            min=low,
            max=high,
            mean=mean,
            count=total.count,
            nonfinite=total.nonfinite,
        )

    def dump(self) -> dict[str, Any]:
        return {
            "total": self.total.dump(),
            "width": self.width,
            **({"coarse": True} if self._fewer > 1 else {}),
            "buckets": [[t, part.dump()] for t, part in self._sorted()],
            "recent": [[t, part.dump()] for t, part in self._recent],
        }

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Series:
        self = cls(bool(stored.get("coarse")))
        self.total, self.width = Aggregate.load(stored["total"]), float(stored["width"])
        self._buckets = {int(t // self.width): (t, Aggregate.load(part)) for t, part in stored["buckets"]}
        self._recent.extend((float(t), Aggregate.load(part)) for t, part in stored["recent"])
        return self

    @classmethod
    def pooled(cls, several: Iterable[Series]) -> Series:
        """All the values of several series as one: attempts that followed each other, or the losses of ranks."""
        self, several = cls(), list(several)
        self.width = max(series.width for series in several)
        for series in several:
            self.total.extend(series.total)
            for t, part in series._sorted():
                self._place(t, part)
        self._recent.extend(sorted((item for series in several for item in series._recent), key=lambda item: item[0]))
        return self

    @classmethod
    def summed(cls, several: Sequence[tuple[Series, float]]) -> Series:
        """The total of ranks that ran side by side. Each holds its latest value until the time paired with it."""
        self = cls()
        start = min(next(iter(series._buckets.values()))[0] for series, _ in several)
        end = max(series._recent[-1][0] for series, _ in several)
        step = max(end - start, 1e-3) / SUMMED_STEPS
        totals = [0.0] * (SUMMED_STEPS + 1)
        for series, until in several:
            held = [(t, part.mean) for t, part in series._sorted() if part.finite]
            for (t, value), (following, _) in zip(held, [*held[1:], (math.inf, 0.0)], strict=False):
                last = min(following, until + 1e-3, end + step)
                for index in range(math.ceil((t - start) / step - 1e-6), math.ceil((last - start) / step - 1e-6)):
                    if 0 <= index <= SUMMED_STEPS:
                        totals[index] += value
        for index, value in enumerate(totals):
            if value:
                self.add(start + index * step, Aggregate.of(value))
        return self if self.total.count else cls.pooled(series for series, _ in several)
