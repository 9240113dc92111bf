"""Round ticks for the report's charts."""

from __future__ import annotations

import math
from dataclasses import dataclass

TICKS = 5
LARGEST = 1e300  # beyond this, the distance between two values overflows

_CLOCK_UNITS = ((3 * 86400, 86400, " d"), (3 * 3600, 3600, " h"), (180, 60, " min"), (0, 1, " s"))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def share(self, value: float) -> float:
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)


def _step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / TICKS))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * TICKS >= span * (1 - 1e-9))


def _unit(name: str, size: float) -> tuple[float, str]:
    if name.endswith(("_bytes", "bytes_per_s")):
        power = min(int(math.log10(max(size, 1)) / 3), 4)
        return 1000.0**power, " " + ("B", "kB", "MB", "GB", "TB")[power]
    if name.endswith("_s") and not name.endswith("_per_s"):
        return (1, " s") if size >= 1 else (1e-3, " ms")
    return 1, " ms" if name.endswith("_ms") else "%" if name.endswith("_percent") else ""


def value_axis(name: str, low: float, high: float) -> Axis:
    """Amounts start at zero, so that a small change does not look like a large one."""
    low, high = (min(max(value, -LARGEST), LARGEST) for value in (low, high))
    if low > 0 and (name == "fps" or name.endswith(("_bytes", "_percent", "_s", "_ms"))):
        low = 0
    size = max(abs(low), abs(high))
    if size < 1 / LARGEST:
        low, high = 0, 1
    elif high - low <= size * 1e-5:
        low, high = low - size / 10, high + size / 10
    step, (divisor, suffix) = _step(high - low), _unit(name, size)
    values = [n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return Axis(values[0], values[-1], [(value, f"{value / divisor:,g}{suffix}" if value else "0") for value in values])


def time_axis(start: float, end: float) -> Axis:
    """From zero, unless much of the chart would then be empty, as a loss's is while the model loads."""
    start = start if start > end / 4 and end - start >= 1 else 0
    end = max(end, 1)
    unit, suffix = next((unit, suffix) for least, unit, suffix in _CLOCK_UNITS if end - start >= least)
    step = _step((end - start) / unit * TICKS / (TICKS + 2))
    ticks = range(math.floor(start / unit / step), math.floor(end / unit / step) + 1)
    return Axis(ticks[0] * step * unit, end, [(n * step * unit, f"{n * step:g}{suffix}" if n else "0") for n in ticks])
