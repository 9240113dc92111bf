"""The charts of a screen, which share one stretch and one cursor where they share an axis."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, cast

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from segtui.record.state.training_axes import Axis
from segtui.report.charts.curves import MAIN_CHARTS
from segtui.report.charts.plot import Plot
from segtui.tui.plot.chart import Drawing, draw_chart
from segtui.tui.plot.view import ChartOptions, Timeline
from segtui.tui.text.styled import Line
from segtui.tui.widgets.panel import Panel

ZOOM = 2
SMOOTHINGS = (0.0, 0.6, 0.9, 0.98)
LIVE_GAP_S = 1.5  # so that a live run's charts, most of the cost of its screen, take every second snapshot
COLUMNS_FOR_FIVE, ROWS_FOR_FIVE = 114, 18  # either is room enough
AXIS_KEY = Binding("t", "screen.next_axis", "axis", tooltip="Draw metrics against time, steps or epochs")


class ChartPanel(Panel, can_focus=True):
    """One chart or many, which the user may smooth or put on a log scale."""

    options = ChartOptions()

    def action_smooth(self) -> None:
        stronger = SMOOTHINGS[(SMOOTHINGS.index(self.options.smoothing) + 1) % len(SMOOTHINGS)]
        self.options = replace(self.options, smoothing=stronger)
        self.redraw()

    def action_log_scale(self) -> None:
        self.options = replace(self.options, log=not self.options.log)
        self.redraw()


class Chart(ChartPanel):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("m,enter", "screen.maximise", "maximise", tooltip="Fill the screen with this chart"),
        Binding("plus,equals_sign", f"zoom({1 / ZOOM})", "zoom", key_display="+ -", tooltip="Zoom in"),
        Binding("minus", f"zoom({ZOOM})", show=False),
        Binding("left", "cursor(-1)", "cursor", key_display="← →"),
        Binding("right", "cursor(1)", show=False),
        Binding("shift+left", "cursor(-8)", show=False),
        Binding("shift+right", "cursor(8)", show=False),
        Binding("up", "app.focus_previous", show=False),
        Binding("down", "app.focus_next", show=False),
        Binding("s", "smooth", "smooth", tooltip="Average this chart over more values"),
        Binding("l", "log_scale", "log", tooltip="Switch this chart to a log scale and back"),
        Binding("c", "screen.choose_metric", "metric", tooltip="Chart any other metric here"),
        AXIS_KEY,
        Binding("0", "reset", show=False),
    ]

    def __init__(self, metric: str, *, id: str) -> None:
        super().__init__(id=id)
        self.metric = metric
        self._plot = Plot(metric, "", empty="Opening…")
        self._drawing = Drawing([])
        self._drawn_from: object = None

    @property
    def charts(self) -> Charts:
        return cast(Charts, self.parent)

    @property
    def timeline(self) -> Timeline:
        return self.charts.timelines.get(self._plot.axis) or Timeline()

    @property
    def _window(self) -> tuple[float, float]:
        return self.timeline.window_for(self._plot)

    def show(self, plot: Plot) -> None:
        self._plot = plot
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        options = replace(self.options, shades=self.app.capabilities.shades, border=self.border)
        inputs = (self._plot, self.timeline, options, width, height)
        if inputs != self._drawn_from:
            self._drawing, self._drawn_from = draw_chart(*inputs), inputs
        return self._drawing.lines

    def action_zoom(self, factor: float) -> None:
        self.charts.move_to(self.timeline.zoomed(factor, self._window))

    def action_cursor(self, columns: int) -> None:
        self.charts.move_to(self.timeline.moved(columns / (len(self._drawing.columns) or 40), self._window))

    def action_reset(self) -> None:
        self.options = ChartOptions()
        self.charts.move_to(replace(self.timeline, span=None, end=None, cursor=None))

    def on_mouse_move(self, event: events.MouseMove) -> None:
        timeline, columns = self.timeline, self._drawing.columns
        if event.x in columns:
            start, end = self._window
            cursor = start + (end - start) * (columns.index(event.x) + 0.5) / len(columns)
            self.charts.move_to(replace(timeline, cursor=cursor))

    def on_leave(self) -> None:
        self.charts.move_to(replace(self.timeline, cursor=None))

    def on_mouse_scroll_up(self) -> None:
        self.action_zoom(1 / ZOOM)

    def on_mouse_scroll_down(self) -> None:
        self.action_zoom(ZOOM)

    def on_focus(self) -> None:
        self.charts.choose(self)

    async def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            await self.run_action("screen.maximise")


class Charts(Container):
    def __init__(self) -> None:
        super().__init__()
        self.timelines: dict[Axis, Timeline] = {}
        self._ends: dict[Axis, float] = {}
        self._subjects: object = None
        self._due = 0.0
        self._main = [Chart(metric, id=f"chart-{index}") for index, metric in enumerate(MAIN_CHARTS)]
        self._score = Chart("", id="score").add_class("unseen")  # it has a place once there is a score
        self._offered = ""
        self._spare = self._main[1]  # with no room for five, the speed gives way, or else an absent GPU
        self.chosen = self._main[0]
        self.choose(self._main[-1])

    def compose(self) -> ComposeResult:
        yield from (*self._main, self._score)

    @property
    def each(self) -> list[Chart]:
        return [*self._main, self._score] if self._score.metric else self._main

    def offer_score(self, name: str, *, on_gpu: bool) -> None:
        """It takes a chart of its own, unless the user has put another metric there. That and the loss come first."""
        if self._score.metric == self._offered:
            self._score.metric = name
        if name and self.children and self.children[0] is not self._score:
            self.move_child(self._main[-1], before=0)
            self.move_child(self._score, before=0)
        self._offered, self._spare = name, self._main[2 if on_gpu else 1]
        self.on_resize()

    def on_resize(self) -> None:
        scored, wide = bool(self._score.metric), self.size.width >= COLUMNS_FOR_FIVE
        roomy = wide or self.size.height >= ROWS_FOR_FIVE
        self.set_class(scored and wide, "five")
        self.set_class(scored and roomy and not wide, "stacked")
        for chart in (*self._main, self._score):
            unseen = not scored if chart is self._score else scored and not roomy and chart is self._spare
            chart.set_class(unseen, "unseen")
            if unseen and chart is self.chosen and self.size:
                self.choose(self._main[-1])

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(chart.metric for chart in self.each)

    def choose(self, chart: Chart) -> None:
        self.chosen.remove_class("chosen")
        self.chosen = chart.add_class("chosen")

    def show(self, plot_of: Callable[[str], Plot], seconds: float, live: bool) -> None:
        plots = [plot_of(chart.metric) for chart in self.each]
        subjects = [(plot.metric, plot.title, plot.axis, plot.stale, len(plot.traces)) for plot in plots]
        if live and subjects == self._subjects and time.monotonic() < self._due:
            return
        self._subjects, self._due = subjects, time.monotonic() + LIVE_GAP_S
        for axis in {plot.axis for plot in plots}:
            end = max(seconds * (axis == "time"), 1e-3, *(plot.end for plot in plots if plot.axis == axis))
            held = self.timelines.get(axis) or Timeline(axis=axis)
            self.timelines[axis] = replace(held, total=Timeline.covering(axis, end, live and held.span is None).total)
            self._ends[axis] = end
        for chart, plot in zip(self.each, plots, strict=True):
            chart.show(plot)

    def let_go(self) -> bool:
        """Take away the cursors or else the zoom, and say whether there was any."""
        shown = {chart.timeline for chart in self.each}
        changed = [replace(timeline, cursor=None) for timeline in shown if timeline.cursor is not None]
        changed = changed or [replace(timeline, span=None, end=None) for timeline in shown if timeline.span is not None]
        for timeline in changed:
            self.move_to(timeline)
        return bool(changed)

    def move_to(self, timeline: Timeline) -> None:
        # Zoomed in, the window ends at the latest value and not in the room that was left to grow into.
        total = timeline.total if timeline.span is None else self._ends.get(timeline.axis, timeline.total)
        self.timelines[timeline.axis] = replace(timeline, total=total)
        for chart in self.each:
            chart.redraw()
