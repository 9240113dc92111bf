"""Is a difference real? Ratios and their intervals, from one figure per process.

Steps within a process share its memory layout, its clock speed and its neighbours, so an interval over steps is far
too narrow. Only fresh processes count as repeats.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from segtui.record.schema.documents import QualityVerdict, SpeedVerdict

CONFIDENCE = 0.95
FASTER: SpeedVerdict = "faster"
SLOWER: SpeedVerdict = "slower"
UNCLEAR: SpeedVerdict = "no clear difference"


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. `low` and `high` are None when there are too few processes or images for one."""

    value: float
    low: float | None = None
    high: float | None = None


def typical(values: Sequence[float]) -> Estimate:
    """The geometric mean of positive figures: noise in timings is proportional, and ratios of it invert cleanly."""
    logs = [math.log(value) for value in values]
    if len(logs) == 1:
        return Estimate(values[0])
    return _from_logs(statistics.fmean(logs), statistics.variance(logs) / len(logs), len(logs) - 1)


def ratio(values: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """`values` over `baseline`, with Welch's interval on the logarithms."""
    sides = [[math.log(value) for value in side] for side in (values, baseline)]
    difference = statistics.fmean(sides[0]) - statistics.fmean(sides[1])
    repeated = [side for side in sides if len(side) > 1]
    if not repeated:
        return Estimate(math.exp(difference))
    if len(repeated) == 1:  # the lone process is taken to be as noisy as the repeated ones
        count = len(repeated[0])
        return _from_logs(difference, statistics.variance(repeated[0]) * (1 + 1 / count), count - 1)
    shares = [statistics.variance(side) / len(side) for side in sides]
    spread = sum(share**2 / (len(side) - 1) for share, side in zip(shares, sides, strict=True))
    return _from_logs(difference, sum(shares), sum(shares) ** 2 / spread if spread else 1)


def difference(values: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """`values` less `baseline`, with Welch's interval: the logarithm of the ratio of their exponentials."""
    size = max(map(abs, (*values, *baseline))) or 1.0
    found = ratio(*([math.exp(value / size) for value in side] for side in (values, baseline)))
    low, high = (None if end is None else size * math.log(end) for end in (found.low, found.high))
    return Estimate(size * math.log(found.value), low, high)


def verdict(speed_ratio: Estimate) -> SpeedVerdict:
    """`faster` or `slower` only when the whole interval is on that side of 1."""
    if speed_ratio.low is not None and speed_ratio.low > 1:
        return FASTER
    if speed_ratio.high is not None and speed_ratio.high < 1:
        return SLOWER
    return UNCLEAR


def quality_verdict(
    low: float | None, high: float | None, even: float, higher_is_better: bool = True
) -> QualityVerdict:
    """`better` or `worse` only when the whole interval is on one side of `even`: 1 for a ratio, 0 for a difference."""
    if low is None or high is None or low <= even <= high:
        return "no clear difference"
    return "better" if (low > even) == higher_is_better else "worse"


def slower_than_allowed(speeds: Sequence[float], baseline: Sequence[float], allowed: float) -> bool:
    """Whether the same work takes more than `allowed` (0.05 for 5%) longer than on the baseline.

    One or two processes seldom reach a verdict, and a gate must not wave a plain slowdown through for that reason:
    it also counts when every process is that much slower than every process of the baseline.
    """
    estimate = ratio(speeds, baseline)
    if verdict(estimate) == SLOWER and 1 / estimate.value > 1 + allowed:
        return True
    return min(baseline) / max(speeds) > 1 + allowed


def student_t(freedom: float) -> float:
    """The half-width of an interval, in standard errors. A monitor-only install has no scipy to ask.

    With t = sqrt(freedom) * tan(angle), Student's density is cos(angle) ** (freedom - 1). Newton's method finds the
    angle that holds the wanted share of its area, and Simpson's rule gives each area.
    """
    import numpy as np  # which `segtui list` should not wait for

    wanted = CONFIDENCE * math.sqrt(math.pi) / 2 * math.exp(math.lgamma(freedom / 2) - math.lgamma((freedom + 1) / 2))
    places, weights = np.arange(1001) / 1000, np.array([1, *[4, 2] * 499, 4, 1]) / 3000
    angle, step = 0.0, 1.0
    while abs(step) > 1e-10:
        density = np.cos(angle * places) ** (freedom - 1)
        step = (wanted - angle * float(density @ weights)) / float(density[-1])
        angle += step
    return math.sqrt(freedom) * math.tan(angle)


def _from_logs(mean: float, variance: float, freedom: float) -> Estimate:
    half_width = min(student_t(freedom) * math.sqrt(variance), 100.0)
    return Estimate(math.exp(mean), math.exp(mean - half_width), math.exp(mean + half_width))
