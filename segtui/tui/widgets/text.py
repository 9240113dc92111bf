"""Panels whose content is a function of their width."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from textual.geometry import Size

from segtui.tui.text.styled import Line
from segtui.tui.widgets.panel import Panel, ScrollingPanel

Content = Callable[[int], list[Line]]


class TextPanel(Panel):
    """As tall as its content, which may be nothing."""

    def __init__(self, content: Content = lambda width: [], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._content = content
        self._height = 0

    def show(self, content: Content) -> None:
        self._content = lru_cache(1)(content)  # it is measured, and then drawn
        if self.is_mounted and len(self._content(self.size.width or self.app.size.width)) != self._height:
            self.measure_again()
        self.redraw()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._height = len(self._content(width))
        return self._height

    def draw(self, width: int, height: int) -> list[Line]:
        return self._content(width)


class Document(ScrollingPanel):
    """In a frame, and scrolled by keys or the wheel."""

    def __init__(self, title: str, content: Content = lambda width: [], *, id: str | None = None) -> None:
        super().__init__(title, id=id)
        self._content = content

    def show(self, content: Content) -> None:
        self._content, length = content, self.length
        self.redraw()
        if self.styles.is_auto_height and (self.length != length or not length):
            self.measure_again()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._content(width - 4)) + 2

    def draw(self, width: int, height: int) -> list[Line]:
        lines = self._content(width - 4)
        return self.in_box(lines[self.visible_part(len(lines), height - 2)], width, height)
