"""The base of our widgets: one that draws whole lines, only while it can be seen, and repaints those that differ."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.color import TRANSPARENT
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from segtui.tui.text.styled import Line, boxed, ink
from segtui.tui.text.styles import ACCENT, BOLD, FAINT, MUTED

if TYPE_CHECKING:
    from segtui.report.picture.insets import Inset
    from segtui.tui.app import Dashboard

WHEEL_LINES = 3


class Panel(Widget):
    ALLOW_SELECT = False
    app: Dashboard

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._lines: list[Line] = []
        self._drawn_at: Size | None = None
        self._strips: dict[int, tuple[Line, Strip]] = {}
        self._look: object = None  # what the strips were styled with
        self.auto_links = False

    def draw(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    async def insets(self) -> list[Inset]:
        """For an export: the real pictures that this panel draws with blocks."""
        return []

    @property
    def border(self) -> Style:
        return ACCENT if self.has_focus else FAINT

    def redraw(self) -> None:
        """Call this when what `draw` would return may have changed."""
        size, before = self.size if self.is_mounted else None, self._lines
        if not size or size != self._drawn_at or not all(node.display for node in self.ancestors_with_self):
            self._drawn_at = None
            self.refresh()
            return
        self._lines = after = self.draw(*size)
        changed = [Region(0, y, size.width, 1) for y in range(size.height) if before[y : y + 1] != after[y : y + 1]]
        if changed:
            self.refresh(*changed)

    def measure_again(self) -> None:
        """For a panel whose height follows its content."""
        self.clear_cached_dimensions()
        self.refresh(layout=True)

    def render_lines(self, crop: Region) -> list[Strip]:
        """A panel draws its own frame, so it skips Textual's pass for CSS borders and padding, a third of a repaint."""
        if self._drawn_at != (size := self.size):
            self._drawn_at, self._lines = size, self.draw(*size)
        base, filters = self.visual_style.rich_style, self.get_line_filters()
        if (look := (base, tuple(filters), size.width)) != self._look:
            self._look, self._strips = look, {}
        strips = []
        for y in crop.line_range:
            line = self._lines[y] if y < len(self._lines) else []
            if y not in self._strips or self._strips[y][0] != line:
                segments = [Segment(text, base + style) for text, style, _ in line if text]
                segments = Segment.adjust_line_length(segments, size.width, base)
                for line_filter in filters:
                    segments = line_filter.apply(segments, TRANSPARENT)
                self._strips[y] = line, Strip(segments, size.width)
            strips.append(self._strips[y][1].crop(crop.x, crop.right))
        return strips

    def watch_has_focus(self, _has_focus: bool) -> None:
        self.redraw()

    def watch_mouse_hover(self, _hover: bool) -> None:
        """No style depends on it, so there is nothing to repaint."""

    async def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            await self.run_action(action)


class ScrollingPanel(Panel, can_focus=True):
    """A panel with more lines than fit. Subclasses set `length` and `page` as they draw."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move_pages(-1)", show=False),
        Binding("pagedown", "move_pages(1)", show=False),
        Binding("home,g", "move(-1_000_000)", show=False),
        Binding("end,G", "move(1_000_000)", show=False),
    ]

    def __init__(self, title: str, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.title = title
        self.corner: Line = []
        self.top, self.length, self.page = 0, 0, 1

    def visible_part(self, length: int, page: int) -> slice:
        self.length, self.page = length, max(page, 1)
        self.top = max(min(self.top, length - self.page), 0)
        return slice(self.top, self.top + self.page)

    def in_box(self, body: list[Line], width: int, height: int) -> list[Line]:
        position = f"{self.top + 1:,}-{self.top + self.page:,} of {self.length:,}"
        note = [ink(position, MUTED)] if self.length > self.page else []
        return boxed(body, width, height, [ink(self.title, BOLD)], corner=self.corner, note=note, style=self.border)

    def action_move(self, lines: int) -> None:
        self.top = max(min(self.top + lines, self.length - self.page), 0)
        self.redraw()

    def action_move_pages(self, pages: int) -> None:
        self.action_move(pages * self.page)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-WHEEL_LINES)
