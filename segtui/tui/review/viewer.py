"""The pictures of one scored image: real pixels where the terminal has them and nothing lies on top, else blocks."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from textual import events, work
from textual.geometry import Offset, Region

from segtui.report.picture.insets import Inset
from segtui.review.colours import error_name
from segtui.review.index import Review, ScoredImage
from segtui.review.layers import Layer
from segtui.tui.graphics.canvas import Canvas
from segtui.tui.graphics.support import Support
from segtui.tui.review.captions import class_legend, error_legend, layer_caption, remarks, score_text
from segtui.tui.review.painter import Painter, Painting, Request
from segtui.tui.review.view import Layout, View, lay_out, moved, zoomed
from segtui.tui.state.feed import Feed
from segtui.tui.text.styled import Line, boxed, centred, cut, fit, gap, ink, joined, notice
from segtui.tui.text.styles import BOLD, MUTED
from segtui.tui.widgets.panel import Panel

FOLLOW_S = 0.5
INSIDE = Offset(2, 1)  # past the frame
ROOMY = 28  # rows


class Viewer(Panel):
    def __init__(self) -> None:
        super().__init__()
        self.view = View()
        self.blocks_only = False
        self.empty = ""  # what to say when there is no image
        self.marks: Line = []
        self._subject: tuple[Review, ScoredImage, int | None] | None = None
        self._painter = Painter()
        self.feed = Feed(self._painter.read, self)
        self.canvas = Canvas(self.app)
        self._real = self._following = False
        self._grip: tuple[Offset, View] | None = None

    def on_mount(self) -> None:
        self.feed.start()
        self.app.painted.subscribe(self, self._place_pictures, immediate=True)
        self.set_interval(FOLLOW_S, self._follow_terminal)

    def on_unmount(self) -> None:
        self.canvas.show([])

    def on_resize(self) -> None:
        self.canvas.ask_again()  # the size of the font may be what changed
        self._follow_terminal()
        self.show_view(self.view)

    def on_feed_updated(self) -> None:
        self.redraw()
        self.call_after_refresh(self._place_pictures)

    def show(self, subject: tuple[Review, ScoredImage, int | None] | None) -> None:
        """Another image of the same size is shown at the same place, as the next frame or slice should be."""
        before, self._subject = self._subject, subject
        same_size = before and subject and before[1].shape == subject[1].shape and not self.view.patch
        self.show_view(self.view if same_size or subject == before else self.view.whole())

    def show_view(self, view: View, *, for_export: bool = False) -> None:
        self.view, request = view, None
        if self._subject and self.size:
            support = Support() if self.blocks_only else self.canvas.support
            room = self.size.width - 2 * INSIDE.x, self.size.height - 2 * INSIDE.y - self._rows_below
            aspect = support.cell[1] / support.cell[0]
            layout = lay_out(view, self._subject[1].shape, *room, aspect)
            corner = self.region.offset + INSIDE
            request = Request(*self._subject, view, layout, self.app.capabilities, support, corner, for_export)
        self._painter.wanted = request
        self.feed.wake()
        self.redraw()

    @property
    def placing(self) -> Layout | None:
        return self._painter.wanted.layout if self._painter.wanted else None

    async def insets(self) -> list[Inset]:
        while self._subject and not self.feed.error:
            self.show_view(self.view, for_export=True)  # each time, as a live run may replace the image meanwhile
            if self.feed.latest and self.feed.latest.request == self._painter.wanted:
                break
            await asyncio.sleep(0.02)
        return self._painting.insets if self._painting else []

    @property
    def _painting(self) -> Painting | None:
        return self.feed.latest if self._subject else None

    @property
    def _on_top(self) -> bool:
        return self.app.screen is self.screen and all(node.display for node in self.ancestors_with_self)

    @property
    def _rows_below(self) -> int:
        """For legends and remarks."""
        return 4 if self.size.height >= ROOMY else 2

    def draw(self, width: int, height: int) -> list[Line]:
        inner = width - 2 * INSIDE.x, height - 2 * INSIDE.y
        if (painting := self._painting) is None:
            return boxed(notice(self.empty if self._subject is None else "", *inner), width, height, [])
        request = painting.request
        body = notice(painting.problem, *inner) if painting.problem else self._body(painting, *inner)
        score = [ink(f"{request.review.score_name} ", MUTED), ink(score_text(request.entry.score), BOLD)]
        corner, title = joined([self.marks, score]), [ink(request.entry.name, BOLD)]
        return boxed(body, width, height, title, corner=corner, note=self._note(request))

    def _body(self, painting: Painting, width: int, height: int) -> list[Line]:
        request = painting.request
        layout, view = request.layout, request.view
        rows: list[Line] = [[] for _ in range(max(height - self._rows_below, 0))]
        for (layer, x, y), blocks in zip(layout.places, painting.blocks, strict=True):
            lines = [[gap(layout.columns)]] * layout.rows if self._real else blocks
            caption = layer_caption(layer, not view.side_by_side)
            for row, line in enumerate([cut(caption, layout.columns), *lines], y - 1):
                if row < len(rows):
                    rows[row] = [*fit(rows[row], x), *line]
            if not view.side_by_side and y <= len(rows):
                rows[y - 1] = centred(caption, width)
        legend = [error_legend(request, painting.counts, width)] * (view.side_by_side or view.layer == "errors")
        said, room = remarks(painting, width), self._rows_below - len(legend)
        if len(said) > room:
            said = [*said[: room - 1], cut([*said[room - 1], gap(2), *said[room], gap(width)], width)]
        if room > len(said):
            legend += class_legend(request, width, room - len(said))
        return rows + [centred(line, width) for line in legend + said]

    def _note(self, request: Request) -> Line:
        layout, patch = request.layout, request.view.patch
        parts = [f"{layout.shape[1]}×{layout.shape[0]}"]
        if request.review.about and not request.view.cursor:
            parts.insert(0, request.review.about)
        if patch:
            parts = [f"{patch.pixels:,} px {error_name(request.review, request.entry, patch.kind)}"]
        parts += [f"zoom {layout.fit / layout.step:.1f}×"] * (layout.step < layout.fit)
        wanted = self._painter.wanted
        parts += ["reading…"] * (wanted is not None and wanted.entry is not request.entry)
        return joined([ink(part, MUTED)] for part in parts)

    def _follow_terminal(self) -> None:
        if self._on_top and not (self._following or self.app.is_headless):
            self._following = True
            self._follow()

    @work
    async def _follow(self) -> None:
        before = self.canvas.support
        await self.canvas.follow_terminal()
        self._following = False
        if self.canvas.support != before:
            self.show_view(self.view)
        self._place_pictures()

    def _place_pictures(self, painted: Sequence[Region] = ()) -> None:
        painting = self._painting
        fresh = painting and painting.request.support == self.canvas.support and not self.blocks_only
        tiles = painting.tiles if painting and fresh and self._on_top and self.canvas.in_view else []
        if tiles and painting and not self._clear(painting.request):
            tiles = []
        if self._real != bool(tiles):
            self._real = bool(tiles)
            self.redraw()  # pictures wait for the cells beneath them, which calls this again
            tiles = []
        self.canvas.show(tiles, painted)

    def _clear(self, request: Request) -> bool:
        """Whether the pictures lie within this panel, which may have shrunk, and under no notice."""
        layout, (x, y) = request.layout, request.corner
        regions = [Region(x + left, y + top, layout.columns, layout.rows) for _, left, top in layout.places]
        notices = [toast.region for toast in self.screen.query("Toast")]
        return all(region in self.region and not any(map(region.overlaps, notices)) for region in regions)

    def action_layer(self, layer: Layer) -> None:
        self.show_view(replace(self.view, layer=layer, side_by_side=False))

    def _point(self, event: events.MouseEvent) -> tuple[int, int] | None:
        return self.placing.pixel_at(*(event.offset - INSIDE)) if self.placing else None

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        if self.placing:
            view = replace(self.view, cursor=self.view.cursor or self._point(event))
            self.show_view(zoomed(view, self.placing, True))

    def on_mouse_scroll_down(self) -> None:
        if self.placing:
            self.show_view(zoomed(self.view, self.placing, False))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._grip = (event.offset, self.view) if self._point(event) else None

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._grip and event.button and (layout := self.placing) and layout.step < layout.fit:
            across, down = self._grip[0] - event.offset
            self.show_view(moved(self._grip[1], layout, down * layout.step * layout.aspect, across * layout.step))

    def on_mouse_up(self, event: events.MouseUp) -> None:
        if self._grip and self._grip[0] == event.offset:
            self.show_view(replace(self.view, cursor=self._point(event)))
        self._grip = None
