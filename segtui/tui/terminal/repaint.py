"""Sends the terminal only the cells that changed.

Textual repaints a changed line from its widget's left edge, and spells out the colours of every
piece of it. Over SSH that is most of the traffic.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import compress, count, groupby
from operator import itemgetter, ne

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip

BRIDGE = 4  # moving the cursor over fewer unchanged cells costs more than sending them

_MAYBE_WIDE = re.compile("[^\x20-\xac\xae-\u02ff\u2010-\u2027\u2030-\u205e\u2190-\u22ff\u2500-\u25fc✓✗\u2800-\u28ff]")
_UNKNOWN = ("", None)

Cell = tuple[str, Style | None]


class ShownCells:
    """What the terminal shows now."""

    def __init__(self) -> None:
        self._rows: dict[int, list[Cell]] = {}
        self._sent: list[Region] = []

    def forget(self) -> None:
        self._rows.clear()

    def take_sent(self) -> list[Region]:
        """The cells that `update` has sent since this was last called."""
        sent, self._sent = self._sent, []
        return sent

    def update(self, strips: Iterable[tuple[int, int, Strip]], console: Console) -> str:
        """What to send so that the terminal shows each strip at its column and row. They must not overlap."""
        whole: list[str] = []
        by_style: dict[Style | None, list[str]] = {}  # a style takes 40 bytes to set, so each is set once
        for x, y, strip in strips:
            row, end = self._rows.setdefault(y, []), x + strip.cell_length
            row += [_UNKNOWN] * (end - len(row))
            if _MAYBE_WIDE.search(strip.text):  # characters and cells are not one to one
                row[x:end] = [_UNKNOWN] * (end - x)
                self._sent.append(Region(x, y, end - x, 1))
                whole.append(_move(x, y) + strip.render(console))
                continue
            cells = [(character, style) for text, style, _ in strip for character in text]
            before, row[x:end] = row[x:end], cells
            for start, stop in _changed(before, cells):
                self._sent.append(Region(x + start, y, stop - start, 1))
                column = x + start
                for style, same in groupby(cells[start:stop], itemgetter(1)):
                    text = "".join(map(itemgetter(0), same))
                    by_style.setdefault(style, []).append(_move(column, y) + text)
                    column += len(text)
        styled = Strip([Segment("".join(pieces), style) for style, pieces in by_style.items()])
        return "".join(whole) + styled.render(console)


def _changed(before: list[Cell], after: list[Cell]) -> list[list[int]]:
    """Where each run of changed cells starts and stops."""
    runs: list[list[int]] = []
    for index in compress(count(), map(ne, before, after)):
        if runs and index - runs[-1][1] < BRIDGE:
            runs[-1][1] = index + 1
        else:
            runs.append([index, index + 1])
    return runs


def _move(x: int, y: int) -> str:
    return f"\x1b[{y + 1};{x + 1}H"
