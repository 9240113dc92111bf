"""What stands around the picture: the classes, the images, the tools and the heading."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from segtui.data.classes import Class, Colour
from segtui.labelling.items import Item
from segtui.labelling.session import Session
from segtui.tui.label.painter import CLASS_KEYS
from segtui.tui.label.tools import BRUSHES, DRAW, ERASE, TOOLS, Tool
from segtui.tui.review.captions import swatch
from segtui.tui.review.image_list import end_of
from segtui.tui.text.grid import Column
from segtui.tui.text.styled import Line, clickable, cut, first_that_fits, fit, gap, ink, spread, width_of
from segtui.tui.text.styles import ACCENT, BOLD, GOOD, MUTED, SELECTED
from segtui.tui.widgets.table import Table

_MARGINS = 8  # columns of a table that are not its cell's, or are those of a mark


class ClassList(Table[Class], can_focus=False):
    def __init__(self) -> None:
        super().__init__("Classes", [Column("")], self._row_cells, lambda one: one.id)
        self.empty = "C adds one."
        self.colours: Mapping[int, Colour] = {}
        self.present: Collection[int] = ()

    def _row_cells(self, one: Class) -> list[Line]:
        place = self.rows.index(one)
        key = ink(f"{CLASS_KEYS[place : place + 1]:2}", ACCENT)
        name = fit([ink(one.name)], self.size.width - _MARGINS - 4)
        return [[key, *swatch(self.colours[one.id]), *name, ink(" •" if one.id in self.present else "  ", MUTED)]]


class ItemList(Table[Item], can_focus=False):
    def __init__(self, session: Session) -> None:
        super().__init__("Images", [Column("")], self._row_cells, lambda item: item)
        self.rows, self._session = session.collection.items, session

    def draw(self, width: int, height: int) -> list[Line]:
        count = f"{self._session.labelled:,}"
        self.corner = first_that_fits([[ink(f"{count} labelled", MUTED)], [ink("● ", GOOD), ink(count)]], width - 13)
        return super().draw(width, height)

    def _row_cells(self, item: Item) -> list[Line]:
        mark = ink("● ", GOOD) if self._session.is_in_folder(item) else ink("○ ", MUTED) if item.original else gap(2)
        return [[mark, ink(end_of(ink(item.name).text, self.size.width - _MARGINS))]]


def heading(output: Path, status: Line, width: int) -> list[Line]:
    room = max(width - width_of(status) - 10, 8)
    return [spread([ink(" label ", ACCENT + BOLD), ink(end_of(ink(output).text, room))], [*status, gap(1)], width)]


def tool_line(chosen: Tool, brush: int, has_objects: bool, width: int) -> list[Line]:
    def tools(space: str) -> Line:
        line = [gap(1)]
        for tool in TOOLS:
            label = [ink(f"{space}{tool.key}", ACCENT if has_objects or not tool.needs_objects else MUTED)]
            label.append(ink(f" {tool.name} ", MUTED))
            if tool is chosen:
                label = [ink(f"{space}▸ {tool.name}{space}", SELECTED + BOLD), gap(1 - len(space))]
            line += clickable(label, f"app.simulate_key({tool.key!r})")
        return line

    size = [ink("brush ", MUTED), ink(f"{brush + 1}/{len(BRUSHES)} ")] * (chosen in (DRAW, ERASE))
    return [spread(cut(first_that_fits([tools(" "), tools("")], width - 11), width), size, width)]
