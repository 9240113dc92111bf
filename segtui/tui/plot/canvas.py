"""Cells of 2 by 4 braille dots. Each cell has one style, so what is drawn on a higher layer replaces what is below."""

from __future__ import annotations

from itertools import groupby

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from segtui.tui.text.styled import Line
from segtui.tui.text.styles import PLAIN

PHASE, FILL, GUIDE, RANGE, CURVE, TEXT = range(1, 7)
ROOMY = 5  # rows: in a lower chart, a label that moved by one row would seem to mark a very different value

_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
# The dots from one row of a cell to another, for its left and its right half.
_RUNS = [[[sum(half[top : bottom + 1]) for bottom in range(4)] for top in range(4)] for half in _DOTS]
_BRAILLE = [" ", *(chr(0x2800 + dots) for dots in range(1, 256))]


class Canvas:
    def __init__(self, columns: int, rows: int) -> None:
        self.columns, self.rows = columns, rows
        self._dots = [[0] * columns for _ in range(rows)]
        self._layers = [[0] * columns for _ in range(rows)]
        self._styles = [[PLAIN] * columns for _ in range(rows)]
        self._text = [[" "] * columns for _ in range(rows)]
        self._shared: dict[tuple[int, int], dict[Style, int]] = {}  # the dots of each curve, in cells with several

    def stroke(self, x: int, top: int, bottom: int, layer: int, style: Style) -> None:
        """A vertical run of dots, counted from the top left."""
        column, runs = x >> 1, _RUNS[x & 1]
        first, last = top >> 2, bottom >> 2
        for row in range(first, last + 1):
            held = self._layers[row][column]
            dots = runs[top & 3 if row == first else 0][bottom & 3 if row == last else 3]
            if held == layer == CURVE and self._styles[row][column] is not style:
                self._alternate(column, row, dots, style)
            elif held <= layer or (layer == FILL and held < TEXT):  # a fill leaves no holes beside its line
                if held >= layer:
                    dots |= self._dots[row][column]
                else:
                    self._layers[row][column] = layer
                self._dots[row][column], self._text[row][column] = dots, _BRAILLE[dots]
                if held <= layer:
                    self._styles[row][column] = style

    def _alternate(self, column: int, row: int, dots: int, style: Style) -> None:
        """A cell has one colour, so curves that cross the same cells are drawn in alternate ones."""
        curves = self._shared.setdefault((column, row), {})
        curves[self._styles[row][column]] = self._dots[row][column]
        curves[style] = curves.get(style, 0) | dots
        style, dots = list(curves.items())[column % len(curves)]
        self._styles[row][column], self._dots[row][column], self._text[row][column] = style, dots, _BRAILLE[dots]

    def write(self, column: int, row: int, text: str, style: Style, layer: int = TEXT) -> None:
        for at, character in enumerate(text[: max(self.columns - column, 0)], column):
            if at >= 0 and self._layers[row][at] <= layer:
                self._text[row][at] = character if cell_len(character) == 1 else "?"
                self._layers[row][at], self._styles[row][at] = layer, style

    def label(self, column: int, row: int, text: str, style: Style, within: range) -> None:
        """Writes on this row or a neighbour `within` the range. If none is free it covers curves, but no label."""
        for at in (row, row - 1, row + 1) if self.rows >= ROOMY else (row,):
            if (at == row or at in within) and max(self._layers[at][column : column + len(text)], default=0) < CURVE:
                self.write(column, at, text, style)
                return
        while column > 0 and TEXT in self._layers[row][column : column + len(text) + (len(text) > 1)]:
            column -= 1
        self.write(column, row, text, style)

    def free(self, column: int, row: int, length: int) -> bool:
        """Whether text there would hide nothing that matters."""
        return 0 <= column <= self.columns - length and max(self._layers[row][column : column + length]) < RANGE

    def lines(self) -> list[Line]:
        lines = []
        for text, styles in zip(self._text, self._styles, strict=True):
            line, start = [], 0
            for _, same in groupby(map(id, styles)):
                end = start + len(list(same))
                line.append(Segment("".join(text[start:end]), styles[start]))
                start = end
            lines.append(line)
        return lines
