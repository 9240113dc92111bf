"""Plain aligned text, which stays readable in a log and loads faster than a table library."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

from segtui.record.storage.output import clean


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def columns(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    """Rows of equal length. Further lines of a last cell stay under its first."""
    cells = [[clean(str(cell)) for cell in row] for row in rows]
    cells = [[*(cell.replace("\n", " ") for cell in row[:-1]), row[-1]] for row in cells]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        start = indent + "".join(
            cell + " " * (width - _width(cell) + 2) for cell, width in zip(row[:-1], widths, strict=False)
        )
        lines.append((start + row[-1].replace("\n", "\n" + " " * _width(start))).rstrip())
    return "\n".join(lines)
