"""A short history on one line."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style

from segtui.tui.text.styled import FAINT, Line, gap

# Braille dots, filled from the bottom to each height. The top row stays empty, which keeps lines of them apart.
_LEFT, _RIGHT = (0, 0x40, 0x44, 0x46), (0, 0x80, 0xA0, 0xB0)


def sparkline(percents: Sequence[float | None], width: int, style: Style) -> Line:
    """The latest values, two to a cell, ending at the right. Zero is a faint floor, and an unknown value a gap."""
    values = list(percents[-2 * width :]) if width > 0 else []
    values = [None] * (len(values) % 2) + values
    line = [gap(width - len(values) // 2)]
    for pair in zip(values[::2], values[1::2], strict=True):
        left, right = (0 if value is None else min(max(math.ceil(value * 3 / 100), 1), 3) for value in pair)
        line.append(Segment(chr(0x2800 + _LEFT[left] + _RIGHT[right]), style if any(pair) else FAINT))
    return list(Segment.simplify(line))
