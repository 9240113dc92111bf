"""A comparison laid out for a terminal or a log."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Sequence

from segtui.record.schema.documents import Comparison
from segtui.report.columns import columns as aligned
from segtui.report.comparison.table import Table, image_changes, paired_scores, tabulate

GAP = "  "
MOST_IMAGES = 5


def comparison_text(comparison: Comparison) -> str:
    """Masks that were paired by image come first, as they are what evaluations are compared for."""
    scores, changes = paired_scores(comparison), image_changes(comparison, MOST_IMAGES)
    parts = [table_text(scores)] if scores else []
    parts += [f"{title}\n{table_text(table)}" for title, table in changes.items()]
    return "\n\n".join([*parts, table_text(tabulate(comparison))])


def table_text(table: Table, margin: int = 0) -> str:
    """Aligned lines. Columns that do not fit the terminal, less `margin`, go on below under the same labels."""
    width = max(shutil.get_terminal_size((120, 24)).columns - margin, 1)
    columns = [list(column) for column in zip(table.header, *table.rows, strict=True)]
    blocks = [[columns[0]]]
    for column in columns[1:]:
        if len(blocks[-1]) > 1 and _width([*blocks[-1], column]) > width:
            blocks.append([columns[0]])
        blocks[-1].append(column)
    parts = [aligned(list(zip(*block, strict=True))) for block in blocks]
    if table.notes:
        wrapper = textwrap.TextWrapper(width, subsequent_indent=GAP, break_long_words=False, break_on_hyphens=False)
        parts.append("\n".join(wrapper.fill(note) for note in table.notes))
    return "\n\n".join(parts)


def _width(columns: Sequence[Sequence[str]]) -> int:
    return sum(max(map(len, column)) + len(GAP) for column in columns) - len(GAP)
