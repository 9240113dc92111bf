"""Every key, on one page."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from segtui.tui.lines import BOLD, MUTED, Line, fit, hanging, ink, sections, wrap
from segtui.tui.screens.dialogs import Dialog
from segtui.tui.widgets.text import Document

TWO_COLUMNS = 100

KEYS = {
    "Anywhere": {
        "tab": "move to the next panel or field",
        "esc": "go back",
        "ctrl+p": "find a command, or change the theme",
        "ctrl+l": "redraw the screen",
        "q": "quit: runs go on",
    },
    "Presets and history": {
        "enter": "open a preset's form, or a run",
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
        "[  ]": "the previous or next mask overlay",
    },
    "Charts": {
        "m": "maximise, or double-click",
        "+  -": "zoom in time, or use the wheel",
        "←  →": "read values under a cursor, or point",
        "s  l": "smooth, log scale",
        "c": "chart another metric",
        "0": "reset",
    },
    "The log": {"/  n  N": "search, next and previous match", "w  f": "wrap long lines, follow the end"},
    "The form": {
        "→": "complete a path",
        "← →": "change a choice",
        "ctrl+r": "run it",
        "ctrl+s": "save it as a preset",
        "ctrl+y": "copy its command line",
    },
}


def _column(names: list[str], width: int) -> list[Line]:
    def rows(keys: dict[str, str]) -> list[Line]:
        return [line for key, text in keys.items() for line in hanging(fit([ink(key, BOLD)], 10), text, width)]

    return sections(*((name, rows(KEYS[name])) for name in names))


def help_page(width: int) -> list[Line]:
    names, half = list(KEYS), width // 2
    lines = _column(names, width)
    if width >= TWO_COLUMNS:
        left, right = _column(names[:3], half - 2), _column(names[3:], half)
        lines = [fit(a, half) + b for a, b in zip(left, right + [[]] * len(left), strict=False)]
    return [
        *lines,
        [],
        *wrap("Tabs, rows and the keys in the footer can be clicked. Hold shift to select text.", width, MUTED),
    ]


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q,enter", "answer(None)")]

    def compose(self) -> ComposeResult:
        yield Document("Keys (esc closes)", help_page)
