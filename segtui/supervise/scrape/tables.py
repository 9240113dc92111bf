"""Logs in the shape of a table, as fastai and skorch print them: a heading names the columns, and rows hold numbers."""

from __future__ import annotations

import re

from segtui.record import names
from segtui.supervise.scrape.pairs import NUMBER

MOST_COLUMNS = 64

# Tried in order, since a name such as `Training Loss` may hold a space.
_SEPARATORS = tuple(map(re.compile, (r"[|│┃]", r"[,;]", r" {2,}", r" +")))
_NAME = re.compile(r"[A-Za-z][\w /.@()%-]{0,40}", re.ASCII)
_CELL = re.compile(rf"({NUMBER}(?:/\d{{1,12}})?)[%*]?", re.IGNORECASE | re.ASCII)
_COUNTERS = (*names.STEPS, "epoch")


def _splits(line: str) -> list[list[str]]:
    line = line.strip().strip("|│┃ ")
    return [[cell.strip() for cell in separator.split(line, MOST_COLUMNS)] for separator in _SEPARATORS]


def _column(heading: str) -> str:
    name = "_".join(names.HELD_OUT.get(word, word) for word in names.words(heading))
    return name.removesuffix("s") if name.removesuffix("s") in _COUNTERS else name


def _follows_training(columns: list[str]) -> bool:
    """A table of scores with a row for each class has no counter, and its rows are no curve."""
    measured = list(filter(names.is_measured, columns))
    counted = any(column in _COUNTERS for column in columns)
    return bool(measured) and (counted or any(map(names.loss_rank, measured))) and len(set(columns)) == len(columns) > 1


class Table:
    def __init__(self) -> None:
        self._headings: list[list[str]] = []  # each way in which the latest heading can be split

    def take_heading(self, line: str) -> None:
        named = [list(map(_column, cells)) for cells in _splits(line) if all(map(_NAME.fullmatch, cells))]
        # A sentence is set with single spaces, and does not start with the counter.
        ruled = bool(re.search(r"[|│┃]|\S {2,}\S|\w[,;]\w", line))
        headings = [columns for columns in named if _follows_training(columns) and (ruled or columns[0] in _COUNTERS)]
        self._headings = headings or self._headings

    def row_as_pairs(self, line: str) -> str | None:
        """`epoch=3 train_loss=0.4`, if the line is a row of the table. Cells such as a time of day are left out."""
        for cells in _splits(line) if self._headings else ():
            for columns in (columns for columns in self._headings if len(columns) == len(cells)):
                numbers = dict(zip(columns, map(_CELL.fullmatch, cells), strict=True))
                required = [column for column in columns if column in _COUNTERS] or columns[:1]
                pairs = [f"{column}={number[1]}" for column, number in numbers.items() if number]
                if all(numbers[column] for column in required) and len(pairs) >= max(len(columns) / 2, 2):
                    return " ".join(pairs)
        return None
