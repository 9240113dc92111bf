"""Styled lines of text. Nothing here is ever parsed as markup, so a job may print what it likes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style

from segtui.record.storage.output import clean
from segtui.tui.text.styles import ACCENT, BOLD, FAINT, MUTED, PLAIN, status_mark

Line = list[Segment]

LONGEST_NUMBER = 24
_NUMBER_AT_END = re.compile(r"(?<![\w.])\d[\d.,]*(?:e[-+]?\d*)?$")
_NUMBER_GOES_ON = re.compile(r"[.,]?\d|e?[-+]\d")
# Terminals disagree on the width of emoji that these modify or join, as in the warnings of Ultralytics.
_EMOJI_PARTS = re.compile("[\ufe0f\u200d\U0001f3fb-\U0001f3ff]")


def steady(text: str) -> str:
    """Of the same width on every terminal."""
    return text if text.isascii() else _EMOJI_PARTS.sub("", text)


def ink(text: object, style: Style = PLAIN) -> Segment:
    """Any text, from anyone, as part of one line."""
    shown = steady(str(text))
    return Segment(shown if shown.isprintable() else clean(shown).replace("\n", " "), style)


def status_word(status: str) -> Segment:
    """A mark and the word as well as a colour, for those who can't see one."""
    mark = status_mark(status)
    return ink(f"{mark.text} {status}", mark.style or PLAIN)


@lru_cache(256)
def _click(action: str) -> Style:
    return Style.from_meta({"action": action})


def clickable(line: Line, action: str) -> Line:
    return restyled(line, _click(action))


def restyled(line: Line, style: Style) -> Line:
    return [Segment(text, (own or PLAIN) + style) for text, own, _ in line]


def width_of(line: Iterable[Segment]) -> int:
    return sum([len(text) if text.isascii() else cell_len(text) for text, _, _ in line])


def gap(width: int) -> Segment:
    return Segment(" " * width, PLAIN)


def cut(line: Line, width: int) -> Line:
    if width_of(line) <= width:
        return line
    if width <= 0:
        return []
    kept = Segment.adjust_line_length(line, width - 1, PLAIN)
    # The start of a number reads as another number, so it goes whole.
    if kept and (part := _NUMBER_AT_END.search(text := kept[-1].text, max(len(text) - LONGEST_NUMBER, 0))):
        rest = line[len(kept) - 1].text[len(text) :]
        if _NUMBER_GOES_ON.match(rest):
            return [*kept[:-1], Segment(text[: part.start()], kept[-1].style), Segment("…", MUTED), gap(len(part[0]))]
    return [*kept, Segment("…", MUTED)]


def fit(line: Line, width: int, *, right: bool = False) -> Line:
    """Exactly `width` cells."""
    spare = width - width_of(line)
    if spare <= 0:
        return cut(line, width) if spare else line
    return [gap(spare), *line] if right else [*line, gap(spare)]


def centred(line: Line, width: int) -> Line:
    return fit([gap((width - width_of(line)) // 2), *line], width)


def joined(parts: Iterable[Line], between: str = " · ") -> Line:
    line: Line = []
    for part in filter(None, parts):
        line += [Segment(between, FAINT), *part] if line else part
    return line


def first_that_fits(choices: Sequence[Line], width: int) -> Line:
    return next((line for line in choices if width_of(line) <= width), cut(choices[-1], width))


def spread(left: Line, right: Line, width: int, fill: str = " ", style: Style = PLAIN) -> Line:
    """`left` and `right` at the two ends of a line. The left one gives way."""
    right = cut(right, width)
    left = cut(left, width - width_of(right) - bool(right))
    return [*left, Segment(fill * (width - width_of(left) - width_of(right)), style), *right]


def wrap(text: object, width: int, style: Style = PLAIN) -> list[Line]:
    rows, width = [], max(width, 2)
    for paragraph in clean(steady(str(text))).split("\n"):
        row = None
        for word in paragraph.split(" "):
            if row is not None and cell_len(row) + 1 + cell_len(word) <= width:
                row += f" {word}"
                continue
            if row is not None:
                rows.append(row)
            *whole, row = chop_cells(word, width) or [""]
            rows += whole
        rows.append(row or "")
    return [[Segment(row, style)] for row in rows]


def hanging(head: Line, text: object, width: int, style: Style = PLAIN) -> list[Line]:
    """`text` wrapped to the right of `head`."""
    indent = width_of(head)
    first, *rest = wrap(text, width - indent, style)
    return [head + first, *([gap(indent), *row] for row in rest)]


def pairs(items: Iterable[tuple[str, object]], width: int) -> list[Line]:
    """Names, and their values in a column beside them."""
    items = list(items)
    column = min(max((cell_len(name) for name, _ in items), default=0), width * 3 // 5)
    return [row for name, value in items for row in hanging([*fit([ink(name, MUTED)], column), gap(2)], value, width)]


def bar(fraction: float, width: int, style: Style = ACCENT) -> Line:
    full = round(min(max(fraction, 0), 1) * width)
    return [Segment("━" * full, style), Segment("─" * (width - full), FAINT)]


def edge(corners: str, left: Line, right: Line, width: int, style: Style) -> Line:
    """The top or bottom of a frame, with text set into it."""
    right = [gap(1), *cut(right, width - 4), gap(1)] if right else []
    left = [gap(1), *cut(left, width - 5 - width_of(right)), gap(1)] if left else []
    return [Segment(corners[0], style), *spread(left, right, width - 2, "─", style), Segment(corners[1], style)]


def boxed(
    body: Sequence[Line],
    width: int,
    height: int,
    title: Line,
    *,
    corner: Line | None = None,
    note: Line | None = None,
    style: Style = FAINT,
) -> list[Line]:
    """`body` in a box, whose inside is 4 cells narrower and 2 lines shorter."""
    rows = [*body[: max(height - 2, 0)], *[[]] * (height - 2 - len(body))]
    left, right = Segment("│ ", style), Segment(" │", style)
    return [
        edge("╭╮", title, corner or [], width, style),
        *([left, *fit(row, width - 4), right] for row in rows),
        edge("╰╯", [], note or [], width, style),
    ]


def notice(text: str, width: int, height: int) -> list[Line]:
    """What stands in the middle of a panel that has nothing else to show."""
    rows = wrap(text, min(width, 64), MUTED)
    return [*[[]] * ((height - len(rows)) // 2), *(centred(row, width) for row in rows)]


def flowed(parts: Iterable[Line], width: int) -> list[Line]:
    """Side by side, and on further lines where they don't fit."""
    lines: list[Line] = []
    for part in parts:
        if lines and width_of(lines[-1]) + 3 + width_of(part) <= width:
            lines[-1] = [*lines[-1], gap(3), *part]
        else:
            lines.append(cut(part, width))
    return lines


def beside(left: Sequence[Line], right: Sequence[Line], start: int) -> list[Line]:
    """Two columns, of which the right one begins at `start`."""
    return [fit(a, start) + b for a, b in zip_longest(left, right, fillvalue=Line())]


def sections(*named: tuple[str, Sequence[Line]]) -> list[Line]:
    """Those that have any lines, each under its heading."""
    blocks = [[[], *([[ink(name, ACCENT + BOLD)]] if name else []), *lines] for name, lines in named if lines]
    return [line for block in blocks for line in block][1:]
