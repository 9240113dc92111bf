"""Every key, on one page."""

from __future__ import annotations

from itertools import zip_longest
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from segtui.tui.screens.dialogs import Dialog
from segtui.tui.text.styled import BOLD, MUTED, Line, fit, hanging, ink, sections, wrap
from segtui.tui.widgets.text import Document

TWO_COLUMNS = 72

KEYS = {
    "Anywhere": {
        "tab": "next panel or field",
        "esc": "go back",
        "ctrl+p": "find a command or a theme",
        "ctrl+l": "redraw the screen",
        "q": "quit: runs go on",
    },
    "Presets and history": {
        "enter": "open a preset or a run",
        "/": "filter the runs",
        "space": "pick a run",
        "c": "compare the picked runs",
        "d": "delete, after asking",
    },
    "A run": {
        "1 to 7": "choose a tab",
        "x  r": "stop it, resume it",
        "a": "run it again with changes",
        "e": "export it",
        "[  ]": "previous or next overlay",
    },
    "Charts": {
        "m": "maximise, or double-click",
        "+  -": "zoom, or use the wheel",
        "←  →": "read values, or point",
        "s  l": "smooth, log scale",
        "c": "chart another metric",
        "0": "reset",
    },
    "Review": {
        "↑  ↓": "image; j k when zoomed",
        "space": "flip between the pictures",
        "v  m": "side by side, maximise",
        "+ - 0": "zoom, or use the wheel",
        "arrows": "pan; with shift, by a pixel",
        "n N s": "next error, last, suspect",
        "c  /": "filter by class, by name",
        "f  F": "flag, export the flagged",
        "b": "blocks or real pixels",
    },
    "The log": {"/": "search", "n  N": "next or previous match", "w  f": "wrap lines, follow the end"},
    "The form": {
        "tab": "complete a path",
        "←  →": "change a choice",
        "enter": "run it",
        "ctrl+s": "save it as a preset",
        "ctrl+y": "copy its command line",
    },
}


def _column(names: list[str], width: int) -> list[Line]:
    def rows(keys: dict[str, str]) -> list[Line]:
        return [line for key, text in keys.items() for line in hanging(fit([ink(key, BOLD)], 8), text, width)]

    return sections(*((name, rows(KEYS[name])) for name in names))


def help_page(width: int) -> list[Line]:
    names, half = list(KEYS), width // 2
    lines = _column(names, width)
    if width >= TWO_COLUMNS:
        left, right = _column(names[:3], half - 2), _column(names[3:], half)
        lines = [fit(a, half) + b for a, b in zip_longest(left, right, fillvalue=Line())]
    return [*lines, [], *wrap("Tabs, rows and footer keys can be clicked. Hold shift to select text.", width, MUTED)]


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q,enter", "answer(None)")]

    def compose(self) -> ComposeResult:
        yield Document("Keys (esc closes)", help_page)
