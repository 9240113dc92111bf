"""Rich's segments as the cells that a terminal would show, with their final colours."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from rich.cells import cell_len
from rich.color import blend_rgb
from rich.color_triplet import ColorTriplet
from rich.segment import Segment
from rich.style import Style
from rich.terminal_theme import TerminalTheme

DIM = 0.4

_NORMAL = "21252e f0717b 7ccf8a e8c06c 68a9f2 c891ea 5ec9d3 c9ced8"
_BRIGHT = "6b7385 ff8f98 9be3a7 f5d68f 8fc1fa dbb0f5 86dde5 ffffff"
_COLOURS = [(red, green, blue) for red, green, blue in map(bytes.fromhex, f"{_NORMAL} {_BRIGHT}".split())]
THEME = TerminalTheme((17, 20, 26), (220, 224, 232), _COLOURS[:8], _COLOURS[8:])

# XML can't hold most of these at all, and the rest would reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_JOINER = "\u200d"


class Cell(NamedTuple):
    column: int
    width: int
    text: str
    ink: ColorTriplet
    paper: ColorTriplet
    style: Style


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def _characters(text: str) -> list[str]:
    """What a reader takes for one character: a letter with its accents, or a joined emoji."""
    if text.isascii():
        return list(text)
    found: list[str] = []
    for character in text:
        if found and (not cell_len(character) or found[-1].endswith(_JOINER)):
            found[-1] += character
        else:
            found.append(character)
    return found


def _colours(style: Style) -> tuple[ColorTriplet, ColorTriplet]:
    ink = style.color.get_truecolor(THEME) if style.color else THEME.foreground_color
    paper = style.bgcolor.get_truecolor(THEME, foreground=False) if style.bgcolor else THEME.background_color
    if style.reverse:
        ink, paper = paper, ink
    return blend_rgb(ink, paper, DIM) if style.dim else ink, paper


def cells(row: list[Segment]) -> Iterator[Cell]:
    column = 0
    for text, style, control in row:
        if control:
            continue
        style = style or Style.null()
        ink, paper = _colours(style)
        for character in _characters(printable(text)):
            if width := cell_len(character):
                shown = " " * width if style.conceal else unicodedata.normalize("NFC", character)
                yield Cell(column, width, shown, ink, paper, style)
                column += width
