"""A comparison laid out for a terminal or a log."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Sequence

from segtui.record.documents import Comparison
from segtui.report.comparison.table import tabulate

GAP = "  "


def comparison_text(comparison: Comparison, width: int | None = None) -> str:
    """Aligned lines. Columns that do not fit continue in a block below, under the same labels."""
    table, width = tabulate(comparison), width or shutil.get_terminal_size((120, 24)).columns
    columns = [list(column) for column in zip(table.header, *table.rows, strict=True)]
    blocks = [[columns[0]]]
    for column in columns[1:]:
        if len(blocks[-1]) > 1 and _width([*blocks[-1], column]) > width:
            blocks.append([columns[0]])
        blocks[-1].append(column)
    parts = []
    for block in blocks:
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in block]
        parts.append("\n".join(GAP.join(line).rstrip() for line in zip(*padded, strict=True)))
    if table.notes:
        wrapper = textwrap.TextWrapper(width, subsequent_indent=GAP, break_long_words=False, break_on_hyphens=False)
        parts.append("\n".join(wrapper.fill(note) for note in table.notes))
    return "\n\n".join(parts)


def _width(columns: Sequence[Sequence[str]]) -> int:
    return sum(max(map(len, column)) + len(GAP) for column in columns) - len(GAP)
