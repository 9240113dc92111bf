"""Logs in the shape of a table, as fastai and skorch print them: a heading names the columns, and rows hold numbers."""

from __future__ import annotations

import re

from segtui.record.events import names
from segtui.supervise.scrape.pairs import NUMBER

MOST_COLUMNS = 64

# Tried in order, since a name such as `Training Loss` may hold a space.
_SEPARATORS = tuple(map(re.compile, (r"[|│┃║]", r"[,;]", r" {2,}", r" +")))
_NAME = re.compile(r"[A-Za-z][\w /.@()%-]{0,40}", re.ASCII)
_CELL = re.compile(rf"\[? *({NUMBER}(?: ?/ ?\d{{1,12}})?)[]%*]?", re.IGNORECASE | re.ASCII)
_COUNTERS = (*names.STEPS, "epoch")
_SPLIT_COLUMNS = ("split", "phase", "mode", "stage")
# What a logger or a launcher puts before each line, and the mark that makes a heading a comment.
_PREFIX = re.compile(
    r"(?:\[(?:rank|default)\d{1,5}\]: ?)?(?:.{0,80}?\b(?:INFO|DEBUG)\b(?::[\w.]{0,60}:| {0,5}[]:|-]{1,2}(?: -)?)?"
    r"|\[?[\d/ -]{0,11}T?\d\d:\d\d:\d\d(?:[.,]\d{3,6})?\]?(?: -|:)?|#)?"
)
_SPACED_CELL = re.compile(r"\S+(?: \S+)*")


def _unprefixed(line: str) -> str:
    return _PREFIX.sub("", line, count=1)


def _under(heading: str, line: str) -> list[str]:
    """A row's cells by where they stand, for one that leaves some blank. None unless each is under one name."""
    spans = [name.span() for name in _SPACED_CELL.finditer(heading)]
    cells = [""] * len(spans)
    for cell in _SPACED_CELL.finditer(line):
        above = [at for at, (start, end) in enumerate(spans) if start < cell.end() and cell.start() < end]
        if len(above) != 1 or cells[above[0]]:
            return []
        cells[above[0]] = cell[0]
    return cells


def _splits(line: str) -> list[list[str]]:
    line = line.strip().strip("|│┃║ ")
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
        self._heading = ""

    def take_heading(self, line: str) -> None:
        line = _unprefixed(line)
        named = [list(map(_column, cells)) for cells in _splits(line) if all(map(_NAME.fullmatch, cells))]
        # A sentence is set with single spaces, and does not start with the counter.
        ruled = bool(re.search(r"[|│┃║]|\S {2,}\S|\w[,;]\w", line))
        headings = [columns for columns in named if _follows_training(columns) and (ruled or columns[0] in _COUNTERS)]
        if headings:
            self._headings, self._heading = headings, line

    def row_as_pairs(self, line: str) -> str | None:
        """`epoch=3 train_loss=0.4`, if the line is a row of the table. Cells such as a time of day are left out."""
        if not self._headings:
            return None
        plain = _unprefixed(line)  # a time of day may also be the first column
        for cells in (*_splits(plain), *(_splits(line) if plain != line else ()), _under(self._heading, plain)):
            for columns in (columns for columns in self._headings if len(columns) == len(cells)):
                numbers = dict(zip(columns, map(_CELL.fullmatch, cells), strict=True))
                required = [column for column in columns if column in _COUNTERS] or columns[:1]
                pairs = [f"{column}={number[1]}" for column, number in numbers.items() if number]
                if all(numbers[column] for column in required) and len(pairs) >= max(len(columns) / 2, 2):
                    split = [cell for column, cell in zip(columns, cells, strict=True) if column in _SPLIT_COLUMNS]
                    return " ".join([*filter(names.split_of, split), *pairs])
        return None
