"""Every metric as a small chart, under headings. Only the charts in view are drawn."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType

from segtui.report.charts.plot import Plot
from segtui.tui.plot.chart import draw_chart
from segtui.tui.plot.view import Timeline
from segtui.tui.text.styled import Line, cut, fit, ink, joined, notice, width_of
from segtui.tui.text.styles import ACCENT, BOLD, FAINT, MUTED, WARN
from segtui.tui.widgets.charts import AXIS_KEY, ChartPanel

NARROWEST = 38
SHORTEST, ROOMY, TALLEST = 8, 12, 24  # lines of a row of charts, with the line for its headings


class MetricGrid(ChartPanel):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,m", "open", "maximise", key_display="enter", tooltip="Fill the screen with this chart"),
        Binding("slash", "screen.filter_metrics", "filter", tooltip="Show only the metrics that have certain words"),
        AXIS_KEY,
        Binding("s", "smooth", "smooth", tooltip="Average these charts over more values"),
        Binding("l", "log_scale", "log", tooltip="Switch these charts to a log scale and back"),
        Binding("left", "step(-1)", show=False),
        Binding("right", "step(1)", show=False),
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move(-3)", show=False),
        Binding("pagedown", "move(3)", show=False),
        Binding("home,g", "step(-1_000_000)", show=False),
        Binding("end,G", "step(1_000_000)", show=False),
    ]

    def __init__(self, open_metric: Callable[[str], None]) -> None:
        super().__init__()
        self.words, self.current = "", ""  # the filter, and the metric that the keys act on
        self._open = open_metric
        self._groups: Mapping[str, Sequence[str]] = {}
        self._plot_of: Callable[[str], Plot] = lambda name: Plot(name, name)
        self._live = False
        self._top = 0
        self._places: list[tuple[range, range, str]] = []  # the lines and columns of each chart in view
        self._drawn: dict[str, tuple[object, list[Line]]] = {}

    @property
    def _names(self) -> list[str]:
        return [name for names in self._groups.values() for name in names]

    def show(self, groups: Mapping[str, Sequence[str]], plot_of: Callable[[str], Plot], live: bool) -> None:
        self._groups, self._plot_of, self._live = groups, plot_of, live
        if self.current not in self._names:
            self.current = next(iter(self._names), "")
        self.redraw()

    def _rows(self, width: int, height: int) -> list[list[str]]:
        """Groups follow each other without gaps. A few charts are spread over the screen, and so are wider."""
        names, most = self._names, max(width // NARROWEST, 1)
        across = min(max(math.ceil(len(names) / max(height // ROOMY, 1)), 1), most)
        return [names[start : start + across] for start in range(0, len(names), across)]

    def _headings(self, names: Sequence[str], wide: int, first: bool) -> Line:
        """Each above the first chart of its group, and again at the top of the screen."""
        line: Line = []
        for index, name in enumerate(names):
            heading, members = next(group for group in self._groups.items() if name in group[1])
            if name == members[0] or (first and not index):
                line = [*fit(line, index * wide), *cut([ink(f" {heading}", BOLD)], wide)]
        return line

    def _chart(self, name: str, width: int, height: int) -> list[Line]:
        plot = replace(self._plot_of(name), phases=())
        border = ACCENT if name == self.current else FAINT
        options = replace(self.options, shades=self.app.capabilities.shades, border=border)
        inputs = (plot, self._live, options, width, height)
        if name not in self._drawn or self._drawn[name][0] != inputs:
            timeline = Timeline.covering(plot.axis, plot.end, self._live)
            titled = replace(plot, title=f"▸ {plot.title}") if name == self.current else plot
            self._drawn[name] = inputs, draw_chart(titled, timeline, *inputs[2:]).lines
        lines = self._drawn[name][1]
        return [fit(lines[y] if y < len(lines) else [], width) for y in range(height)]

    def draw(self, width: int, height: int) -> list[Line]:
        self._places = []
        if not (rows := self._rows(width, height)):
            why = f'No metric has the words "{self.words}".' if self.words else "No metrics yet."
            return notice(why, width, height)
        count = max(min(height // SHORTEST, len(rows)), 1)
        tall, wide = max(min(height // count, TALLEST) - 1, 2), width // len(rows[0])
        at = next(index for index, names in enumerate(rows) if self.current in names)
        self._top = max(min(self._top, at, len(rows) - count), at - count + 1)
        lines: list[Line] = []
        for names in rows[self._top : self._top + count]:
            headings = self._headings(names, wide, first=not lines)
            corner = [] if lines else self._corner(count < len(rows))
            lines.append([*fit(headings, width - width_of(corner) - 1), *corner] if corner else headings)
            ys = range(len(lines), len(lines) + tall)
            self._places += [(ys, range(n * wide, (n + 1) * wide), name) for n, name in enumerate(names)]
            charts = [self._chart(name, wide, tall) for name in names]
            lines += [[segment for chart in charts for segment in chart[y]] for y in range(tall)]
        return lines

    def _corner(self, scrolls: bool) -> Line:
        place = f"{self._names.index(self.current) + 1} of {len(self._names)}"
        return joined([[ink(f"filter: {self.words}", WARN)] * bool(self.words), [ink(place, MUTED)] * scrolls])

    def action_step(self, charts: int) -> None:
        if names := self._names:
            self.current = names[max(min(names.index(self.current) + charts, len(names) - 1), 0)]
            self.redraw()

    def action_move(self, by: int) -> None:
        if rows := self._rows(*self.size):
            at = next(index for index, names in enumerate(rows) if self.current in names)
            row = rows[max(min(at + by, len(rows) - 1), 0)]
            self.current = row[min(rows[at].index(self.current), len(row) - 1)]
            self.redraw()

    def action_open(self) -> None:
        if self.current:
            self._open(self.current)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    async def on_click(self, event: events.Click) -> None:
        for lines, columns, name in self._places:
            if event.y in lines and event.x in columns and name in self._names:
                self.current = name
                self.action_open() if event.chain > 1 else self.redraw()
                return
