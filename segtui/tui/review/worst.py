"""The errors of a run's worst image, small, beside its charts."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from textual import events, work
from textual.geometry import Size

from segtui.errors import InputError
from segtui.report.picture.insets import Inset
from segtui.review.index import Review
from segtui.tui.review.captions import error_legend, named_score
from segtui.tui.review.painter import Painter, Painting, Request
from segtui.tui.review.slicing import lay_out_entry
from segtui.tui.review.view import View
from segtui.tui.text.styled import Line, boxed, centred, ink
from segtui.tui.text.styles import BOLD, MUTED
from segtui.tui.widgets.panel import Panel


class WorstCase(Panel):
    def __init__(self) -> None:
        super().__init__()
        self._review: Review | None = None
        self._painting: Painting | None = None

    def show(self, review: Review | None) -> None:
        self._review = review
        self.measure_again()
        self.on_resize()

    @work(exclusive=True)
    async def on_resize(self) -> None:
        await self._paint()

    def _request(self, width: int) -> Request | None:
        if not (self._review and self._review.images and self._review.has_truth):
            return None
        entry = self._review.images[0]
        layouts = lay_out_entry(entry, View(), width - 4, self.app.size.height // 2 - 3, 2)
        return Request(self._review, entry, None, View(), layouts, self.app.capabilities)

    async def _paint(self, for_export: bool = False) -> Painting | None:
        if not (self.size.width and (request := self._request(self.size.width))):
            return None
        corner = self.region.x + 2, self.region.y
        try:
            paint = Painter(copies_only=True).paint
            self._painting = await asyncio.to_thread(paint, replace(request, corner=corner, for_export=for_export))
        except InputError:  # the Review tab says why
            self._painting = None
        self.redraw()
        return self._painting

    async def insets(self) -> list[Inset]:
        painting = await self._paint(for_export=True)
        return [replace(inset, row=self.region.y + 1) for inset in painting.insets] if painting else []

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return request.layout.rows + 2 + _legend_rows(request) if (request := self._request(width)) else 0

    def draw(self, width: int, height: int) -> list[Line]:
        body: list[Line] = []
        corner: Line = []
        if painting := self._painting:
            request = painting.request
            body = [*painting.blocks[0], *error_legend(request, painting.counts, width - 4, _legend_rows(request))]
            corner = named_score(request)
        lines = [centred(line, width - 4) for line in body]
        title = "Worst case" if painting and painting.request.entry.volume else "Worst image"
        return boxed(lines, width, height, [ink(title, BOLD)], corner=corner, note=[ink("2 review", MUTED)])

    async def on_click(self, event: events.Click) -> None:
        await self.run_action("screen.page('review')")


def _legend_rows(request: Request) -> int:
    return 3 if request.entry.tally else 1
