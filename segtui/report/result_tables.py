"""The results that read best as tables, for the terminal, the dashboard and exports to lay out each in its own way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from segtui.record.events.names import LEADING_SCORES, OBJECT_SCORES
from segtui.report.tables import Table
from segtui.units import format_value

MOST_CLASSES = 24  # in a confusion matrix that is drawn whole
MOST_MIXED_UP = 20
NO_CLASS = "no class"

# These are shares of 1, and the same number of decimals keeps their columns easy to scan.
_SHARES = {"iou", "dice", "precision", "recall", "boundary_f", "surface_dice", "ap", *LEADING_SCORES}
_FIRST = (*OBJECT_SCORES, "mask_ap50", "mask_ap75", "object_precision", "object_recall", "objects_", *LEADING_SCORES)


def result_tables(results: Mapping[str, Any], most_rows: int, most_images: int | None = None) -> dict[str, Table]:
    """By the result's name: each list of records, and the confusion matrix. `most_images` cuts lists of images."""
    tables = {}
    for name, value in results.items():
        if is_records(value):
            most = most_images if most_images and "image" in value[0] else most_rows
            tables[name] = records_table(name, value, most)
        elif name == "objects_by_class" and isinstance(value, dict) and value:
            tables[name] = records_table(name, [{"class": key, "objects": n} for key, n in value.items()], most_rows)
        elif name == "confusion" and isinstance(value, dict) and {"ids", "names", "pixels"} <= value.keys():
            tables[name] = _confusion(value["ids"], value["names"], value["pixels"])
    return tables


def leading_first(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Scores such as `object_f1` and their intervals, and then the rest in their order."""

    def rank(name: str) -> int:
        name = "objects_" if name.startswith("objects_") else name.removesuffix("_low").removesuffix("_high")
        return _FIRST.index(name) if name in _FIRST else len(_FIRST)

    return {name: figures[name] for name in sorted(figures, key=rank)}


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and item for item in value)


def records_table(name: str, records: Sequence[Mapping[str, Any]], most_rows: int) -> Table:
    """A field that holds further records is left to the JSON."""
    shown = records[:most_rows]
    keys = list(dict.fromkeys(key for record in shown for key in record))
    keys = [key for key in keys if not any(is_records(record.get(key)) for record in shown)] or keys
    if keys[:2] == ["id", "name"]:  # a table that is too wide repeats its first column
        keys = ["name", "id", *leading_first(dict.fromkeys(keys[2:]))]
    rows = [[_cell(name, key, record.get(key)) for key in keys] for record in shown]
    return Table(keys, rows, [f"The JSON has {len(records) - most_rows:,} more."] if len(records) > most_rows else [])


def _cell(name: str, key: str, value: Any) -> str:
    is_share = key.removesuffix("_low").removesuffix("_high") in _SHARES
    return f"{value:.3f}" if is_share and isinstance(value, float) else format_value(f"{name}.{key}", value)


def _confusion(ids: Sequence[int], classes: Sequence[str], pixels: Sequence[Sequence[int]]) -> Table:
    names = [*classes, NO_CLASS]
    labelled = [row for row, counts in enumerate(pixels) if any(counts)]
    totals = [sum(counts) for counts in pixels]
    shares = {
        (row, column): count / totals[row] for row in labelled for column, count in enumerate(pixels[row]) if count
    }
    columns = sorted({*labelled, *(column for _, column in shares)})
    if len(columns) > MOST_CLASSES:
        mixed = sorted((pair for pair in shares if pair[0] != pair[1]), key=lambda pair: -shares[pair])
        rows = [[names[row], names[column], _percent(shares[row, column])] for row, column in mixed[:MOST_MIXED_UP]]
        return Table(
            ["labelled", "predicted", "%"], rows, ["The classes most mixed up. The JSON has the whole matrix."]
        )
    # Columns are headed by ids, as names would make the table too wide to see at once.
    numbers = {column: str(ids[column]) if column < len(classes) else "none" for column in columns}
    rows = [
        [f"{numbers[row]} {names[row]}", *(_percent(shares.get((row, column), 0)) for column in columns)]
        for row in columns
        if row < len(classes)
    ]
    note = "Each row is a labelled class, and shows the % of its pixels that were predicted as each class."
    table = Table(["labelled", *numbers.values()], rows, [note])
    for (row, column), share in shares.items():
        table.tints[columns.index(row), columns.index(column) + 1] = "good" if row == column else "bad", share
    return table


def _percent(share: float) -> str:
    return "." if not share else "<1" if share < 0.005 else ">99" if 0.995 <= share < 1 else f"{share * 100:.0f}"
