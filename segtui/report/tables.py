"""Tables as cells, and as plain aligned text, which stays readable in a log and loads faster than a table library."""

from __future__ import annotations

import shutil
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from segtui.record.storage.output import clean

GAP, SHORTEST_NAME = 2, 12


@dataclass(frozen=True)
class Table:
    """Nothing here is escaped or marked up. Labels and messages may hold whatever a user typed."""

    header: list[str]
    rows: list[list[str]]
    notes: list[str]  # to show under the table
    # Where there is colour, the cells at these rows and columns are tinted, with a strength from 0 to 1.
    tints: dict[tuple[int, int], tuple[Literal["good", "bad"], float]] = field(default_factory=dict)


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
            cell + " " * (width - _width(cell) + GAP) for cell, width in zip(row[:-1], widths, strict=False)
        )
        lines.append((start + row[-1].replace("\n", "\n" + " " * _width(start))).rstrip())
    return "\n".join(lines)


def column_blocks(sizes: Sequence[int], width: int) -> list[list[int]]:
    """The indices of the columns in each block. Those that don't fit continue in the next, which repeats the first."""
    blocks = [[0]]
    for index in range(1, len(sizes)):
        if len(blocks[-1]) > 1 and sum(sizes[kept] + GAP for kept in blocks[-1]) + sizes[index] > width:
            blocks.append([0])
        blocks[-1].append(index)
    return blocks


def told_apart(names: Sequence[str], room: int) -> list[str]:
    """Long names cut to `room` around the place where they begin to differ, if that keeps them apart."""
    shared = next((at for at, letters in enumerate(zip(*names, strict=False)) if len(set(letters)) > 1), 0)

    def cut(name: str, start: int) -> str:
        name = "..." + name[start:] if start > 3 else name
        half = (room - 3) // 2
        return name if len(name) <= room else name[: room - 3 - half] + "..." + name[len(name) - half :]

    longest = max(map(len, names), default=0)
    for start in (0, max(min(shared - 4, longest - room + 3), 0)) if longest > room >= SHORTEST_NAME else ():
        if len(set(short := [cut(name, start) for name in names])) == len(set(names)):
            return short
    return list(names)


def table_text(table: Table, margin: int = 0) -> str:
    """As wide as the terminal, less `margin`."""
    width, rows = max(shutil.get_terminal_size((120, 24)).columns - margin, 1), [table.header, *table.rows]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if sum(sizes) + GAP * (len(sizes) - 1) > width:  # or each column would have a block to itself
        room = max(width - sum(sizes[1:]) - GAP * (len(sizes) - 1), width // 3)
        rows = [
            rows[0],
            *([name, *row[1:]] for name, row in zip(told_apart([r[0] for r in rows[1:]], room), rows[1:], strict=True)),
        ]
    blocks = column_blocks([max(map(len, column)) for column in zip(*rows, strict=True)], width)
    parts = [columns([[row[index] for index in block] for row in rows]) for block in blocks]
    if table.notes:
        wrapper = textwrap.TextWrapper(width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
        parts.append("\n".join(wrapper.fill(note) for note in table.notes))
    return "\n\n".join(parts)
