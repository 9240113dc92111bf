"""The list of scored images beside the viewer, and the keys of both."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from textual import work
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from segtui.errors import InputError
from segtui.record.storage.folder import RunFolder
from segtui.report.flagged import flagged_format, write_flagged
from segtui.review.index import Note, Review, ScoredImage
from segtui.review.layers import LAYERS
from segtui.review.object_errors import errors_of
from segtui.review.planes import planes_through, suspect_box
from segtui.review.scan import ALL_VALUES, Shown
from segtui.review.worst_slice import worst_voxel
from segtui.tui.review.captions import levels_text
from segtui.tui.review.image_list import FLAGGED, ImageList
from segtui.tui.review.selection import Selection, choices
from segtui.tui.review.slicing import at_position, at_voxel, in_plane, plane_of
from segtui.tui.review.source import ReviewSource
from segtui.tui.review.view import framing, moved, zoomed
from segtui.tui.review.viewer import Viewer
from segtui.tui.review.worst import WorstCase
from segtui.tui.screens.dialogs import ListDialog, SaveDialog, TextDialog
from segtui.tui.state.feed import Feed
from segtui.tui.text.styled import ink
from segtui.tui.text.styles import MUTED
from segtui.tui.widgets.table import Table

if TYPE_CHECKING:
    from segtui.tui.app import Dashboard

SIDE_BY_SIDE_FROM = 110  # columns
PAN_SHARE = 0.2
WIDER, LEVEL_SHARE = 1.25, 0.1  # of one key press
_ARROWS = {"left": "0, -1", "right": "0, 1", "up": "-1, 0", "down": "1, 0"}


class ReviewPage(Horizontal, can_focus=True):
    app: Dashboard
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("comma", "slices(-1)", "slice", key_display=", .", tooltip="The previous slice"),
        Binding("w", "to_worst", "worst", tooltip="Jump to the slice with the most wrong voxels"),
        Binding("t", "three_planes", "3 planes", tooltip="All three planes together, or one"),
        Binding("W", "choose_window", "window", tooltip="Reset the window and level, or choose a preset"),
        Binding("space", "flip(1)", "flip", tooltip="The photo, the truth, the prediction or the errors"),
        Binding("p", "next_plane", "plane", tooltip="The next plane through the volume"),
        Binding("v", "side_by_side", "view", tooltip="All four pictures side by side, or one"),
        Binding("n", "next_error(1)", "error", tooltip="Jump to the largest error, and then to the next"),
        Binding("plus,equals_sign", "zoom(True)", "zoom", key_display="+ -", tooltip="Zoom in"),
        Binding("c", "select", "class", tooltip="List one class, the flagged images or the suspects"),
        Binding("f", "flag", "flag", tooltip="Flag this image, or take its flag off"),
        Binding("o", "by_pixel(True)", "pixels", tooltip="Show the classes of pixels and their errors"),
        Binding("o", "by_pixel(False)", "objects", tooltip="Show whole objects and their errors"),
        Binding("F", "save_flags", "save flags", tooltip="Export the list of flagged images"),
        Binding("s", "to_suspect", "suspect", tooltip="Jump to where the label is suspect"),
        Binding("m,enter", "maximise", "maximise", show=False, tooltip="Hide the list of images, or show it"),
        Binding("b", "blocks", "blocks or pixels", show=False, tooltip="Draw with blocks, or with real pixels"),
        Binding("slash", "find", "find an image", show=False, tooltip="List the images whose name holds some text"),
        Binding("i", "next_band", "next band", show=False, tooltip="Show another band of the volume"),
        Binding("full_stop", "slices(1)", show=False),
        Binding("less_than_sign", "slices(-10)", show=False),
        Binding("greater_than_sign", "slices(10)", show=False),
        Binding("left_curly_bracket", "window(-1, 0)", show=False),
        Binding("right_curly_bracket", "window(1, 0)", show=False),
        Binding("left_parenthesis", "window(0, -1)", show=False),
        Binding("right_parenthesis", "window(0, 1)", show=False),
        Binding("N", "next_error(-1)", show=False),
        Binding("minus", "zoom(False)", show=False),
        Binding("0", "reset", show=False),
        Binding("escape", "undo", show=False),
        Binding("left_square_bracket,k", "step(-1)", show=False),
        Binding("right_square_bracket,j", "step(1)", show=False),
        Binding("pageup", "pages(-1)", show=False),
        Binding("pagedown", "pages(1)", show=False),
        Binding("home,g", "step(-1_000_000_000)", show=False),
        Binding("end,G", "step(1_000_000_000)", show=False),
        *(Binding(key, f"arrow({way})", show=False) for key, way in _ARROWS.items()),
        *(Binding(f"shift+{key}", f"nudge({way})", show=False) for key, way in _ARROWS.items()),
    ]

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.source = folder, ReviewSource(folder)
        self.images = ImageList()
        self.viewer, self.worst = Viewer(), WorstCase()
        super().__init__(self.images, self.viewer)
        self.feed = Feed(self.source.read, self)
        self.review: Review | None = None
        self.selection = Selection()
        self._patches = lru_cache(1)(lambda *subject: errors_of(*subject).patches())
        self._told_unsaved = False
        self._by_pixel = False

    def on_mount(self) -> None:
        self.viewer.view = replace(self.viewer.view, side_by_side=self.app.size.width >= SIDE_BY_SIDE_FROM)
        self.feed.start()

    def on_feed_updated(self) -> None:
        assert self.feed.latest
        before, self.review, self.images.flagged = self.review, self.feed.latest.review, self.source.flags.names
        if self.review and self.review.counted_classes and self._by_pixel:
            self.review = self.review.by_pixel
        if self.review is not before:
            self.worst.show(self.review)
        if self.review is not before or self.review is None:
            self.images.select(self.review, self.selection)
        self._show()

    def on_table_moved(self, event: Table.Moved) -> None:
        event.stop()
        self._show()

    def on_table_chosen(self, event: Table.Chosen) -> None:
        event.stop()
        self.action_maximise()

    @property
    def _entry(self) -> ScoredImage | None:
        return self.images.current and self.images.current[0]

    def on_resize(self) -> None:
        self.images.widen()

    def _show(self) -> None:
        review, entry = self.review, self._entry
        problem = self.feed.latest.problem if self.feed.latest else ""
        self.viewer.empty = problem or ("No image matches." if review and review.images else "No image was scored.")
        self.viewer.marks = [ink("● flagged", FLAGGED)] if entry and entry.name in self.images.flagged else []
        is_other = entry is not self.viewer.entry
        self.viewer.show((review, entry, self.selection.class_id) if review and entry else None)
        if is_other:
            self._lead_to_selected()
        self.images.redraw()
        self.refresh_bindings()

    def _select(self, selection: Selection) -> None:
        self.selection, self.images.rows, self.images.cursor = selection, (), 0
        self.viewer.view = self.viewer.view.whole()
        self.images.select(self.review, self.selection)
        self._show()
        self._lead_to_selected()

    def _lead_to_selected(self) -> None:
        """A volume opens where its class is worst, or at its suspect, if that is what the list is of."""
        if (entry := self._entry) and entry.volume:
            if self.selection.only == "suspect":
                self._to_note(entry, entry.volume.notes[0])
            elif self.selection.class_id is not None:
                self.action_to_worst()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        entry, shown = self._entry, self.viewer.shown
        planes, stored = len(planes_through(entry)) if entry else 0, self.feed.latest and self.feed.latest.review
        offered = {
            "save_flags": bool(self.images.flagged),
            "to_suspect": bool(entry and (entry.region or (entry.volume and entry.volume.notes))),
            "undo": bool(self.viewer.view.cursor) or not self.images.display or self.selection != Selection(),
            "by_pixel": bool(stored and stored.counted_classes) and parameters != (self._by_pixel,),
            "next_band": bool(shown and shown.band),
            **dict.fromkeys(("slices", "to_worst", "window", "choose_window"), planes > 0),
            **dict.fromkeys(("next_plane", "three_planes"), planes > 1),
        }
        return offered.get(action, self.review is not None)

    def action_undo(self) -> None:
        if self.viewer.view.cursor:
            self.action_whole()
        else:
            self._select(Selection()) if self.images.display else self.action_maximise()

    def action_step(self, images: int) -> None:
        self.images.action_move(images)
        self._show()  # now, as the next key may be meant for that image

    def action_pages(self, pages: int) -> None:
        self.action_step(pages * self.images.page)

    def action_arrow(self, down: int, across: int) -> None:
        """Zoomed in, the arrows pan. Otherwise they choose the image, and its slice or else the layer."""
        if (layout := self.viewer.placing) and layout.step < layout.fit:
            height, width = (max(side * PAN_SHARE, 1) for side in layout.window[2:])
            self.viewer.show_view(moved(self.viewer.view, layout, down * height, across * width))
        elif down:
            self.action_step(down)
        else:
            self.action_slices(across) if layout and layout.plane else self.action_flip(across)

    def action_nudge(self, down: int, across: int) -> None:
        if layout := self.viewer.placing:
            self.viewer.show_view(moved(self.viewer.view, layout, down, across))

    def action_flip(self, step: int) -> None:
        view = self.viewer.view
        step *= not view.side_by_side or self.viewer.shows_three
        self.viewer.action_layer(LAYERS[(LAYERS.index(view.layer) + step) % len(LAYERS)])

    def action_side_by_side(self) -> None:
        view = self.viewer.view
        wanted = self.viewer.shows_three or not view.side_by_side
        self.viewer.show_view(replace(view, side_by_side=wanted, three_planes=False))

    def action_by_pixel(self, wanted: bool) -> None:
        self._by_pixel = wanted
        self.on_feed_updated()

    def action_slices(self, count: int) -> None:
        self.viewer.scroll_slices(count)

    def action_three_planes(self) -> None:
        view = self.viewer.view
        self.viewer.show_view(replace(view, three_planes=not view.three_planes, side_by_side=False))

    def action_next_plane(self) -> None:
        if entry := self._entry:
            self.viewer.show_view(in_plane(entry, self.viewer.view, (self.viewer.view.plane + 1) % 3))

    @work(exclusive=True, group="errors")
    async def action_to_worst(self) -> None:
        if self.review and (entry := self._entry):
            with self.app.reporting_errors():
                number = self.viewer.view.plane
                voxel = await asyncio.to_thread(worst_voxel, self.review, entry, self.selection.class_id, number)
                if self._entry is entry:
                    self.viewer.show_view(at_voxel(entry, self.viewer.view, voxel))

    def action_window(self, wider: int, higher: int) -> None:
        if shown := self._window():
            chosen = self.viewer.view.contrast  # ahead of what is shown, while a key is held down
            width, level = chosen.levels if chosen.levels and chosen.in_hu == shown.is_ct else shown.levels
            whole = shown.presets[ALL_VALUES][0]
            width = min(max(width * WIDER**wider, whole / 10_000), whole * 100)
            self._set_contrast(levels=(width, level + higher * width * LEVEL_SHARE), in_hu=shown.is_ct)

    @work
    async def action_choose_window(self) -> None:
        if shown := self._window():
            rows = [[[ink(name)], [ink(levels_text(levels), MUTED)]] for name, levels in shown.presets.items()]
            offered = list(shown.presets.values())
            current = offered.index(shown.levels) if shown.levels in offered else 0
            if (place := await ListDialog("Window and level", rows, current).ask()) is not None:
                self._set_contrast(levels=offered[place] if place else None, in_hu=shown.is_ct)

    def action_next_band(self) -> None:
        self._set_contrast(levels=None, band=self.viewer.view.contrast.band + 1)

    def _window(self) -> Shown | None:
        if self.viewer.shown is None:
            self.app.tell("The window needs the volume's own file, which has not been read.")
        return self.viewer.shown

    def _set_contrast(self, **changes: Any) -> None:
        self.viewer.show_view(replace(self.viewer.view, contrast=replace(self.viewer.view.contrast, **changes)))

    def action_reset(self) -> None:
        self.viewer.view = self.viewer.view.whole()
        self._set_contrast(levels=None)

    def action_zoom(self, closer: bool) -> None:
        if layout := self.viewer.placing:
            self.viewer.show_view(zoomed(self.viewer.view, layout, closer))

    def action_whole(self) -> None:
        self.viewer.show_view(self.viewer.view.whole())

    def action_maximise(self) -> None:
        self.images.display = not self.images.display

    def action_blocks(self) -> None:
        if why_not := self.viewer.canvas.support.why_not:
            self.app.tell(why_not)
        else:
            self.viewer.blocks_only = not self.viewer.blocks_only
            self.viewer.show_view(self.viewer.view)

    def action_to_suspect(self) -> None:
        """In a volume, each press goes on to its next suspect."""
        if not ((entry := self._entry) and (layout := self.viewer.placing)):
            return
        if entry.volume and (plane := layout.plane):
            notes, is_framed = entry.volume.notes, self.viewer.view.cursor is not None
            here = (n + is_framed for n, note in enumerate(notes) if (0, note.slice) == (plane.axes[0], plane.position))
            self._to_note(entry, notes[next(here, 0) % len(notes)])
        if (layout := self.viewer.placing) and (box := suspect_box(entry, layout.plane)):
            self.viewer.show_view(framing(self.viewer.view, layout, box, (box[0] + box[2] // 2, box[1] + box[3] // 2)))

    def _to_note(self, entry: ScoredImage, note: Note) -> None:
        """Notes are about the file's own slices."""
        number = [plane.axes[0] for plane in planes_through(entry)].index(0)
        self.viewer.show_view(at_position(entry, in_plane(entry, self.viewer.view, number), note.slice))

    @work(exclusive=True, group="errors")
    async def action_next_error(self, step: int) -> None:
        if not (self.review and (entry := self._entry)):
            return
        with self.app.reporting_errors():
            plane = plane_of(entry, self.viewer.view)
            patches = await asyncio.to_thread(self._patches, self.review, entry, self.selection.class_id, plane)
            view = self.viewer.view
            if not patches:
                self.app.tell(f"No {'object' if entry.tally else 'pixel'} is wrong here.")
            elif (layout := self.viewer.placing) and self._entry is entry and layout.plane == plane:
                patch = patches[(patches.index(view.patch) + step) % len(patches) if view.patch in patches else 0]
                if patch.position is not None:
                    view = at_position(entry, view, patch.position)
                self.viewer.show_view(replace(framing(view, layout, patch.box, patch.point), patch=patch))

    @work
    async def action_select(self) -> None:
        assert self.review
        offered = choices(self.review, self.images.flagged)
        rows = [[[ink(each.title(self.review) or "all")], [ink(f"{count:>6,}", MUTED)]] for each, count in offered]
        current = next((place for place, (each, _) in enumerate(offered) if each == self.selection), 0)
        if (place := await ListDialog("List the images of", rows, current).ask()) is not None:
            self._select(offered[place][0])

    @work
    async def action_find(self) -> None:
        dialog = TextDialog("Find an image", "Any part of its name.", self.selection.text)
        if (text := await dialog.ask()) is not None:
            self._select(replace(self.selection, text=text.strip()))

    async def action_flag(self) -> None:
        if entry := self._entry:
            index = (self.viewer.view.voxel or entry.volume.worst)[0] if entry.volume else None
            try:
                await asyncio.to_thread(self.source.flags.set, entry.name, entry.name not in self.images.flagged, index)
            except InputError as error:
                if not self._told_unsaved:
                    self.app.complain(error)
                self._told_unsaved = True
            self.images.flagged = self.source.flags.names
            self._show()

    @work
    async def action_save_flags(self) -> None:
        hint = "A table as .csv or .json, or one path a line as .txt."
        name = f"{self.folder.id}-flagged.csv"
        dialog = SaveDialog("Export the flagged images", hint, name, lambda name: flagged_format(Path(name.strip())))
        if destination := await dialog.destination():
            with self.app.reporting_errors():
                await asyncio.to_thread(write_flagged, self.review, self.source.flags, *destination)
                self.app.tell(f"Saved {destination[0]}")
