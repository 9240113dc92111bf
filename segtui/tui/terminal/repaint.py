"""Sends the terminal only the cells that changed.

Textual repaints a changed line from its widget's left edge, which over SSH is most of the traffic.
"""

from __future__ import annotations

import re
from itertools import groupby
from operator import itemgetter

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
        """The cells that `put` has sent since this was last called."""
        sent, self._sent = self._sent, []
        return sent

    def put(self, x: int, y: int, strip: Strip, console: Console) -> str:
        """What to send so that the terminal shows `strip` at that place."""
        row, end = self._rows.setdefault(y, []), x + strip.cell_length
        row += [_UNKNOWN] * (end - len(row))
        if _MAYBE_WIDE.search(strip.text):  # characters and cells are not one to one
            row[x:end] = [_UNKNOWN] * (end - x)
            self._sent.append(Region(x, y, end - x, 1))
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
        self._sent += [Region(x + start, y, stop - start, 1) for start, stop in runs]
        return "".join(_move(x + start, y) + _strip(cells[start:stop]).render(console) for start, stop in runs)


def _move(x: int, y: int) -> str:
    return f"\x1b[{y + 1};{x + 1}H"


def _strip(cells: list[Cell]) -> Strip:
    return Strip([Segment("".join(map(itemgetter(0), same)), style) for style, same in groupby(cells, itemgetter(1))])
