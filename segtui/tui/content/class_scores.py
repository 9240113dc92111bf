"""A bar for each class's IoU, the weakest first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from segtui.report.result_tables import is_records
from segtui.tui.text.styled import BOLD, MUTED, Line, bar, fit, gap, ink, width_of

MOST_CLASSES = 20


def class_bars(results: Mapping[str, Any], width: int) -> list[Line]:
    rows = results["per_class"] if is_records(results.get("per_class")) else []
    scored = sorted((row["iou"], str(row.get("name"))) for row in rows if isinstance(row.get("iou"), float))
    shown = [(iou, [ink(name, MUTED)]) for iou, name in scored[:MOST_CLASSES] if 0 <= iou <= 1]
    room = min(max((width_of(name) for _, name in shown), default=0), width // 2)
    cells = max(width - room - 7, 0)
    lines = [[*fit(name, room), gap(1), *bar(iou, cells), ink(f" {iou:.3f}", BOLD)] for iou, name in shown]
    return lines + [[ink(f"and {len(scored) - MOST_CLASSES:,} more", MUTED)]] * (len(scored) > MOST_CLASSES)
