"""Sizes, durations and numbers, as people type them and as we show them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

MISSING = "n/a"

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgt])(i?))?(?:b|bytes?)?", re.ASCII)
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-z]*)[\s,]*", re.ASCII)
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", re.ASCII)
_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_LONGEST_TEXT = 64


def _text(value: object) -> str:
    text = " ".join(str(value).lower().split())  # a no-break space too
    return text if len(text) <= _LONGEST_TEXT else ""


def parse_bytes(value: object) -> int:
    """`2GB` is 2e9 bytes and `2GiB` is 2**31. A bare number is bytes."""
    if match := _SIZE.fullmatch(_text(value)):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** (" kmgt".index(prefix or " "))
        if math.isfinite(size):
            return round(size)
    raise ValueError(f"{value!r} is not a size: write one such as 512MB, 2GB or 1.5GiB")


def parse_duration(value: object) -> float:
    """Seconds from `90`, `45s`, `1h30m`, `2 days` or `01:30:00`."""
    text = _text(value)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return float(days * 86400 + hours * 3600 + minutes * 60 + seconds)
    total, position = 0.0, 0
    while part := _DURATION_PART.match(text, position):
        unit = part[2] or ("s" if part[1] == text else "")  # "1h30" could mean minutes or seconds
        if unit not in _SECONDS:
            break
        total, position = total + float(part[1]) * _SECONDS[unit], part.end()
    if text and position == len(text) and math.isfinite(total):
        return total
    raise ValueError(f"{value!r} is not a duration: write one such as 90s, 45m, 8h or 1h30m")


def parse_fraction(value: object) -> float:
    """`5%` and `0.05` are both 0.05."""
    text = _text(value)
    if re.fullmatch(rf"{_NUMBER}\s*%?", text, re.ASCII):
        share = float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
        if math.isfinite(share) and (text.endswith("%") or share < 1):
            return share
    raise ValueError(f"{value!r} is not a share: write one such as 5% or 0.05")


def format_number(value: float | None) -> str:
    """Three significant digits, and whole numbers in full."""
    if value is None:
        return MISSING
    if not math.isfinite(value) or abs(value) >= 1e12:
        return f"{value:.3g}"
    if abs(value) >= 999.5 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".") if value else "0"


def format_bytes(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return format_number(value)
    if abs(value) < 999.5:
        return f"{value:.0f} B"
    for unit in ("kB", "MB", "GB", "TB"):  # noqa: B007
        value /= 1000
        if abs(value) < 999.5:
            break
    return f"{format_number(value)} {unit}"


def format_duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return format_number(seconds)
    if 0 < seconds < 0.9995:
        return f"{format_number(seconds * 1000)} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    minutes, whole = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {whole:02}s"


def format_value(name: str, value: object) -> str:
    """Any result or metric, in the unit that its name ends with: `_bytes`, `bytes_per_s`, `_s` or `_ms`."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        if "median" in value and "low" in value and "high" in value:
            median, low, high = (format_value(name, value[key]) for key in ("median", "low", "high"))
            return median if value["low"] is None else f"{median} ({low} to {high})"
        return ", ".join(f"{key} {format_value(f'{name}.{key}', item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return "; ".join(format_value(name, item) for item in value) or "none"
    if not isinstance(value, int | float):
        return MISSING if value is None else str(value)
    for part in reversed(name.split(".")):
        if part.endswith("bytes_per_s"):
            return f"{format_bytes(value)}/s"
        if part.endswith("_bytes"):
            return format_bytes(value)
        if part.endswith("_per_s") or part in ("count", "n"):
            break
        if part.endswith(("_s", "_ms")):
            return format_duration(value / 1000 if part.endswith("_ms") else value)
    return format_number(value)


def some_names(names: Sequence[str], most: int = 4) -> str:
    """`a, b, c, d and 3 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"
