"""A whole chart: a frame with its figures set into the top and its time axis into the bottom."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rich.segment import Segment
from rich.style import Style

from segtui.record.series import Point
from segtui.report.axes import Scale, linear_scale, log_scale, time_label, time_ticks
from segtui.tui.plot.canvas import GUIDE, PHASE, RANGE, Canvas
from segtui.tui.plot.model import Plot, Timeline, Trace
from segtui.tui.plot.trace import dot_column, dot_row, draw_trace, in_window
from segtui.tui.text.styled import (
    BAD,
    BOLD,
    FAINT,
    MUTED,
    WARN,
    Line,
    edge,
    first_that_fits,
    framed,
    ink,
    joined,
    notice,
    width_of,
)
from segtui.units import MISSING, format_value

CEILING_IN_VIEW = 0.4  # a ceiling is drawn once the peak is this share of it; before that it would flatten the curve
LABEL_COLUMNS = 4
SAMPLE_GAP_S = 1.0


@dataclass(frozen=True)
class ChartOptions:
    """How one chart is drawn."""

    log: bool = False
    smoothing: float = 0.0
    shades: bool = True
    border: Style = FAINT


@dataclass(frozen=True)
class Drawing:
    lines: list[Line]
    columns: range = range(0)  # those that hold the curves


def draw_chart(plot: Plot, timeline: Timeline, options: ChartOptions, width: int, height: int) -> Drawing:
    rows, window = height - 2, timeline.window_for(plot)
    if not plot.traces:
        body = notice(plot.empty, width - 4, rows)
        return Drawing(framed(body, width, height, [ink(plot.title, MUTED + BOLD)], style=options.border))
    shown = [in_window(trace.curve, *window, options.smoothing) for trace in plot.traces]
    scale = _scale(plot, [point for points in shown for point in points], options.log, rows)
    margin = max([LABEL_COLUMNS, *(len(label) for _, label in scale.ticks)]) + 1
    columns, (top, left_out) = width - margin - 3, _top(plot, timeline, options, width)
    if rows < 1 or columns < 4:
        return Drawing([top])
    canvas = Canvas(columns, rows)
    fill = plot.amount and options.shades and len(shown) == 1
    ends = {}
    for trace, points in zip(plot.traces, shown, strict=True):
        if (end := draw_trace(canvas, points, window, scale, trace.style, fill=fill)) and trace.label:
            ends[trace.label] = (*end, trace.style)
    for label, (column, row, style) in ends.items():
        canvas.label(min(column + 1, columns - len(label)), row, label, style + BOLD)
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
    lines = [top, *([*line, side] for line in body), _time_axis(window, margin, columns, options.border)]
    return Drawing(lines, range(margin + 2, margin + 2 + columns))


def _scale(plot: Plot, points: list[Point], log: bool, rows: int) -> Scale:
    values = [value for point in points if point.min == point.min for value in (point.min, point.max)]
    if log:
        values = [value for value in (*values, *(point.mean for point in points)) if 0 < value < math.inf]
    if not values:
        return Scale(0, 1, (), log)
    low, high = min(values), max(values)
    if plot.ceiling and high >= plot.ceiling[0] * CEILING_IN_VIEW:
        high = max(high, plot.ceiling[0])
    if log:
        return log_scale(plot.metric, low, high, rows)
    return linear_scale(plot.metric, min(low, 0) if plot.amount else low, high, rows)


def _mark_ceiling(canvas: Canvas, plot: Plot, scale: Scale) -> None:
    if plot.ceiling is None or not scale.ticks:
        return
    value, name = plot.ceiling
    text, row, style = f" {name} {format_value(plot.metric, value)} ", 0, MUTED
    if value <= (10**scale.high if scale.log else scale.high) * (1 + 1e-9):
        row, style = dot_row(value, scale, canvas.rows) >> 2, WARN
        canvas.write(0, row, "╌" * canvas.columns, WARN + Style(dim=True), GUIDE)
    else:
        text = f" ↑{text}"
    _note(canvas, text, row, style)


def _note(canvas: Canvas, text: str, row: int, style: Style) -> None:
    """At either side of this row or else of the lowest one in which it hides no curve."""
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
            name = name[: room - 1] + "…" if room >= 6 else ""
        for row in (0, canvas.rows - 1):
            if name and canvas.free(column, row, len(name) + 1):
                canvas.write(column, row, f"┊{name}", MUTED)
                break


def _time_axis(window: tuple[float, float], margin: int, columns: int, border: Style) -> Line:
    line, used = [Segment("╰", border)], 0
    for t, label in time_ticks(*window, columns):
        at = margin + 1 + (dot_column(t, window, columns) >> 1)
        if used <= at <= margin + columns - len(label):
            line += [Segment("─" * (at - used), border), Segment("┴", border), Segment(label, MUTED)]
            used = at + 1 + len(label)
    return [*line, Segment("─" * (margin + 1 + columns - used) + "╯", border)]


def _reading(plot: Plot, trace: Trace, cursor: float | None, reach: float) -> Segment:
    value, points = trace.curve.last, trace.curve.points
    if cursor is not None:
        # Overlaid curves are all read "at" the cursor, so one that had not begun or was over has no value there.
        if trace.label and not points[0].t - reach <= cursor <= points[-1].t + reach:
            return ink(MISSING, MUTED)
        value = trace.curve.nearest(cursor).mean
    return ink(_figure(plot, value), (trace.style if math.isfinite(value) else BAD) + BOLD)


def _figure(plot: Plot, value: float | None) -> str:
    return format_value(plot.metric, value) + ("%" if plot.metric.endswith("_percent") else "")


def _top(plot: Plot, timeline: Timeline, options: ChartOptions, width: int) -> tuple[Line, str]:
    """The title and as many figures as fit, and the peak if it is not among them."""
    trace, cursor, peak = plot.traces[0], timeline.cursor, list[Segment]()
    name = [ink(plot.title, BOLD if trace.label else trace.style + BOLD)]
    modes = ["zoom"] * (timeline.span is not None) + ["log"] * options.log
    modes += [f"smooth {options.smoothing:g}"] * bool(options.smoothing)
    title = [*name, *(ink(f" {word}", MUTED) for word in [plot.detail] if word), *(ink(f" {m}", WARN) for m in modes)]

    def named(label: str, value: float | None) -> Line:
        return [] if value is None else [ink(f"{label} ", MUTED), ink(_figure(plot, value))]

    start, end = timeline.window_for(plot)
    reach = max((end - start) / width, SAMPLE_GAP_S)  # about a column
    now = [_reading(plot, trace, cursor, reach)]
    if trace.label:
        latest = {each.label: each for each in plot.traces}
        parts = [[ink(f"{label} ", each.style), _reading(plot, each, cursor, reach)] for label, each in latest.items()]
        choices = [parts[:count] for count in range(len(parts), -1, -1)]
    elif cursor is not None:
        point = trace.curve.nearest(cursor)
        choices = [[now, named("min", point.min), named("max", point.max)]] * (point.min < point.max) + [[now]]
        cursor = point.t
    else:
        peak, bad = named("peak", trace.curve.max), trace.curve.nonfinite
        other = named("mean", plot.mean) if plot.amount else named("min", trace.curve.min)
        broken = [ink(f"× {bad:,} not finite", BAD)] if bad else []
        choices = [[broken, now, other, peak], [broken, now, peak], [now, peak], [now]]
    when = [] if cursor is None else [ink(f"at {time_label(cursor)}", MUTED)]
    figures = first_that_fits([joined([when, *parts], "  ") for parts in choices], width - width_of(title) - 7)
    if not trace.label and width_of(figures) < width_of(now):
        figures = now
    left_out = "".join(segment.text for segment in peak if peak[0] not in figures)
    return edge("╭╮", title, figures, width, options.border), left_out
