"""Round numbers for the axes of charts.

They also hold a live chart's scale still between updates, so that few cells change.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from segtui.record.state.training_axes import Axis

LARGEST = 1e300  # beyond this, the distance between two values overflows
SMALLEST = 1e-300
TOP_DOT = 0.25  # a row of braille has four dots, so the highest lies this far below the next row's foot
OUTLIER_SPANS = 3  # an outlier lies this many times the range of the other points beyond them
FEWEST_FOR_OUTLIERS = 8

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    *(0.5, 1, 2, 5, 10, 15, 30),
    *(_MINUTE * n for n in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * n for n in (1, 2, 3, 6, 12)),
    *(_DAY * n for n in (1, 2, 7, 14, 28, 364)),
)


@dataclass(frozen=True)
class Scale:
    low: float  # both are logarithms on a log scale
    high: float
    ticks: tuple[tuple[float, str], ...]
    log: bool = False

    def share(self, value: float) -> float:
        """0 at `low` and 1 at `high`."""
        value = math.log10(max(value, SMALLEST)) if self.log else value
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)

    def reaches(self, value: float) -> bool:
        return bool(self.ticks) and value <= (10**self.high if self.log else self.high) * (1 + 1e-9)


def shortest_span(axis: Axis) -> float:
    return 0.2 if axis == "epoch" else 2.0


def _unit(metric: str, size: float) -> tuple[float, str]:
    """What to divide values of this size by, and the suffix that then goes with them."""
    if metric.endswith(("_bytes", "bytes_per_s")):
        power = min(max(int(math.log10(max(size, 1)) // 3), 0), 4)
        return 1000.0**power, ("B", "kB", "MB", "GB", "TB")[power]
    if metric.endswith("_percent"):
        return 1, "%"
    if metric.endswith("_ms"):
        return 1, "ms"
    if metric.endswith("_s") and not metric.endswith("_per_s"):
        return (0.001, "ms") if size < 1 else (1, "s")
    return (1e6, "M") if 1e6 <= size < 1e10 else (1e3, "k") if 1e4 <= size < 1e6 else (1, "")


def _label(metric: str, value: float, size: float, step: float) -> str:
    if not value:
        return "0"
    divisor, suffix = _unit(metric, size)
    if 1e-3 <= size / divisor < 1e5:
        decimals = max(-math.floor(math.log10(step / divisor) + 1e-9), 0)
        return f"{value / divisor:.{decimals}f}{suffix}"
    digits = max(math.floor(math.log10(abs(value)) + 1e-9) - math.floor(math.log10(step) + 1e-9), 0)
    return f"{value / divisor:.{digits}e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e") + suffix


def without_outliers(lows: Sequence[float], highs: Sequence[float]) -> tuple[float, float]:
    """The range of a curve's points, but for a few so far out that they would flatten all the others."""
    lows, highs = sorted(lows), sorted(highs)
    few = max(len(highs) // 50, 1)
    if len(highs) < FEWEST_FOR_OUTLIERS or not (reach := OUTLIER_SPANS * (highs[-1 - few] - lows[few])) > 0:
        return lows[0], highs[-1]
    low = next(value for value in lows if value >= lows[few] - reach)
    return low, next(value for value in reversed(highs) if value <= highs[-1 - few] + reach)


def linear_scale(metric: str, low: float, high: float, rows: int) -> Scale:
    """The tightest scale whose round labels are a whole number of rows apart, each at the foot of its row."""
    low, high = (min(max(value, -LARGEST), LARGEST) for value in (low, high))
    size = max(abs(low), abs(high))
    if size < SMALLEST * 1e10:
        low, high = 0.0, 1.0
    elif high - low <= size * 1e-6:  # a constant goes in the middle
        low, high = low - size / 10, high + size / 10
    rows = max(rows, 2)
    closest = 1 if rows < 5 else 2 if rows < 12 else 3 if rows < 24 else 4
    farthest = max(min((rows - 1) // 2, closest + 4), min(rows - 1, 3), closest)
    fits = [_fit(low, high, rows, apart) for apart in range(closest, farthest + 1)]
    per_row, first, step, labelled = min(fits, key=lambda fit: (len(fit[3]) < 2, fit[0]))
    size = max(abs(low), abs(high), *(abs(n * step) for n in labelled))
    ticks = tuple((n * step, _label(metric, n * step, size, step)) for n in labelled)
    return Scale(first * per_row, (first + rows - TOP_DOT) * per_row, ticks)


def _fit(low: float, high: float, rows: int, apart: int) -> tuple[float, int, float, range]:
    """For labels that many rows `apart`: a row's worth, the lowest row, the labels' step, and their multiples of it."""
    step = _round_step((high - low) / rows * apart)
    while ((first := math.floor(low / step * apart + 1e-9)) + rows - TOP_DOT) * (step / apart) < high:
        step = _round_step(step * 1.5)
    return step / apart, first, step, range(-(-first // apart), (first + rows - 1) // apart + 1)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * n for n in (1, 2, 5, 10) if power * n >= least * (1 - 1e-9))


def log_scale(metric: str, low: float, high: float, rows: int) -> Scale:
    """For positive values."""
    low, high = (min(max(value, SMALLEST * 1e10), LARGEST) for value in (low, high))
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 2)
    steps = [n * 10.0**power for power in (decades[0] - 1, *decades) for n in ((1, 2, 5) if len(decades) < 6 else (1,))]
    bottom = max(value for value in steps if value <= low)
    top = min(value for value in steps if value >= high and value > bottom)
    values = [value for value in steps if bottom <= value <= top]
    values = values[:: math.ceil(len(values) / max(rows // 2 + 1, 2))]
    ticks = tuple((value, _label(metric, value, value, value)) for value in (values if values[1:] else (bottom, top)))
    return Scale(math.log10(bottom), math.log10(top), ticks, log=True)


def room_to_grow(seconds: float) -> float:
    """Where the time axis of a live run ends: a little ahead, so that the curve is not squeezed each second."""
    seconds = max(seconds, 10)
    step = _round_step(seconds / 12)
    return math.ceil(seconds / step) * step


def time_label(seconds: float) -> str:
    if seconds < _MINUTE:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds, 1), _MINUTE)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return "".join(f"{round(n, 1):g}{unit}" for n, unit in zip((days, hours, minutes, rest), "dhms", strict=True) if n)


def ticks_along(axis: Axis, start: float, end: float, columns: int) -> list[tuple[float, str]]:
    least = (end - start) / max(min(columns / 8, 4 + columns / 25), 1)
    if axis == "time":
        step = next((step for step in _TIME_STEPS if step >= least), least)
    else:
        step = _round_step(max(least, 0.1 if axis == "epoch" and end - start < 2 else 1))
    places = [n * step for n in range(math.ceil(start / step), math.floor(end / step) + 1)]
    return [(at, time_label(at) if axis == "time" else _label("", at, end, step)) for at in places]


def position_label(axis: Axis, position: float) -> str:
    if axis == "time":
        return time_label(position)
    return f"step {position:,.0f}" if axis == "step" else f"epoch {round(position, 2):g}"
