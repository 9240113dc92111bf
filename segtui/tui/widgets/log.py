"""A job's output. It follows the end until it is scrolled or searched, and then holds still."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import ClassVar

from rich.cells import chop_cells
from rich.segment import Segment
from textual.binding import Binding, BindingType

from segtui.tui.text.progress_bars import latest_drawings, narrowed, with_bar_coloured
from segtui.tui.text.styled import Line, boxed, ink, joined, notice, steady
from segtui.tui.text.styles import ACCENT, BAD, BOLD, MATCH, MUTED, PLAIN, WARN
from segtui.tui.widgets.panel import ScrollingPanel

_ERROR = re.compile(r"^Traceback|^[\w.]*(?:Error|Exception)\b|\b(?:ERROR|FATAL|CRITICAL)\b")
_WARNING = re.compile(r"Warning\b|\bWARN(?:ING)?\b")


class Log(ScrollingPanel):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "screen.search", "search"),
        Binding("n", "find(1)", "next match", key_display="n N"),
        Binding("N", "find(-1)", show=False),
        Binding("w", "wrap", "wrap"),
        Binding("f", "move(1_000_000)", "follow"),
    ]

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__("Log", id=id)
        self.wrapped = False
        self._latest: Sequence[str] = ()
        self._held: Sequence[str] | None = None
        self._pattern: re.Pattern[str] | None = None
        self._matches: list[int] = []
        self._match = 0

    def show(self, lines: Sequence[str], title: str) -> None:
        if title != self.title:
            self.title, self._held, self._pattern = title, None, None
        elif lines is self._latest:
            return
        self._latest = lines
        self.redraw()

    def search(self, text: str) -> None:
        """For plain text, in any case, starting from the latest match."""
        self._pattern = re.compile(re.escape(text), re.IGNORECASE) if text else None
        self._held = self._latest if text else None
        self._matches = [at for at, line in enumerate(self._latest) if self._pattern and self._pattern.search(line)]
        self._match = 0
        self.action_find(-1)
        self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "find" or self._pattern is not None

    def action_find(self, step: int) -> None:
        if self._matches:
            self._match = (self._match + step) % len(self._matches)
            self.top = self._matches[self._match] - (0 if self.wrapped else self.page // 2)
        self.redraw()

    def action_wrap(self) -> None:
        self.wrapped = not self.wrapped
        self.redraw()

    def action_move(self, lines: int) -> None:
        if lines > 0 and self.top + lines > self.length - self.page and (self._pattern is None or lines > self.length):
            self._held, self._pattern = None, None
            self.refresh_bindings()
        elif self._held is None:
            self._held = self._latest
        self.top = max(self.top + lines, 0)
        self.redraw()

    def _styled(self, text: str, width: int, current: bool) -> list[Line]:
        text = narrowed(steady(text), width)
        style = BAD if _ERROR.search(text) else WARN if _WARNING.search(text) else PLAIN
        style = ACCENT if text.startswith(("-- ", "[segtui: ")) else style
        if current and not self.wrapped and self._pattern and (found := self._pattern.search(text)):
            text = text if found.end() < width else "…" + text[max(found.start() - width // 3, 0) :]
        rows = []
        for row in chop_cells(text, width) if self.wrapped and text else [text[: width + 1]]:
            parts = re.split(f"({self._pattern.pattern})", row, flags=re.IGNORECASE) if self._pattern else [row]
            found_style = MATCH + BOLD if current else WARN + BOLD
            line = [Segment(part, found_style if index % 2 else style) for index, part in enumerate(parts)]
            rows.append(line if self._pattern or style != PLAIN else with_bar_coloured(row))
        return rows

    def draw(self, width: int, height: int) -> list[Line]:
        following, page = self._held is None, max(height - 2, 1)
        lines = self._latest if self._held is None else self._held
        self.top = len(lines) if following else self.top
        # Wrapped lines take more than a row each, so the last of them must be able to reach the top.
        shown = self.visible_part(len(lines) + (page - 1) * (self.wrapped and not following), page)
        current = self._matches[self._match] if self._pattern and self._matches else None
        body = [
            row
            for index, text in enumerate(latest_drawings(lines, page) if following else lines[shown], self.top)
            for row in self._styled(text, max(width - 4, 2), index == current)
        ]
        note = [] if following else [ink(f"line {self.top + 1:,} of {len(lines):,}", MUTED), ink(" paused", WARN)]
        if self._pattern:
            found = f"match {self._match + 1:,} of {len(self._matches):,}" if self._matches else "no match"
            note = joined([[ink(found, BOLD)], note])
        body = (body[-page:] if following else body) or notice("No output.", width - 4, page)
        return boxed(body, width, height, [ink(self.title, BOLD)], note=note, style=self.border)
