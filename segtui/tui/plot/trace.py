"""Draws one curve: its mean as a line, and behind it the extremes, so that a spike is never averaged away."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rich.style import Style

from segtui.record.state.series import Point
from segtui.report.charts.axes import LARGEST, Scale
from segtui.report.charts.curves import Curve
from segtui.tui.plot.canvas import CURVE, FILL, RANGE, Canvas
from segtui.tui.text.styles import BAD, BOLD

_DIM = Style(dim=True)


def smoothed(points: Sequence[Point], weight: float) -> list[Point]:
    """With each mean replaced by a moving average that is not pulled towards zero at its start."""
    result, total, mass = [], 0.0, 0.0
    for point in points:
        if math.isfinite(point.mean):
            total, mass = total * weight + point.mean * (1 - weight), mass * weight + 1 - weight
            point = Point(point.t, total / mass, *point[2:])
        result.append(point)
    return result


def in_window(curve: Curve, start: float, end: float, smoothing: float) -> list[Point]:
    """The points in a stretch of time, and where the line crosses its two edges."""
    points = smoothed(curve.points, smoothing) if smoothing else curve.points
    first, last = curve.index(start), curve.index(math.nextafter(end, math.inf))

    def crossing(index: int, t: float) -> list[Point]:
        if not 0 < index < len(points):
            return []
        before, after = points[index - 1], points[index]
        value = before.mean + (after.mean - before.mean) * (t - before.t) / (after.t - before.t)
        return [Point(t, value, value, value, 1, 0)] if math.isfinite(value) else []

    return [*crossing(first, start), *points[first:last], *crossing(last, end)]


def dot_column(t: float, window: tuple[float, float], columns: int) -> int:
    return round((t - window[0]) / (window[1] - window[0]) * (columns * 2 - 1))


def dot_row(value: float, scale: Scale, rows: int) -> int:
    return round((1 - scale.share(value)) * (rows * 4 - 1))


def draw_trace(
    canvas: Canvas, points: Sequence[Point], window: tuple[float, float], scale: Scale, style: Style, *, fill: bool
) -> tuple[int, int] | None:
    """Returns the dot at which the line ends."""
    start, per_second = window[0], (canvas.columns * 2 - 1) / (window[1] - window[0])
    columns: dict[int, list[float]] = {}  # sum, count, lowest, highest
    broken = set()
    for t, mean, low, high, count, nonfinite in points:
        x = round((t - start) * per_second)
        if nonfinite:
            broken.add(x)
        if mean != mean or (scale.log and high <= 0):
            continue
        part = min(max(mean, -LARGEST), LARGEST) * count
        if held := columns.get(x):
            held[:] = held[0] + part, held[1] + count, min(held[2], low), max(held[3], high)
        else:
            columns[x] = [part, count, low, high]
    dim, heights, share, floor = style + _DIM, {}, scale.share, canvas.rows * 4 - 1
    x0 = y0 = None
    for x1, (total, weight, low, high) in sorted(columns.items()):
        heights[x1] = y1 = round((1 - share(total / weight)) * floor)
        if low < high and (top := round((1 - share(high)) * floor)) < (bottom := round((1 - share(low)) * floor)):
            canvas.stroke(x1, top, bottom, RANGE, dim)
        if x0 is None or y0 is None or (broken and not broken.isdisjoint(range(x0 + 1, x1))):
            canvas.stroke(x1, y1, y1, CURVE, style)
        else:
            previous = y0
            for x in range(x0 + 1, x1 + 1):
                heights[x] = y = round(y0 + (y1 - y0) * (x - x0) / (x1 - x0))
                canvas.stroke(
                    x, y if y <= previous else previous + 1, y if y >= previous else previous - 1, CURVE, style
                )
                previous = y
        x0, y0 = x1, y1
    if fill:
        for x, y in heights.items():
            canvas.stroke(x, y, floor, FILL, dim)
    for x in broken:
        canvas.write(x >> 1, 0, "×", BAD + BOLD)
    if not columns:
        return None
    last = max(columns)
    if len(columns) == 1:
        canvas.write(last >> 1, heights[last] >> 2, "●", style)
    return last, heights[last]
