"""A table that formats only the rows in view, so that a thousand cost no more than ten."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message

from segtui.tui.text.grid import Column, lay_out
from segtui.tui.text.styled import Line, fit, gap, ink, notice, restyled, width_of
from segtui.tui.text.styles import ACCENT, MUTED, SELECTED
from segtui.tui.widgets.panel import ScrollingPanel

Row = TypeVar("Row")


class Table(ScrollingPanel, Generic[Row]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "choose", "open", key_display="enter")]

    class Moved(Message):
        """The cursor is on another row."""

    @dataclass
    class Chosen(Message):
        table: ScrollingPanel

    def __init__(
        self,
        title: str,
        columns: Sequence[Column],
        cells: Callable[[Row], Sequence[Line]],
        key: Callable[[Row], Hashable],
        *,
        id: str | None = None,
    ) -> None:
        super().__init__(title, id=id)
        self.empty = ""
        self.rows: Sequence[Row] = ()
        self.cursor = 0
        self.columns, self._cells, self._key = columns, cells, key
        self._headed = any(column.heading for column in columns)

    @property
    def current(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    def show(self, rows: Sequence[Row]) -> None:
        """The cursor stays on its row, so that a run that arrives above it never takes a key meant for that one."""
        held = None if self.current is None else self._key(self.current)
        found = (index for index, row in enumerate(rows if self.rows else ()) if self._key(row) == held)
        self.rows, self.cursor = rows, next(found, max(min(self.cursor, len(rows) - 1), 0))
        self.redraw()

    def get_content_width(self, container: Size, viewport: Size) -> int:
        return width_of(lay_out(self.columns, [self._cells(row) for row in self.rows], container.width)[0]) + 7

    def draw(self, width: int, height: int) -> list[Line]:
        page = height - 2 - self._headed
        self.top = max(min(self.top, self.cursor), self.cursor - page + 1)
        rows = self.rows[self.visible_part(len(self.rows), page)]
        heading, *lines = lay_out(self.columns, [self._cells(row) for row in rows], width - 6)
        body = [[gap(2), *heading]] * self._headed
        active = self.has_focus or not self.can_focus  # or else its parent takes the keys for it
        for index, line in enumerate(lines, self.top):
            marked = [ink("▸ ", ACCENT if active else MUTED) if index == self.cursor else gap(2), *line]
            body.append(restyled(fit(marked, width - 4), SELECTED) if index == self.cursor and active else marked)
        return self.in_box(body if rows else notice(self.empty, width - 4, height - 2), width, height)

    def action_move(self, lines: int) -> None:
        self.cursor = max(min(self.cursor + lines, len(self.rows) - 1), 0)
        self.redraw()
        self.post_message(self.Moved())

    def action_choose(self) -> None:
        if self.rows:
            self.post_message(self.Chosen(self))

    async def on_click(self, event: events.Click) -> None:
        line = event.y - 1 - self._headed
        if 0 <= line < min(self.page, len(self.rows) - self.top):
            if event.chain > 1:
                self.action_choose()
            else:
                self.action_move(self.top + line - self.cursor)
