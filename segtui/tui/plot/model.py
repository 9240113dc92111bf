"""What a chart shows, and which stretch of its time, steps or epochs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from rich.style import Style

from segtui.record.state.series import Point
from segtui.record.state.training_axes import Axis
from segtui.report.axes import room_to_grow
from segtui.tui.text.styled import FAINT

SHORTEST_SPAN = 2.0
LATE_SHARE = 0.3
SMOOTHINGS = (0.0, 0.6, 0.9, 0.98)


@dataclass(frozen=True, eq=False)
class Curve:
    """A series along its chart's axis. The extremes and the mean are None if no value was finite."""

    points: Sequence[Point]
    first: float
    last: float
    min: float | None
    max: float | None
    mean: float | None
    count: int
    nonfinite: int

    def index(self, t: float) -> int:
        return bisect_left(self.points, t, key=itemgetter(0))

    def nearest(self, t: float) -> Point:
        index = self.index(t)
        return min(self.points[max(index - 1, 0) : index + 1], key=lambda point: abs(point.t - t))


@dataclass(frozen=True)
class Trace:
    curve: Curve
    style: Style
    label: str = ""  # where several share a chart: a run's letter, or the split
    faint: bool = False  # drawn dim, and with no label at its end


@dataclass(frozen=True)
class Plot:
    metric: str  # its ending gives the unit
    title: str
    detail: str = ""  # what exactly is measured
    traces: Sequence[Trace] = ()
    empty: str = ""  # why there are no traces
    amount: bool = False  # the axis starts at zero, and the area is filled
    ceiling: tuple[float, str] | None = None
    phases: Sequence[tuple[float, str]] = ()
    mean: float | None = None
    stale: bool = False  # the last value no longer holds, as with the speed of a stalled run
    axis: Axis = "time"
    replaces: tuple[str, str] | None = None  # the title of an empty chart whose place this has, and why it is empty

    @property
    def end(self) -> float:
        return max((trace.curve.points[-1].t for trace in self.traces), default=0.0)


@dataclass(frozen=True)
class ChartOptions:
    """How one chart is drawn."""

    log: bool = False
    smoothing: float = 0.0
    shades: bool = True
    border: Style = FAINT

    def smoother(self) -> ChartOptions:
        """With the next strength of smoothing, and after the strongest with none."""
        return replace(self, smoothing=SMOOTHINGS[(SMOOTHINGS.index(self.smoothing) + 1) % len(SMOOTHINGS)])


@dataclass(frozen=True)
class Timeline:
    """The stretch that all charts of a screen on one axis show, and the cursor in it."""

    total: float = 1.0
    span: float | None = None  # None shows everything
    end: float | None = None  # None follows the latest values
    cursor: float | None = None
    axis: Axis = "time"

    @classmethod
    def covering(cls, axis: Axis, end: float, growing: bool) -> Timeline:
        end, parts = max(end, 1e-3), 10 if axis == "epoch" else 1
        return cls(room_to_grow(end * parts) / parts if growing else end, axis=axis)

    @property
    def _shortest(self) -> float:
        return SHORTEST_SPAN / 10 if self.axis == "epoch" else SHORTEST_SPAN

    @property
    def window(self) -> tuple[float, float]:
        if self.span is None or self.span >= self.total:
            return 0.0, self.total
        end = min(max(self.total if self.end is None else self.end, self.span), self.total)
        return end - self.span, end

    def window_for(self, plot: Plot) -> tuple[float, float]:
        """Unzoomed, a curve that begins late, as a loss does after a long set-up, has its whole chart to itself."""
        start, end = self.window
        first = min((trace.curve.points[0].t for trace in plot.traces), default=start)
        if self.span is not None or first < LATE_SHARE * end:
            return start, end
        return max(first - max((end - first) / 20, self._shortest), start), end

    def zoomed(self, factor: float, shown: tuple[float, float] | None = None) -> Timeline:
        """Around the cursor, or else towards the latest values. Zooming in starts from what a chart has `shown`."""
        start, end = shown if shown and factor < 1 else self.window
        span = max((end - start) * factor, self._shortest)
        if span >= self.total:
            return replace(self, span=None, end=None)
        if self.cursor is None or self.cursor < start:
            return replace(self, span=span)
        return replace(self, span=span, end=self.cursor + (end - self.cursor) * span / (end - start))

    def moved(self, share: float, shown: tuple[float, float] | None = None) -> Timeline:
        """With the cursor further on by a share of what a chart has `shown`. The window follows it."""
        start, end = self.window
        step = share * (end - (shown or self.window)[0])
        cursor = end if self.cursor is None else min(max(self.cursor + step, 0), self.total)
        return replace(self, cursor=cursor, end=end + min(cursor - start, 0) + max(cursor - end, 0))
