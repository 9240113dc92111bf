"""How the user has chosen to see a chart: its scale and smoothing, its zoom and its cursor."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rich.style import Style

from segtui.record.state.training_axes import Axis
from segtui.report.charts.axes import room_to_grow, shortest_span
from segtui.report.charts.plot import Plot
from segtui.tui.text.styles import FAINT


@dataclass(frozen=True)
class ChartOptions:
    """How one chart is drawn."""

    log: bool = False
    smoothing: float = 0.0
    shades: bool = True
    border: Style = FAINT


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
    def window(self) -> tuple[float, float]:
        if self.span is None or self.span >= self.total:
            return 0.0, self.total
        end = min(max(self.total if self.end is None else self.end, self.span), self.total)
        return end - self.span, end

    def window_for(self, plot: Plot) -> tuple[float, float]:
        return self.window if self.span is not None else (plot.start(self.total), self.total)

    def zoomed(self, factor: float, shown: tuple[float, float] | None = None) -> Timeline:
        """Around the cursor, or else towards the latest values. Zooming in starts from what a chart has `shown`."""
        start, end = shown if shown and factor < 1 else self.window
        span = max((end - start) * factor, shortest_span(self.axis))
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
