"""The top edge of a chart: its title, and the latest values or those under the cursor."""

from __future__ import annotations

import math

from rich.segment import Segment

from segtui.report.charts.axes import position_label
from segtui.report.charts.plot import Plot, Trace
from segtui.tui.plot.view import ChartOptions, Timeline
from segtui.tui.text.styled import Line, edge, first_that_fits, ink, joined, width_of
from segtui.tui.text.styles import BAD, BOLD, MUTED, WARN, trace_style
from segtui.units import MISSING

SAMPLE_GAP_S = 1.0


def _reading(plot: Plot, trace: Trace, cursor: float | None, reach: float) -> Segment:
    value, points = trace.curve.last, trace.curve.points
    if cursor is None and plot.stale:
        return ink("stalled", WARN + BOLD)
    if cursor is not None:
        # Overlaid curves are all read "at" the cursor, so one that had not begun or was over has no value there.
        if trace.label and not points[0].t - reach <= cursor <= points[-1].t + reach:
            return ink(MISSING, MUTED)
        value = trace.curve.nearest(cursor).mean
    return ink(plot.format(value), (trace_style(trace.colour) if math.isfinite(value) else BAD) + BOLD)


def _named(label: str, text: str | None) -> Line:
    return [] if text is None else [ink(f"{label} ", MUTED), ink(text)]


def top_edge(plot: Plot, timeline: Timeline, options: ChartOptions, width: int) -> tuple[Line, str]:
    """The title and as many figures as fit, and the peak if it is not among them."""
    trace, cursor, peak = plot.traces[0], timeline.cursor, list[Segment]()
    name = [ink(plot.title, BOLD if trace.label else trace_style(trace.colour) + BOLD)]
    modes = ["zoom"] * (timeline.span is not None) + ["log"] * options.log
    modes += [f"smooth {options.smoothing:g}"] * bool(options.smoothing)
    title = [*name, *(ink(f" {word}", MUTED) for word in [plot.detail] if word), *(ink(f" {m}", WARN) for m in modes)]
    start, end = timeline.window_for(plot)
    reach = max((end - start) / width, SAMPLE_GAP_S * (plot.axis == "time"))  # about a column
    bad = sum(each.curve.nonfinite for each in plot.traces)
    broken = [ink(f"× {bad:,} not finite", BAD)] if bad else []
    now = [_reading(plot, trace, cursor, reach)]
    if trace.label:
        latest = {each.label: each for each in sorted(plot.traces, key=lambda each: each.faint)}
        parts = [
            [ink(f"{label} ", trace_style(each.colour)), _reading(plot, each, cursor, reach)]
            for label, each in latest.items()
        ]
        choices = [[broken, *parts], *(parts[:count] for count in range(len(parts), -1, -1))]
    elif cursor is not None:
        point = trace.curve.nearest(cursor)
        extremes = [_named("min", plot.format(point.min)), _named("max", plot.format(point.max))]
        choices = [[now, *extremes]] * (point.min < point.max) + [[now]]
        cursor = point.t
    else:
        summary = plot.figures(trace)
        peak = _named("peak", summary.pop("peak", None))
        others = [_named(*figure) for figure in summary.items()]
        choices = [[broken, now, *others, peak], [broken, now, peak], [now, peak], [now]]
    when = [] if cursor is None else [ink(f"at {position_label(plot.axis, cursor)}", MUTED)]
    figures = first_that_fits([joined([when, *parts], "  ") for parts in choices], width - width_of(title) - 7)
    if not trace.label and width_of(figures) < width_of(now):
        figures = now
    left_out = "".join(segment.text for segment in peak if peak[0] not in figures)
    return edge("╭╮", title, figures, width, options.border), left_out
