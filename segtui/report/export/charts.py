"""The geometry of the report's charts. The template turns it into SVG, and escapes the text."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from segtui.record.schema.documents import Comparison
from segtui.record.state.clock import WorkClock
from segtui.record.state.run import RunState
from segtui.record.state.series import Point
from segtui.record.state.training_axes import Axis, axes_of, converter, follows_training, placed
from segtui.report.axes import Scale, is_amount, linear_scale, shows_spikes, ticks_along, time_ticks, without_outliers
from segtui.report.export.measures import Measured, measures, place
from segtui.report.export.subject import Subject
from segtui.units import format_bytes, format_duration, format_value

WIDTH, HEIGHT = 520, 236
LEFT, RIGHT, TOP, BOTTOM = 58, 502, 20, 210
ROWS, COLUMNS = 16, 72  # the plot's size in lines and letters of its labels, which sets how many ticks fit
LETTERS = "ABCDEFGH"
MOST_VARIANTS = len(LETTERS)  # as many as there are colours that can be told apart
MOST_REPEATS = 5
MOST_CHARTS = 40
MOST_DOTS = 40
READOUTS = 60
CHARACTER = 6  # about how wide a letter of a phase's name is
NEAR_CEILING = 2.5  # a ceiling further above the peak than this would flatten the curve

Mark = tuple[float, str]  # a place along an axis, and its text


@dataclass(frozen=True)
class Trace:
    variant: int
    line: str
    band: str  # between the extremes of each bucket, so that a spike shows
    dots: list[tuple[float, float]]
    end: tuple[float, float] | None
    nonfinite: list[float]


@dataclass
class Chart:
    title: str
    detail: str
    rows: list[Mark]
    columns: list[Mark]
    traces: list[Trace]
    letters: list[tuple[float, float, int]] = field(default_factory=list)
    figures: list[tuple[str, str]] = field(default_factory=list)
    phases: list[Mark] = field(default_factory=list)
    ceiling: Mark | None = None
    readouts: list[tuple[float, float, float, float, str]] = field(default_factory=list)  # left, width, x, y, text


@dataclass(frozen=True)
class _Curve:
    variant: int
    measured: Measured
    points: list[Point]  # along `axis`; in time, by seconds of work
    axis: Axis

    @property
    def finite(self) -> list[Point]:
        return [point for point in self.points if math.isfinite(point.mean)]


@dataclass(frozen=True)
class _Frame:
    time: Scale
    value: Scale

    def x(self, t: float) -> float:
        return round(LEFT + self.time.share(t) * (RIGHT - LEFT), 1)

    def y(self, value: float) -> float:
        return round(BOTTOM - self.value.share(value) * (BOTTOM - TOP), 1)

    def path(self, points: Sequence[Point], figure: str) -> str:
        return " ".join(f"{self.x(point.t):g},{self.y(getattr(point, figure)):g}" for point in points)


def _trace(curve: _Curve, frame: _Frame) -> Trace:
    """The line breaks where no value was finite."""
    grouped = itertools.groupby(curve.points, lambda point: math.isfinite(point.mean))
    stretches = [list(points) for finite, points in grouped if finite]
    spread = [points for points in stretches if any(point.min < point.max for point in points)]
    finite = curve.finite
    dotted = finite if len(finite) <= MOST_DOTS else [points[0] for points in stretches if len(points) == 1]
    return Trace(
        curve.variant,
        "".join(f"M{frame.path(points, 'mean')}" for points in stretches),
        "".join(f"M{frame.path(points, 'max')} {frame.path(points[::-1], 'min')}z" for points in spread),
        [(frame.x(point.t), frame.y(point.mean)) for point in dotted],
        (frame.x(finite[-1].t), frame.y(finite[-1].mean)) if finite else None,
        sorted({round(frame.x(point.t) / 8) * 8 for point in curve.points if point.nonfinite}),
    )


def _letters(traces: Sequence[Trace]) -> list[tuple[float, float, int]]:
    """Each variant's letter at the end of its line, moved down where two would cover each other."""
    ends = {trace.variant: trace.end for trace in sorted(traces, key=lambda each: each.end or (0, 0)) if trace.end}
    placed: list[tuple[float, float, int]] = []
    for variant, (x, y) in sorted(ends.items(), key=lambda item: item[1][1]):
        placed.append((x, max([y, *(above + 11 for beside, above, _ in placed if abs(beside - x) < 11)]), variant))
    return placed


def _phases(state: RunState, frame: _Frame) -> list[Mark]:
    """Those that last long enough to see, named if there is room."""
    clock = WorkClock(state)
    marks = [(frame.x(clock(t)), name) for t, name in state.phases]
    spans = [(x, name, following - x) for (x, name), (following, _) in itertools.pairwise([*marks, (RIGHT, "")])]
    return [(x, name if len(name) * CHARACTER + 6 < room else "") for x, name, room in spans if room >= 8]


def _describe(chart: Chart, curve: _Curve, frame: _Frame, state: RunState) -> None:
    """What only a chart of one run has room for."""
    name, figures = curve.measured.name, curve.measured.series.summary()
    if name == "fps":
        figures["mean"] = state.mean_fps
    keys = ("max", "last") if name.endswith("_bytes") else ("mean", "max") if name == "fps" else ("min", "max", "last")
    chart.figures = [(key, format_value(name, figures.get(key))) for key in keys]
    if figures["nonfinite"]:
        chart.figures.append(("not finite", f"{figures['nonfinite']:,}"))
    chart.phases = _phases(state, frame)
    if ceiling := curve.measured.ceiling:
        text = f"{ceiling[1]} {format_bytes(ceiling[0])}"
        if ceiling[0] <= frame.value.high:
            chart.ceiling = (frame.y(ceiling[0]), text)
        else:
            chart.detail = ", ".join(filter(None, (chart.detail, text)))
    points = list({round(frame.time.share(point.t) * READOUTS): point for point in curve.finite}.values())
    edges = [LEFT, *(frame.x((one.t + other.t) / 2) for one, other in itertools.pairwise(points)), RIGHT]
    for point, (left, right) in zip(points, itertools.pairwise(edges), strict=False):
        text = f"{format_value(name, point.mean)} at {format_duration(point.t)}"
        chart.readouts.append((left, round(right - left, 1), frame.x(point.t), frame.y(point.mean), text))


def _detail(curves: Sequence[_Curve]) -> str:
    """Curves in different units share one axis, so each unit then names its variants."""
    letters: dict[str, dict[str, None]] = {}
    for curve in curves:
        letters.setdefault(curve.measured.detail, {})[LETTERS[curve.variant]] = None
    if len(letters) == 1:
        return curves[0].measured.detail
    return "; ".join(f"{', '.join(variants)}: {detail}" for detail, variants in letters.items() if detail)


def value_axis(name: str, low: float, high: float) -> Scale:
    from_zero = is_amount(name) or name.endswith(("_s", "_ms"))
    return linear_scale(name, min(low, 0) if from_zero else low, high, ROWS)


def time_axis(start: float, end: float) -> Scale:
    """From zero, unless much of the chart would then be empty, as a loss's is while the model loads."""
    start, end = start if start > end / 4 and end - start >= 1 else 0, max(end, 1)
    return Scale(start, end, tuple(time_ticks(start, end, COLUMNS)))


def _range(curve: _Curve) -> tuple[float, float]:
    lows, highs = [point.min for point in curve.finite], [point.max for point in curve.finite]
    return (min(lows), max(highs)) if shows_spikes(curve.measured.name) else without_outliers(lows, highs)


def _chart(curves: Sequence[_Curve], only: RunState | None) -> Chart:
    first, points = curves[0].measured, [point for curve in curves for point in curve.finite]
    ends = [end for curve in curves if curve.finite for end in _range(curve)]
    low, high = min(ends, default=0), max(ends, default=1)
    if only and first.ceiling and first.ceiling[0] <= NEAR_CEILING * high:
        high = max(high, first.ceiling[0])
    times = [point.t for curve in curves for point in curve.points]
    axis, end = curves[0].axis, max(*times, 1)
    time = time_axis(min(times), end) if axis == "time" else Scale(0, end, tuple(ticks_along(axis, 0, end, COLUMNS)))
    frame = _Frame(time, value_axis(first.name, low, high))
    beyond = [value for point in points for value in (point.min, point.max) if not low <= value <= high]
    off_scale = f"an outlier of {format_value(first.name, max(beyond, key=abs))} is cut off" if beyond else ""
    chart = Chart(
        first.title,
        ", ".join(filter(None, (_detail(curves), "" if axis == "time" else f"by {axis}", off_scale))),
        [(frame.y(value), text) for value, text in frame.value.ticks],
        [(frame.x(t), text) for t, text in time.ticks],
        [_trace(curve, frame) for curve in curves],
    )
    if only:
        _describe(chart, curves[0], frame, only)
    else:
        chart.letters = _letters(chart.traces)
    return chart


def charts_of(subject: Subject) -> tuple[list[Chart], str]:
    """A chart for each series, and a note on what was left out."""
    curves: dict[str, list[_Curve]] = {}
    drawn = [member for members in subject.variants[:MOST_VARIANTS] for member in members[:MOST_REPEATS]]
    states = [(member.variant, member.state) for member in drawn if member.state]
    # Laid over each other by step, curves meet however long each run took to set up.
    by_step = bool(subject.comparison) and all("step" in axes_of(state) for _, state in states)
    for variant, state in states:
        for measured in measures(state):
            axis: Axis = "step" if by_step and follows_training(measured.name) else "time"
            points = placed(measured.series.points(), converter(state, axis))
            curves.setdefault(measured.name, []).append(_Curve(variant, measured, points, axis))
    only = None if subject.comparison else subject.members[0].state
    cuts = [
        f"the first {most} {what}"
        for most, what, count in (
            (MOST_VARIANTS, "variants", len(subject.variants)),
            (MOST_REPEATS, "runs of each variant", max(map(len, subject.variants))),
            (MOST_CHARTS, "series", len(curves)),
        )
        if count > most
    ]
    note = f"The charts show {' and '.join(cuts)}. The CSV export has them all." if cuts else ""
    return [_chart(curves[name], only) for name in sorted(curves, key=place)[:MOST_CHARTS]], note


def ratio_bars(comparison: Comparison) -> list[tuple[float, float, float] | None]:
    """Each row's speed ratio and the ends of its interval, in percent along a log scale with 1 in the middle."""
    rows = [[row["ratio"], row["low"], row["high"]] for row in comparison["rows"]]
    if any(row[0] for row in rows):
        rows[comparison["baseline"] or 0] = [1, 1, 1]
    # An interval from two runs can be vast, so the ratios set the scale and intervals may run off its ends.
    reach = 1.6 * max([math.log(1.15), *(abs(math.log(row[0])) for row in rows if row[0])])

    def along(ratio: float) -> float:
        return round(50 + 50 * min(max(math.log(float(ratio)) / reach, -1), 1), 1)

    return [(along(ratio), along(low or ratio), along(high or ratio)) if ratio else None for ratio, low, high in rows]
