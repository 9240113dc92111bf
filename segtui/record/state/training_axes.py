"""Turns a run's times into seconds of work, steps or epochs, so that the curves of different runs can be overlaid."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Literal

from segtui.record.state.attempt import SAMPLED
from segtui.record.state.run import RunState
from segtui.record.state.series import Point, Series

Axis = Literal["time", "step", "epoch"]
Knot = tuple[float, float]


class WorkClock:
    """Turns wall time into seconds of work, so that the night between a stop and a resume takes no room on a chart."""

    def __init__(self, state: RunState) -> None:
        self.starts: list[float] = []
        self._shifts: list[float] = []
        covered = -math.inf
        for start, end in sorted((held.started, held.updated) for held in state.attempts if held.started):
            if start > covered:
                self._shifts.append(self._shifts[-1] + start - covered if self.starts else start)
                self.starts.append(start)
            covered = max(covered, end)
        if not self.starts:
            self.starts, self._shifts = [state.spec.created], [state.spec.created]

    def __call__(self, t: float) -> float:
        return max(t - self._shifts[max(bisect_right(self.starts, t) - 1, 0)], 0.0)


def follows_training(metric: str) -> bool:
    """Memory and speed belong on a time axis, as they also change while no step is taken."""
    return metric not in (*SAMPLED, "fps") and not metric.startswith(":") and not metric.endswith("_bytes")


def axes_of(state: RunState) -> tuple[Axis, ...]:
    """Those that this run can be drawn against."""
    names = {name for attempt in state.attempts if attempt.rank == 0 for name in attempt.training.counters}
    counted: tuple[Axis, ...] = ("step", "epoch")
    return ("time", *(axis for axis in counted if axis in names))


def counts_of(state: RunState) -> dict[str, float]:
    """The `steps` and `epochs` so far, where they are known."""
    counts = {}
    for attempt in state.attempts:
        for name, series in attempt.training.counters.items() if attempt.rank == 0 else ():
            counts[f"{name}s"] = series.total.last + (name == "epoch" and _from_zero(series))
    return counts


def _from_zero(epochs: Series) -> bool:
    return epochs.total.min == 0 and epochs.total.last.is_integer()


def _counter(state: RunState, name: str) -> list[Knot]:
    held = [attempt.training.counters.get(name) for attempt in state.attempts if attempt.rank == 0]
    return [(point.t, point.max) for series in filter(None, held) for point in series.points()]


def _through(knots: Sequence[Knot]) -> Callable[[float], float]:
    """Straight between the knots, and level beyond them."""
    xs = [x for x, _ in knots]

    def at(x: float) -> float:
        index = bisect_left(xs, x)
        if not 0 < index < len(knots):
            return knots[min(index, len(knots) - 1)][1]
        (x0, y0), (x1, y1) = knots[index - 1], knots[index]
        return y0 + (y1 - y0) * (x - x0) / (x1 - x0)

    return at


def _epochs(state: RunState) -> Callable[[float], float]:
    """Epochs done. A job names only whole epochs, so its values are spread within each by their steps or times."""
    steps, epochs = _counter(state, "step"), _counter(state, "epoch")
    position: Callable[[float], float] = _through(steps) if steps else float
    whole = all(epoch.is_integer() for _, epoch in epochs)
    from_zero = whole and epochs[0][1] == 0
    ends = {epoch + from_zero: position(t) for t, epoch in epochs}
    start = (0.0 if steps else state.started or epochs[0][0], max(math.ceil(next(iter(ends))) - 1, 0))
    knots = sorted([start, *((end, epoch) for epoch, end in ends.items())])
    if steps and whole and len(knots) > 2:  # the latest epoch may be under way: take it to be as long as the one before
        (earlier, first), (previous, second), (latest, third) = knots[-3:]
        if second > first:
            length = (previous - earlier) / (second - first)
            knots[-1] = (max(latest, previous + length * (third - second)), third)
            knots.append((knots[-1][0] + max(length, 1), third + 1))
    epoch_at = _through(knots)
    return lambda t: epoch_at(position(t))


def converter(state: RunState, axis: Axis) -> Callable[[float], float]:
    """From wall time to one of `axes_of(state)`."""
    if axis == "time":
        return WorkClock(state)
    return _through(_counter(state, "step")) if axis == "step" else _epochs(state)


def placed(points: Sequence[Point], position: Callable[[float], float]) -> list[Point]:
    """With `t` on that axis. Where a resumed run went over steps again, its later values replace the earlier ones."""
    result: list[Point] = []
    for point in points:
        x = position(point.t)
        while result and result[-1].t > x:
            result.pop()
        result.append(Point(x, *point[1:]))
    return result
