"""Every key, on one page."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from segtui.tui.screens.dialogs import Dialog
from segtui.tui.text.styled import Line, beside, fit, hanging, ink, sections, wrap
from segtui.tui.text.styles import BOLD, MUTED
from segtui.tui.widgets.text import Document

TWO_COLUMNS = 72

KEYS = {
    "Anywhere": {
        "tab": "next panel or field",
        "esc": "go back",
        "ctrl+p": "find a command or a theme",
        "T": "the machine; s sorts it",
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
        "1 to 9": "choose a tab",
        "x  r": "stop it, resume it",
        "a": "run it again with changes",
        "e": "export it",
        "S": "where each process is now",
        "O": "list the costliest operators",
        "[  ]": "previous or next overlay",
    },
    "A comparison": {"b": "best or last scores", "f": "filter by settings"},
    "Charts": {
        "m": "maximise, or double-click",
        "+  -": "zoom, or use the wheel",
        "←  →": "read values, or point",
        "s  l": "smooth, log scale",
        "c": "chart another metric",
        "t": "time, steps or epochs",
        "0": "reset",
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
REVIEW_KEYS = {
    "↑  ↓": "choose an image; or j k",
    "space": "flip between the pictures",
    "v  m": "side by side, maximise",
    "+  -  0": "zoom in, out, reset",
    "arrows": "pan; with shift, by a pixel",
    "n  N": "largest error, next, previous",
    "o": "whole objects, or pixels",
    "s": "where the label is suspect",
    "c  /": "filter by class, by name",
    "f  F": "flag, export the flagged",
    "b": "blocks or real pixels",
    "l": "mend or make its labels",
}
LABEL_KEYS = {
    "d  e": "draw, erase; z Z brush size",
    "s": "SAM2's mask of a click or box",
    "o  f": "outline; fill with the class",
    "x  m  y": "delete, merge, split",
    "a  A": "accept; over the dataset's too",
    "u  U": "undo, redo",
    "1 to 9": "choose a class; or tab",
    "C  R": "add classes, rename one",
    "t": "train, or watch the training",
    "n  [  ]": "next to label; up, down",
    "/  M": "find an image, maximise",
    "arrows": "point; shift far, ctrl near",
    "enter  r": "left click, right click",
    "v": "begin or end a drag",
    "+  -  0": "zoom; right drag pans",
    "space  b": "flip the layers; blocks",
    ",  .  p": "slices, next plane",
    "{ } ( )": "contrast and brightness",
}
VOLUME_KEYS = {
    ",  .": "slices; or ← →, or the wheel",
    "<  >": "ten slices at a time",
    "w": "the worst slice",
    "p  t": "next plane, all three",
    "{  }": "narrower or wider window",
    "(  )": "lower or higher level",
    "W": "reset the window; CT presets",
    "i": "another band or sequence",
}


def _rows(keys: dict[str, str], width: int) -> list[Line]:
    return [
        line
        for key, text in keys.items()
        for line in hanging(fit([ink(key, BOLD)], 8 + (max(map(len, keys)) > 7)), text, width)
    ]


def _column(names: list[str], width: int) -> list[Line]:
    return sections(*((name, _rows(KEYS[name], width)) for name in names))


def _halves(keys: dict[str, str], width: int) -> list[Line]:
    if width < TWO_COLUMNS:
        return _rows(keys, width)
    rows = _rows(keys, width // 2 - 1)
    return beside(rows[: len(rows) // 2], rows[len(rows) // 2 :], width // 2)


def help_page(width: int, page: str = "") -> list[Line]:
    """The keys of the Review tab come first while it is open, as a small terminal has no room for all."""
    if page == "label":
        return sections(("Labelling", _halves(LABEL_KEYS, width)), ("Anywhere", _halves(KEYS["Anywhere"], width)))
    names, half = list(KEYS), width // 2
    lines = _column(names, width)
    if width >= TWO_COLUMNS:
        lines = beside(_column(names[:3], half - 2), _column(names[3:], half), half)
    review, volume = ("Review", _halves(REVIEW_KEYS, width)), ("Review of a volume", _halves(VOLUME_KEYS, width))
    parts = [review, volume, ("", lines)] if page == "review" else [("", lines), review]
    clicks = wrap("Tabs, rows and footer keys can be clicked. Hold shift to select text.", width, MUTED)
    return sections(*parts, ("", clicks))


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark,q,enter", "answer(None)")]

    def compose(self) -> ComposeResult:
        yield Document("Keys (esc closes)", partial(help_page, page=getattr(self.app.screen_stack[-2], "page", "")))
