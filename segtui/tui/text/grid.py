"""Cells in columns that fit a width."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from segtui.report.tables import GAP, column_blocks
from segtui.tui.text.styled import Line, fit, gap, ink, width_of
from segtui.tui.text.styles import MUTED


@dataclass(frozen=True)
class Column:
    heading: str
    right: bool = False
    least: int | None = None  # it may be cut down to this width
    spare: int = 0  # where the table is too narrow, the highest goes first; 0 never does


def lay_out(columns: Sequence[Column], rows: Sequence[Sequence[Line]], width: int) -> list[Line]:
    """The headings and then the rows, in columns that fit `width`."""
    widths = {
        index: max([len(column.heading), *(width_of(row[index]) for row in rows)])
        for index, column in enumerate(columns)
    }
    widths = {index: size for index, size in widths.items() if size}

    def least(index: int) -> int:
        return min(columns[index].least or widths[index], widths[index])

    for index in sorted(widths, key=lambda index: -columns[index].spare):
        if columns[index].spare and sum(least(kept) + GAP for kept in widths) - GAP > width:
            del widths[index]
    over = sum(widths.values()) + GAP * (len(widths) - 1) - width
    for index in reversed(widths):
        taken = max(min(over, widths[index] - least(index)), 0)
        widths[index], over = widths[index] - taken, over - taken
    lines = []
    for row in [[[ink(column.heading, MUTED)] for column in columns], *rows]:
        cells = ([gap(GAP), *fit(row[index], size, right=columns[index].right)] for index, size in widths.items())
        lines.append([segment for cell in cells for segment in cell][1:])
    return lines


def in_blocks(headings: Sequence[str], rows: Sequence[Sequence[Line]], width: int) -> list[Line]:
    """Every column: those that don't fit continue in a block below, which repeats the first."""
    sizes = [max([len(heading), *(width_of(row[index]) for row in rows)]) for index, heading in enumerate(headings)]
    sizes[0] = min(sizes[0], width // 2)
    lines: list[Line] = []
    for block in column_blocks(sizes, width):
        columns = [Column(headings[index], least=8 if index else sizes[0]) for index in block]
        lines += [[], *lay_out(columns, [[row[index] for index in block] for row in rows], width)]
    return lines[1:]
