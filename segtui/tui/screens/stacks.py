"""Where each process of a run is now, over the run's screen."""

from __future__ import annotations

from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from segtui.errors import SegtuiError
from segtui.launch.stacks import read_stacks
from segtui.record.storage.folder import RunFolder
from segtui.tui.content.profile import stacks_page
from segtui.tui.screens.dialogs import Dialog
from segtui.tui.state.feed import Feed
from segtui.tui.text.styled import Line, wrap
from segtui.tui.text.styles import MUTED, WARN
from segtui.tui.widgets.text import Document


class Stacks(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,enter", "answer(None)"),
        Binding("S", "ask"),
        Binding("a", "toggle_all"),
    ]

    def __init__(self, folder: RunFolder) -> None:
        super().__init__()
        self._folder, self._asking, self._everything = folder, True, False
        self._feed = Feed(self._read, self)
        self._document = Document("Stacks (S asks again, a shows all frames, esc closes)", self._lines)

    def _read(self) -> dict[str, Any] | Exception | None:
        if not self._asking:
            return None
        try:
            return read_stacks(self._folder)
        except (SegtuiError, OSError) as error:
            return error
        finally:
            self._asking = False

    def _lines(self, width: int) -> list[Line]:
        if self._asking or (answer := self._feed.latest) is None:
            return wrap("Asking its processes…", width, MUTED)
        if isinstance(answer, Exception):
            return wrap(answer, width, WARN)
        return stacks_page(answer, self._everything, width)

    def compose(self) -> ComposeResult:
        yield self._document

    def on_mount(self) -> None:
        self._feed.start()

    def on_feed_updated(self) -> None:
        self._document.show(self._lines)

    def action_ask(self) -> None:
        self._asking = True
        self._document.show(self._lines)
        self._feed.wake()

    def action_toggle_all(self) -> None:
        self._everything = not self._everything
        self._document.show(self._lines)
