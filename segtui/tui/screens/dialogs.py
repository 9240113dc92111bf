"""Small questions, asked over the screen that they concern."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input

from segtui.errors import SegtuiError
from segtui.record.storage.output import clean
from segtui.tui.text.grid import Column
from segtui.tui.text.styled import Line, clickable, fit, flowed, ink, wrap
from segtui.tui.text.styles import ACCENT, BAD, BOLD, MUTED
from segtui.tui.widgets.path_completion import PathSuggester
from segtui.tui.widgets.table import Table
from segtui.tui.widgets.text import TextPanel

Answer = TypeVar("Answer")

FORMATS = {
    ".html": "a report in one file, with charts and overlays",
    ".png": "this screen as a picture",
    ".svg": "this screen as a vector picture",
    ".md": "Markdown, for a pull request",
    ".csv": "every series",
    ".json": "results, options, hardware and versions",
}


def buttons(labels: Mapping[str, str], width: int) -> list[Line]:
    """Keys and what they do. A click presses the key."""
    parts = [
        clickable(
            [ink("esc" if key == "escape" else key, ACCENT + BOLD), ink(f" {label}")], f"app.simulate_key({key!r})"
        )
        for key, label in labels.items()
    ]
    return [[], *flowed(parts, width)]


class Dialog(ModalScreen[Answer | None]):
    """It gives None when it is cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer(None)", "cancel")]

    async def ask(self) -> Answer | None:
        return await self.app.push_screen_wait(self)

    def box(self, title: str, *content: Widget) -> Vertical:
        box = Vertical(*content, classes="dialog")
        box.border_title = Content(clean(title))
        return box

    def action_answer(self, answer: Answer | None) -> None:
        if self.is_current:  # a second key press may be on its way already
            self.dismiss(answer)


class KeyDialog(Dialog[str]):
    """Answered with one of the keys in `choices`. Enter is none of them, so a stray one deletes nothing."""

    def __init__(self, title: str, question: str, choices: Mapping[str, str]) -> None:
        super().__init__()
        self._title, self._question, self._choices = title, question, choices

    def compose(self) -> ComposeResult:
        labels = {**self._choices, "escape": "cancel"}
        yield self.box(self._title, TextPanel(lambda width: wrap(self._question, width) + buttons(labels, width)))

    def on_key(self, event: events.Key) -> None:
        if event.key in self._choices or event.key == "n":
            event.stop()
            self.action_answer(event.key if event.key in self._choices else None)


async def may_replace(path: Path) -> bool:
    return await KeyDialog("Replace", f"{path} exists.", {"y": "replace it"}).ask() is not None


class TextDialog(Dialog[str]):
    """A line of text. `check` raises a SegtuiError to refuse it."""

    def __init__(self, title: str, hint: str, value: str = "", check: Callable[[str], object] = str) -> None:
        super().__init__()
        self._title, self._hint, self._check = title, hint, check
        self.input = Input(value, compact=True)
        self.input.cursor_blink = False
        self.below = TextPanel(self.hints)
        self.problem = ""

    def compose(self) -> ComposeResult:
        yield self.box(self._title, self.input, self.below)

    def hints(self, width: int) -> list[Line]:
        said = wrap(self.problem, width, BAD) if self.problem else wrap(self._hint, width, MUTED)
        return [[], *said, *buttons({"enter": "ok", "escape": "cancel"}, width)]

    def on_input_changed(self) -> None:
        self.problem = ""
        self.below.show(self.hints)

    def on_input_submitted(self) -> None:
        try:
            self._check(self.input.value)
        except SegtuiError as error:
            self.problem = str(error)
            self.below.show(self.hints)
        else:
            self.action_answer(self.input.value)


class SaveDialog(TextDialog):
    async def destination(self) -> tuple[Path, bool] | None:
        """The file to write and whether it replaces one, to which the user has then agreed."""
        from segtui.report.destination import expand_home

        if (name := await self.ask()) is None:
            return None
        path = expand_home(name.strip()).absolute()
        taken = os.path.isfile(path)  # noqa: PTH113 (this one never raises)
        return None if taken and not await may_replace(path) else (path, taken)


class ExportDialog(SaveDialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("up", "step(-1)"), Binding("down", "step(1)")]

    def __init__(self, stem: str) -> None:
        from segtui.report.export import format_of

        hint = "Up and down choose the format, or type its extension."
        super().__init__("Export", hint, f"{stem}.html", lambda name: format_of(Path(name.strip())))
        self.input.suggester = PathSuggester()

    @property
    def _suffix(self) -> str | None:
        return next((suffix for suffix in FORMATS if self.input.value.strip().lower().endswith(suffix)), None)

    def hints(self, width: int) -> list[Line]:
        rows = []
        for suffix, purpose in FORMATS.items():
            mark, style = ("▸", ACCENT + BOLD) if suffix == self._suffix else (" ", MUTED)
            row = [*fit([ink(f"{mark} {suffix}", style)], 9), ink(purpose, style)]
            rows.append(clickable(row, f"screen.format({suffix!r})"))
        return [[], *rows, *super().hints(width)]

    def action_step(self, step: int) -> None:
        suffixes = list(FORMATS)
        self.action_format(suffixes[(suffixes.index(self._suffix) + step) % len(suffixes) if self._suffix else 0])

    def action_format(self, suffix: str) -> None:
        name = self.input.value.strip()
        self.input.value = name[: len(name) - len(self._suffix or "")] + suffix
        self.input.action_end()


class ListDialog(Dialog[int]):
    """The position of one of several rows."""

    def __init__(self, title: str, rows: Sequence[Sequence[Line]], current: int = 0) -> None:
        super().__init__()
        self._table = Table[int](title, [Column("", least=8)] * len(rows[0]), rows.__getitem__, int)
        self._table.rows, self._table.cursor = range(len(rows)), current
        self._table.styles.height = len(rows) + 2

    def compose(self) -> ComposeResult:
        yield self._table

    def on_table_chosen(self) -> None:
        self.action_answer(self._table.current)
