"""Sends the terminal only the cells that changed, and reads a screen back as cells.

Textual repaints a changed line from its widget's left edge, which over SSH is most of the traffic. This is the one
module that reaches into its compositor.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from textual._compositor import ChopsUpdate, CompositorUpdate, LayoutUpdate
from textual.screen import Screen
from textual.strip import Strip

BRIDGE = 4  # moving the cursor over fewer unchanged cells costs more than sending them

_MAYBE_WIDE = re.compile("[^\x20-\xac\xae-\u02ff\u2010-\u2027\u2030-\u205e\u2190-\u22ff\u2500-\u25fc✓✗\u2800-\u28ff]")
_UNKNOWN = ("", None)

Cell = tuple[str, Style | None]


class _Escapes(CompositorUpdate):
    def __init__(self, text: str) -> None:
        self._text = text

    def render_segments(self, console: Console) -> str:
        return self._text


class ShownCells:
    """What the terminal shows now."""

    def __init__(self) -> None:
        self._rows: dict[int, list[Cell]] = {}

    def forget(self) -> None:
        self._rows.clear()

    def changes(self, update: Any, console: Console) -> Any:
        """`update` without what is on the screen already, or None if that is all of it."""
        if not isinstance(update, ChopsUpdate | LayoutUpdate):
            return update
        text = "".join(self.put(x, y, strip, console) for x, y, strip in _placed(update))
        return _Escapes(text) if text else None

    def put(self, x: int, y: int, strip: Strip, console: Console) -> str:
        row, end = self._rows.setdefault(y, []), x + strip.cell_length
        row += [_UNKNOWN] * (end - len(row))
        if _MAYBE_WIDE.search(strip.text):  # characters and cells are not one to one
            row[x:end] = [_UNKNOWN] * (end - x)
            return _move(x, y) + strip.render(console)
        cells = [(character, style) for text, style, _ in strip for character in text]
        before, row[x:end] = row[x:end], cells
        if before == cells:
            return ""
        runs: list[list[int]] = []
        for index, (old, new) in enumerate(zip(before, cells, strict=True)):
            if old != new:
                if runs and index - runs[-1][1] < BRIDGE:
                    runs[-1][1] = index + 1
                else:
                    runs.append([index, index + 1])
        return "".join(_move(x + start, y) + _strip(cells[start:stop]).render(console) for start, stop in runs)


def _move(x: int, y: int) -> str:
    return f"\x1b[{y + 1};{x + 1}H"


def _strip(cells: list[Cell]) -> Strip:
    return Strip([Segment("".join(map(itemgetter(0), same)), style) for style, same in groupby(cells, itemgetter(1))])


def _placed(update: ChopsUpdate | LayoutUpdate) -> Iterator[tuple[int, int, Strip]]:
    if isinstance(update, LayoutUpdate):
        for y, strips in enumerate(update.strips, update.region.y):
            yield update.region.x, y, Strip.join(strips)
        return
    for y, start, stop in update.spans:
        for end, (x, strip) in zip(update.chop_ends[y], update.chops[y].items(), strict=False):
            if strip is not None and x < stop and end > start:
                yield x, y, strip


def screen_rows(screen: Screen[Any]) -> list[list[Segment]]:
    return [list(strip) for strip in screen._compositor.render_strips()]
