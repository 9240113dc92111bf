"""Which slice is in view, and how many voxels are wrong on each of the others."""

from __future__ import annotations

import math

import numpy as np
from rich.color import Color
from rich.style import Style

from segtui.review.colours import ERROR_COLOURS
from segtui.review.errors import ERRORS
from segtui.review.index import Volume
from segtui.review.planes import Plane, position_text
from segtui.tui.text.styled import Line, clickable, fit, ink, width_of
from segtui.tui.text.styles import BOLD, FAINT, MUTED

LONGEST = 72  # cells
_HEIGHTS = "▁▂▃▄▅▆▇"
_HERE = Style(bgcolor="bright_black")  # its mark has the colour of text


def position_bar(volume: Volume, plane: Plane, wrong: np.ndarray, width: int, coloured: bool) -> Line:
    """`wrong` is [positions, kinds]. A cell shows the worst of its slices, and a click on it goes there."""
    count, totals = len(wrong), wrong.sum(axis=1)
    name = fit([ink(position_text(volume, plane), BOLD)], len(position_text(volume, plane.at(count - 1))) + 2)
    first, last = plane.ends[:1], plane.ends[1:]
    before, after = [*name, ink(f"{first} 0 ".lstrip(), MUTED)], [ink(f" {count - 1} {last}".rstrip(), MUTED)]
    room = max(min(width - width_of(before + after), LONGEST), 1)
    cells, each = min(count, room), min(max(room // count, 1), 4)
    bar: Line = []
    for covered in np.split(np.arange(count), np.arange(1, cells) * count // cells):
        worst = int(covered[totals[covered].argmax()])
        mark, style = "▁" if coloured else "─", FAINT
        if totals[worst]:
            mark = _HEIGHTS[math.ceil(totals[worst] / totals.max() * len(_HEIGHTS)) - 1]
            kind = max(ERRORS, key=lambda kind: wrong[worst, kind])
            style = Style(color=Color.from_rgb(*ERROR_COLOURS[kind]))
        if plane.position in covered:
            mark, style = (mark, _HERE) if coloured else ("┃", BOLD)
        bar += clickable([ink(mark * each, style)], f"slice({worst})")
    return [*before, *bar, *after]
