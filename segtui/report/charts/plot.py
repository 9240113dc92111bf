"""The description of one chart: its curves, words, figures and ranges. A renderer only says how much room it has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from segtui.record.state.series import Point
from segtui.record.state.training_axes import Axis
from segtui.report.charts.axes import Scale, linear_scale, log_scale, shortest_span, without_outliers
from segtui.report.charts.curves import Ceiling, Curve
from segtui.units import format_value

CEILING_IN_VIEW = 0.4  # a ceiling is drawn once the peak is this share of it; before that it would flatten the curve
LATE_SHARE = 0.3


@dataclass(frozen=True)
class Trace:
    curve: Curve
    colour: int  # a place in the renderer's palette
    label: str = ""  # where several share a chart: a run's letter, or the split
    faint: bool = False  # drawn dim, and with no label at its end


@dataclass(frozen=True)
class Plot:
    metric: str  # its ending gives the unit
    title: str
    detail: str = ""  # what exactly is measured
    note: str = ""  # more on that, for a renderer that has the room
    traces: Sequence[Trace] = ()
    empty: str = ""  # why there are no traces
    ceiling: Ceiling | None = None
    phases: Sequence[tuple[float, str]] = ()
    mean: float | None = None
    stale: bool = False  # the last value no longer holds, as with the speed of a stalled run
    axis: Axis = "time"
    replaces: tuple[str, str] | None = None  # the title of an empty chart whose place this has, and why it is empty

    @property
    def is_load(self) -> bool:
        """Memory, or the use of a processor. Its scale holds even a lone spike, which is what it is there to show."""
        return self.metric.endswith(("_bytes", "_percent"))

    @property
    def is_amount(self) -> bool:
        return self.is_load or self.metric == "fps"

    @property
    def end(self) -> float:
        return max((trace.curve.points[-1].t for trace in self.traces), default=0.0)

    def start(self, end: float) -> float:
        """Zero, unless the curves begin late, as a loss does after a long set-up."""
        first = min((trace.curve.points[0].t for trace in self.traces), default=0.0)
        return 0.0 if first < LATE_SHARE * end else max(first - max((end - first) / 20, shortest_span(self.axis)), 0.0)

    def format(self, value: float | None) -> str:
        return format_value(self.metric, value) + ("%" if self.metric.endswith("_percent") else "")

    def figures(self, trace: Trace) -> dict[str, str]:
        """What sums a curve up, besides its last value. The peak comes last."""
        values = {"mean": self.mean} if self.is_amount else {"min": trace.curve.min}
        values["peak"] = trace.curve.max
        return {name: self.format(value) for name, value in values.items() if value is not None}

    def scale(self, shown: Sequence[Sequence[Point]], rows: int, log: bool = False) -> Scale:
        """For the points of each curve that are in view."""
        if not (values := [value for points in shown for value in self._extremes(points, log)]):
            return Scale(0, 1, (), log)
        low, high = min(values), max(values)
        if self.ceiling and high >= self.ceiling[0] * CEILING_IN_VIEW:
            high = max(high, self.ceiling[0])
        if log:
            return log_scale(self.metric, low, high, rows)
        if self.is_amount or self.metric.endswith(("_s", "_ms")):  # a small change must not look like a large one
            low = min(low, 0)
        return linear_scale(self.metric, low, high, rows)

    def _extremes(self, points: Sequence[Point], log: bool) -> list[float]:
        finite = [point for point in points if not math.isnan(point.min)]
        if log:
            return [value for point in finite for value in (point.min, point.max, point.mean) if 0 < value < math.inf]
        lows, highs = [point.min for point in finite], [point.max for point in finite]
        return [*lows, *highs] if not finite or self.is_load else list(without_outliers(lows, highs))

    @property
    def ceiling_text(self) -> str:
        return f"{self.ceiling[1]} {self.format(self.ceiling[0])}" if self.ceiling else ""


def outliers(shown: Sequence[Sequence[Point]], scale: Scale) -> dict[str, list[tuple[float, float]]]:
    """Under an arrow up or down, the value and the position of each point that leaves the scale, the farthest last."""
    points = [point for each in shown for point in each] if scale.ticks and not scale.log else []
    slack = (scale.high - scale.low) * 1e-6
    above = sorted((point.max, point.t) for point in points if point.max > scale.high + slack)
    below = sorted(((point.min, point.t) for point in points if point.min < scale.low - slack), reverse=True)
    return {arrow: beyond for arrow, beyond in (("↑", above), ("↓", below)) if beyond}
