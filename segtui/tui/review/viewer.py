"""The pictures of one scored image: real pixels where the terminal has them and nothing lies on top, else blocks."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from textual import events, work
from textual.geometry import Offset, Region

from segtui.report.picture.insets import INSET_CELL, Inset
from segtui.review.index import Review, ScoredImage
from segtui.review.layers import Layer
from segtui.review.planes import position_text
from segtui.review.scan import Shown
from segtui.tui.graphics.canvas import Canvas
from segtui.tui.graphics.support import Support
from segtui.tui.review.captions import class_legend, error_legend, frame_note, layer_caption, named_score, remarks
from segtui.tui.review.painter import Painter, Painting, Request
from segtui.tui.review.position_bar import position_bar
from segtui.tui.review.slicing import at_position, in_plane, lay_out_entry, plane_of
from segtui.tui.review.view import Layout, View, moved, zoomed
from segtui.tui.state.feed import Feed
from segtui.tui.text.styled import Line, boxed, centred, cut, fit, gap, ink, joined, notice
from segtui.tui.text.styles import BOLD, MUTED
from segtui.tui.widgets.panel import Panel

FOLLOW_S = 0.5
DRAFT_S = 0.3  # someone who moves on within this time does not wait for a volume to be read
INSIDE = Offset(2, 1)  # past the frame
ROOMY = 28  # rows


class Viewer(Panel):
    def __init__(self, painter: Painter | None = None) -> None:
        super().__init__()
        self.view = View()
        self.blocks_only = False
        self.empty = ""  # what to say when there is no image
        self.marks: Line = []
        self._subject: tuple[Review, ScoredImage, int | None] | None = None
        self._painter = painter or Painter()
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
        if self.feed.latest and self.feed.latest.is_draft:
            self.set_timer(DRAFT_S, self.feed.wake)

    def show(self, subject: tuple[Review, ScoredImage, int | None] | None) -> None:
        """Another image of the same size is shown at the same place, as the next frame should be.

        Another volume opens at its worst slice. It keeps the window only if it is CT, whose units are always the same.
        """
        before, self._subject = self._subject, subject
        view, old, new = self.view, before and before[1], self.entry
        if new is not old:
            if not (old and new and old.shape == new.shape) or old.volume or new.volume or view.patch:
                view = view.whole()
            is_kept = view.contrast.in_hu or not any(one and one.volume for one in (old, new))
            contrast = view.contrast if is_kept else replace(view.contrast, levels=None)
            view = replace(view, plane=0, voxel=None, contrast=contrast)
        self.show_view(view)

    def show_view(self, view: View, *, for_export: bool = False) -> None:
        if view.cursor and self.entry and (plane := plane_of(self.entry, view)):
            view = replace(view, voxel=plane.voxel(view.cursor))
        self.view, request = view, None
        if self._subject and self.size:
            support = Support() if self.blocks_only else self.canvas.support
            room = self.size.width - 2 * INSIDE.x, self.size.height - 2 * INSIDE.y - self._rows_below
            cell = INSET_CELL if for_export else support.cell  # an export's cells are taller than most terminals'
            layouts = lay_out_entry(self._subject[1], view, *room, cell[1] / cell[0])
            corner = self.region.offset + INSIDE
            request = Request(*self._subject, view, layouts, self.app.capabilities, support, corner, for_export)
        self._painter.wanted = request and self.completed(request)
        self.feed.wake()
        self.redraw()

    def completed(self, request: Request) -> Request | None:
        return request

    @property
    def placing(self) -> Layout | None:
        return self._painter.wanted.layout if self._painter.wanted else None

    @property
    def entry(self) -> ScoredImage | None:
        return self._subject[1] if self._subject else None

    @property
    def shows_three(self) -> bool:
        return bool(self._painter.wanted and len(self._painter.wanted.layouts) > 1)

    @property
    def shown(self) -> Shown | None:
        """The window and level that were drawn last."""
        return self.feed.latest.shown if self.feed.latest else None

    async def insets(self) -> list[Inset]:
        while self._subject and not self.feed.error:
            if not (self._painter.wanted and self._painter.wanted.for_export):  # a live run may replace the image
                self.show_view(self.view, for_export=True)
            if (latest := self.feed.latest) and latest.request == self._painter.wanted and not latest.is_draft:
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
        """For legends and remarks, and a volume's position bar."""
        return (4 if self.size.height >= ROOMY else 2) + bool(self.entry and self.entry.volume)

    def draw(self, width: int, height: int) -> list[Line]:
        inner = width - 2 * INSIDE.x, height - 2 * INSIDE.y
        if (painting := self._painting) is None:
            return boxed(notice(self.empty if self._subject is None else "", *inner), width, height, [])
        request = painting.request
        body = notice(painting.problem, *inner) if painting.problem else self._body(painting, *inner)
        corner, title = self.corner(request), [ink(request.entry.name, BOLD)]
        note = frame_note(painting, painting.is_draft or request.entry is not self.entry, width - 4)
        return boxed(body, width, height, title, corner=corner, note=note)

    def corner(self, request: Request) -> Line:
        return joined([self.marks, named_score(request, BOLD)])

    def _body(self, painting: Painting, width: int, height: int) -> list[Line]:
        request, volume = painting.request, painting.request.entry.volume
        is_single = len(request.places) == 1
        rows: list[Line] = [[] for _ in range(max(height - self._rows_below, 0))]
        pictures = sorted(zip(request.places, painting.blocks, strict=True), key=lambda pair: pair[0][2])
        for (layout, layer, x, y), blocks in pictures:
            lines = [[gap(layout.columns)]] * layout.rows if self._real else blocks
            caption = layer_caption(request, layer, is_single)
            if volume and layout.plane and len(request.layouts) > 1:
                caption = [ink(position_text(volume, layout.plane), BOLD if layout is request.layout else MUTED)]
            for row, line in enumerate([cut(caption, layout.columns), *lines], y - 1):
                if row < len(rows):
                    rows[row] = [*fit(rows[row], x), *line]
            if is_single and y <= len(rows):
                rows[y - 1] = centred(caption, width)
        bar: list[Line] = []
        if volume and (plane := request.layout.plane):
            coloured, wrong = request.capabilities.colours > 0, painting.wrong
            bar.append([] if wrong is None else position_bar(volume, plane, wrong, width, coloured))
        return rows + [centred(line, width) for line in bar + self.legend(painting, width, self._rows_below - len(bar))]

    def legend(self, painting: Painting, width: int, rows: int) -> list[Line]:
        request, legend, said = painting.request, list[Line](), remarks(painting, width)
        if any(layer == "errors" for _, layer, _, _ in request.places):
            legend += error_legend(request, painting.counts, width, rows - bool(said))
        elif len(request.layouts) > 1:
            legend.append(layer_caption(request, request.view.layer, as_tabs=True))
        room = rows - len(legend)
        if len(said) > room:
            said = [*said[: room - 1], cut([*said[room - 1], gap(1), *said[room], gap(width)], width)]
        if room > len(said):
            legend += class_legend(request, width, room - len(said))
        return legend + said

    def _follow_terminal(self) -> None:
        if self._painter.wanted and self._painter.wanted.for_export and not self._on_top:
            self.show_view(self.view)  # the picture was taken, and a dialog asks where to save it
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
        x, y = request.corner
        regions = [Region(x + left, y + top, layout.columns, layout.rows) for layout, _, left, top in request.places]
        notices = [toast.region for toast in self.screen.query("Toast")]
        return all(region in self.region and not any(map(region.overlaps, notices)) for region in regions)

    def action_layer(self, layer: Layer) -> None:
        self.show_view(replace(self.view, layer=layer, side_by_side=False))

    def action_slice(self, position: int) -> None:
        if self.entry and self.entry.volume:
            self.show_view(at_position(self.entry, self.view, position))

    def scroll_slices(self, count: int) -> None:
        if self.entry and (plane := plane_of(self.entry, self.view)):
            self.action_slice(plane.position + count)

    def _point(self, event: events.MouseEvent) -> tuple[int, int] | None:
        """The pixel under the pointer. Of three planes, the one that holds it becomes the one that is acted on."""
        layouts = self._painter.wanted.layouts if self._painter.wanted else ()
        for number, layout in enumerate(layouts):
            if pixel := layout.pixel_at(*(event.offset - INSIDE)):
                if self.entry and layout is not self.placing:
                    self.show_view(in_plane(self.entry, self.view, number))
                return pixel
        return None

    def _turn_wheel(self, event: events.MouseEvent, up: bool) -> None:
        point = self._point(event)
        if self.entry and self.entry.volume and not event.ctrl:
            self.scroll_slices(1 if up else -1)
        elif self.placing:
            view = replace(self.view, cursor=self.view.cursor or point) if up else self.view
            self.show_view(zoomed(view, self.placing, up))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._turn_wheel(event, up=True)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._turn_wheel(event, up=False)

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
