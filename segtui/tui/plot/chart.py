"""A whole chart: a frame with its figures set into the top and its time, steps or epochs into the bottom."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from segtui.record.state.series import Point
from segtui.record.state.training_axes import Axis
from segtui.report.charts.axes import Scale, ticks_along
from segtui.report.charts.plot import Plot, outliers
from segtui.tui.plot.canvas import GUIDE, PHASE, RANGE, Canvas
from segtui.tui.plot.figures import top_edge
from segtui.tui.plot.trace import dot_column, dot_row, draw_trace, in_window
from segtui.tui.plot.view import ChartOptions, Timeline
from segtui.tui.text.styled import Line, boxed, cut, edge, fit, ink, notice, wrap
from segtui.tui.text.styles import BOLD, FAINT, MUTED, WARN, trace_style

LABEL_COLUMNS = 4
LEAST_ROWS = 5


@dataclass(frozen=True)
class Drawing:
    lines: list[Line]
    columns: range = range(0)  # those that hold the curves


def draw_chart(plot: Plot, timeline: Timeline, options: ChartOptions, width: int, height: int) -> Drawing:
    if plot.replaces and height > LEAST_ROWS:
        head = _empty_chart(*plot.replaces, width, height // LEAST_ROWS, options.border)
        below = draw_chart(replace(plot, replaces=None), timeline, options, width, height - len(head))
        top, *rest = below.lines
        joint = [Segment("├", options.border), *top[1:-1], Segment("┤", options.border)]
        return Drawing([*head, joint, *rest], below.columns)
    rows, window = height - 2, timeline.window_for(plot)
    if not plot.traces:
        body = notice(plot.empty, width - 4, rows)
        return Drawing(boxed(body, width, height, [ink(plot.title, MUTED + BOLD)], style=options.border))
    shown = [in_window(trace.curve, *window, options.smoothing) for trace in plot.traces]
    scale = plot.scale(shown, rows, options.log)
    margin = max([LABEL_COLUMNS, *(len(label) for _, label in scale.ticks)]) + 1
    columns, (top, left_out) = width - margin - 3, top_edge(plot, timeline, options, width)
    if rows < 1 or columns < 4:
        return Drawing([top])
    canvas = Canvas(columns, rows)
    fill = plot.is_amount and options.shades and len(shown) == 1
    ends = {}
    for trace, points in zip(plot.traces, shown, strict=True):
        style = trace_style(trace.colour)
        end = draw_trace(canvas, points, window, scale, style + Style(dim=trace.faint or None), fill=fill)
        if end and trace.label and not trace.faint:
            ends[trace.label] = _End(*end, points[-1].mean, trace.label, style)
    _label_ends(canvas, ends.values())
    _mark_outliers(canvas, plot, shown, window, scale)
    _mark_ceiling(canvas, plot, scale)
    if left_out:
        _note(canvas, f" {left_out} ", 0, MUTED)
    _mark_phases(canvas, plot, window)
    if timeline.cursor is not None and window[0] <= timeline.cursor <= window[1]:
        for row in range(rows):
            canvas.write(dot_column(timeline.cursor, window, columns) >> 1, row, "│", BOLD, RANGE)
    labels = {dot_row(value, scale, rows) >> 2: label for value, label in scale.ticks}
    side = Segment("│", options.border)
    body = [
        [side, Segment(f"{labels.get(row, ''):>{margin}}", MUTED), Segment("┤" if row in labels else "│", FAINT), *line]
        for row, line in enumerate(canvas.lines())
    ]
    lines = [top, *([*line, side] for line in body), _bottom(plot.axis, window, margin, columns, options.border)]
    return Drawing(lines, range(margin + 2, margin + 2 + columns))


def _empty_chart(title: str, reason: str, width: int, most: int, border: Style) -> list[Line]:
    """What is left of a chart with nothing to show: its top edge, and the reason in it or under it."""
    name = [ink(title, MUTED + BOLD)]
    if len(title) + len(reason) + 7 <= width or most < 2:
        return [edge("╭╮", name, cut([ink(reason, MUTED)], width - len(title) - 7), width, border)]
    left, right = Segment("│ ", border), Segment(" │", border)
    said = [[left, *fit(line, width - 4), right] for line in wrap(reason, width - 4, MUTED)[:most]]
    return [edge("╭╮", name, [], width, border), *said]


class _End(NamedTuple):
    """The last dot of a curve."""

    x: int
    y: int
    value: float
    label: str
    style: Style


def _label_ends(canvas: Canvas, ends: Iterable[_End]) -> None:
    """No label moves past the end of another curve, so they stand in the order of their curves."""
    ordered = sorted(ends, key=lambda end: (end.y, -end.value))
    rows = [-1, *(end.y >> 2 for end in ordered), canvas.rows]
    for end, above, below in zip(ordered, rows, rows[2:], strict=False):
        column = min((end.x >> 1) + 1, canvas.columns - len(end.label))
        canvas.label(column, end.y >> 2, end.label, end.style + BOLD, range(above + 1, below))


def _mark_outliers(
    canvas: Canvas, plot: Plot, shown: list[list[Point]], window: tuple[float, float], scale: Scale
) -> None:
    """An arrow wherever a curve leaves the scale, and the farthest value beside its own."""
    for arrow, beyond in outliers(shown, scale).items():
        row = 0 if arrow == "↑" else canvas.rows - 1
        for _, t in beyond:
            canvas.write(dot_column(t, window, canvas.columns) >> 1, row, arrow, WARN + BOLD)
        text, column = plot.format(beyond[-1][0]), dot_column(beyond[-1][1], window, canvas.columns) >> 1
        canvas.write(column + 1 if column + len(text) < canvas.columns else column - len(text), row, text, WARN)


def _mark_ceiling(canvas: Canvas, plot: Plot, scale: Scale) -> None:
    if plot.ceiling and scale.reaches(plot.ceiling[0]):
        row = dot_row(plot.ceiling[0], scale, canvas.rows) >> 2
        canvas.write(0, row, "╌" * canvas.columns, WARN + Style(dim=True), GUIDE)
        _note(canvas, f" {plot.ceiling_text} ", row, WARN)
    elif plot.ceiling and scale.ticks:
        _note(canvas, f" ↑ {plot.ceiling_text} ", 0, MUTED)


def _note(canvas: Canvas, text: str, row: int, style: Style) -> None:
    """Writes at either end of this row, or else of the lowest row where the text hides no curve."""
    right = canvas.columns - len(text)
    places = [(column, at) for at in (row, *range(canvas.rows - 1, row, -1)) for column in (right, 0)]
    column, row = next((place for place in places if canvas.free(*place, len(text))), (right, canvas.rows - 1))
    canvas.write(column, row, text, style)


def _mark_phases(canvas: Canvas, plot: Plot, window: tuple[float, float]) -> None:
    marks = {dot_column(t, window, canvas.columns) >> 1: name for t, name in plot.phases if window[0] <= t <= window[1]}
    columns = sorted(marks)
    stride = math.ceil(len(columns) * 4 / canvas.columns) or 1  # a hundred epochs would hide the curve
    columns = columns[::stride]
    for column, following in zip(columns, [*columns[1:], canvas.columns], strict=False):
        for row in range(canvas.rows if column else 0):
            canvas.write(column, row, "┊", FAINT, PHASE)
        name = marks[column]
        if len(name) > (room := following - column - 1):
            name = name[: room - 1] + "…" if room >= 6 and not any(map(str.isdigit, name)) else ""  # not "Epoch 1…"
        for row in (0, canvas.rows - 1):
            if name and canvas.free(column, row, len(name) + 1):
                canvas.write(column, row, f"┊{name}", MUTED)
                break


def _bottom(axis: Axis, window: tuple[float, float], margin: int, columns: int, border: Style) -> Line:
    line, used, name = [Segment("╰", border)], 0, "" if axis == "time" else f" {axis} "
    for t, label in ticks_along(axis, *window, columns):
        at = margin + 1 + (dot_column(t, window, columns) >> 1)
        if used <= at <= margin + columns - len(label) - len(name):
            line += [Segment("─" * (at - used), border), Segment("┴", border), Segment(label, MUTED)]
            used = at + 1 + len(label)
    rest = margin + 1 + columns - used - len(name)
    return [*line, Segment("─" * rest, border), Segment(name, MUTED), Segment("╯", border)]
