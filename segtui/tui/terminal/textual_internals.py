"""Every use of Textual's private API: how it reads and writes the terminal, and what its compositor holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import Console
from rich.segment import Segment
from textual._compositor import ChopsUpdate, CompositorUpdate, LayoutUpdate
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.drivers import linux_driver
from textual.geometry import Region, Size
from textual.message import Message
from textual.screen import Screen
from textual.signal import Signal
from textual.strip import Strip

from segtui.tui.terminal.repaint import ShownCells
from segtui.tui.terminal.replies import Replies


class _Escapes(CompositorUpdate):
    def __init__(self, text: str) -> None:
        self._text = text

    def render_segments(self, console: Console) -> str:
        return self._text


class _ReplyParser(XTermParser):
    replies = Replies()

    def feed(self, data: str) -> Iterable[Message]:
        rest = data and self.replies.without(data)
        return super().feed(rest) if rest or not data else ()  # to the parser, no data is the end of input


class CellDiffApp(App[None]):
    """An application that sends the terminal only the cells that changed."""

    def __init__(self) -> None:
        self.shown_cells = ShownCells()
        self._drawn_size = Size()
        self.replies = _ReplyParser.replies = Replies()
        linux_driver.XTermParser = _ReplyParser  # type: ignore[misc]
        super().__init__()
        self.painted: Signal[list[Region]] = Signal(self, "painted")  # tells which cells were just sent

    def send(self, text: str) -> None:
        """Escape sequences, in their turn among Textual's own."""
        if self._driver:
            self._driver.write(text)

    def action_repaint(self) -> None:
        self.shown_cells.forget()
        if self.screen_stack:
            self.screen.refresh()

    def _display(self, screen: Screen[Any], renderable: Any) -> None:
        sending = self._running and not (self._batch_count or self.is_headless)
        if sending and isinstance(renderable, ChopsUpdate | LayoutUpdate):
            # The layout follows a resize late, and a frame of the old size leaves its overhang in the last column.
            if self._drawn_size != screen._compositor.size:
                self._drawn_size = screen._compositor.size
                self.action_repaint()
            text = self.shown_cells.update(_placed(renderable), self.console)
            renderable = _Escapes(text) if text else None
        super()._display(screen, renderable)
        if sending:
            self.painted.publish(self.shown_cells.take_sent())


def _placed(update: ChopsUpdate | LayoutUpdate) -> Iterator[tuple[int, int, Strip]]:
    if isinstance(update, LayoutUpdate):
        for y, strips in enumerate(update.strips, update.region.y):
            yield update.region.x, y, Strip.join(strips)
        return
    for y, start, stop in update.spans:
        for end, (x, strip) in zip(update.chop_ends[y], update.chops[y].items(), strict=False):
            if strip is not None and x < stop and end > start:
                yield x, y, strip


def screen_rows(screen: Screen[Any]) -> list[list[Segment]]:
    return [list(strip) for strip in screen._compositor.render_strips()]
