"""Lays charts out for the HTML report. The template turns the layout into SVG, and escapes the text."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from segtui.record.schema.documents import Comparison
from segtui.record.state.series import Point
from segtui.report.charts.axes import Scale, position_label, ticks_along
from segtui.report.charts.plot import Plot, Trace, outliers

WIDTH, HEIGHT = 520, 236
LEFT, RIGHT, TOP, BOTTOM = 58, 502, 20, 210
ROWS, COLUMNS = 16, 72  # the plot's size in lines and letters of its labels, which sets how many ticks fit
MOST_DOTS = 40
READOUTS = 60
CHARACTER = 6  # about how wide a letter of a phase's name is

Mark = tuple[float, str]  # a place along an axis, and its text
Spot = tuple[float, float, Trace]


class Stroke(NamedTuple):
    line: str
    band: str  # between the extremes of each bucket, so that a spike shows
    dots: list[tuple[float, float]]
    nonfinite: list[float]


class Readout(NamedTuple):
    """What shows while the pointer is over a strip of the chart."""

    left: float
    width: float
    spots: list[Spot]
    texts: list[str]


@dataclass(frozen=True)
class Layout:
    plot: Plot
    along: Scale
    scale: Scale

    @classmethod
    def of(cls, plot: Plot) -> Layout:
        start = plot.start(end := max(plot.end, 1))
        along = Scale(start, end, tuple(ticks_along(plot.axis, start, end, COLUMNS)))
        return cls(plot, along, plot.scale([trace.curve.points for trace in plot.traces], ROWS))

    def x(self, t: float) -> float:
        return round(LEFT + self.along.share(t) * (RIGHT - LEFT), 1)

    def y(self, value: float) -> float:
        return round(BOTTOM - self.scale.share(value) * (BOTTOM - TOP), 1)

    def _path(self, points: Sequence[Point], figure: str) -> str:
        return " ".join(f"{self.x(point.t):g},{self.y(getattr(point, figure)):g}" for point in points)

    @property
    def ceiling(self) -> float | None:
        """Its height, if it is in view."""
        ceiling = self.plot.ceiling
        return self.y(ceiling[0]) if ceiling and self.scale.reaches(ceiling[0]) else None

    @property
    def caption(self) -> str:
        plot, beyond = self.plot, outliers([trace.curve.points for trace in self.plot.traces], self.scale)
        parts = [plot.detail, plot.note, "" if plot.axis == "time" else f"by {plot.axis}"]
        parts += [f"an outlier of {plot.format(points[-1][0])} is cut off" for points in beyond.values()]
        return ", ".join(filter(None, [*parts, plot.ceiling_text if self.ceiling is None else ""]))

    def stroke(self, trace: Trace) -> Stroke:
        """The line breaks where no value was finite."""
        grouped = itertools.groupby(trace.curve.points, lambda point: math.isfinite(point.mean))
        stretches = [list(points) for finite, points in grouped if finite]
        spread = [points for points in stretches if any(point.min < point.max for point in points)]
        finite = _finite(trace)
        dotted = finite if len(finite) <= MOST_DOTS else [points[0] for points in stretches if len(points) == 1]
        return Stroke(
            "".join(f"M{self._path(points, 'mean')}" for points in stretches),
            "".join(f"M{self._path(points, 'max')} {self._path(points[::-1], 'min')}z" for points in spread),
            [(self.x(point.t), self.y(point.mean)) for point in dotted],
            sorted({round(self.x(point.t) / 8) * 8 for point in trace.curve.points if point.nonfinite}),
        )

    @property
    def labels(self) -> list[Spot]:
        """Each at the end of the longest curve that has it, moved down where two would cover each other."""
        lasts = [(points[-1], trace) for trace in self.plot.traces if trace.label and (points := _finite(trace))]
        lasts.sort(key=lambda last: last[0].t)
        ends = {trace.label: (self.x(point.t), self.y(point.mean), trace) for point, trace in lasts}
        placed: list[Spot] = []
        for x, y, trace in sorted(ends.values(), key=lambda end: end[1]):
            placed.append((x, max([y, *(above + 11 for beside, above, _ in placed if abs(beside - x) < 11)]), trace))
        return placed

    @property
    def phases(self) -> list[Mark]:
        """Those that last long enough to see, named if there is room."""
        marks = [(self.x(t), name) for t, name in self.plot.phases]
        spans = [(x, name, following - x) for (x, name), (following, _) in itertools.pairwise([*marks, (RIGHT, "")])]
        return [(x, name if len(name) * CHARACTER + 6 < room else "") for x, name, room in spans if room >= 8]

    @property
    def readouts(self) -> list[Readout]:
        plot = self.plot
        times = sorted(point.t for trace in plot.traces for point in _finite(trace))
        times = list({round(self.along.share(t) * READOUTS): t for t in times}.values())
        edges = [LEFT, *(self.x((one + other) / 2) for one, other in itertools.pairwise(times)), RIGHT]
        readouts = []
        for t, (left, right) in zip(times, itertools.pairwise(edges), strict=False):
            near = [(point, trace) for trace in plot.traces if math.isfinite((point := trace.curve.nearest(t)).mean)]
            spots = [(self.x(point.t), self.y(point.mean), trace) for point, trace in near]
            texts = [f"{trace.label} {plot.format(at.mean)} at {position_label(plot.axis, at.t)}" for at, trace in near]
            readouts += [Readout(left, round(right - left, 1), spots, texts)] if near else []
        return readouts


def _finite(trace: Trace) -> list[Point]:
    return [point for point in trace.curve.points if math.isfinite(point.mean)]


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
