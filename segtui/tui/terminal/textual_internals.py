"""Every use of Textual's private API: how it writes to the terminal, and what its compositor holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.segment import Segment
from textual._compositor import ChopsUpdate, CompositorUpdate, LayoutUpdate
from textual.app import App
from textual.screen import Screen
from textual.strip import Strip

from segtui.tui.terminal.repaint import ShownCells


class _Escapes(CompositorUpdate):
    def __init__(self, text: str) -> None:
        self._text = text

    def render_segments(self, console: Console) -> str:
        return self._text


class CellDiffApp(App[None]):
    """An application that sends the terminal only the cells that changed."""

    def __init__(self) -> None:
        self.shown_cells = ShownCells()
        super().__init__()

    def _display(self, screen: Screen[Any], renderable: Any) -> None:
        sending = self._running and not (self._batch_count or self.is_headless)
        if sending and isinstance(renderable, ChopsUpdate | LayoutUpdate):
            text = "".join(self.shown_cells.put(x, y, strip, self.console) for x, y, strip in _placed(renderable))
            renderable = _Escapes(text) if text else None
        super()._display(screen, renderable)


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
