"""The list of scored images beside the viewer, and the keys of both."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from textual import work
from textual.binding import Binding, BindingType

from segtui.config.install import require_complete
from segtui.errors import InputError
from segtui.record.storage.folder import RunFolder
from segtui.report.flagged import flagged_format, write_flagged
from segtui.review.index import Note, Review, ScoredImage
from segtui.review.layers import WITHOUT_TRUTH
from segtui.review.object_errors import errors_of
from segtui.review.planes import planes_through, suspect_box
from segtui.review.worst_slice import worst_voxel
from segtui.tui.review.image_list import FLAGGED, ImageList
from segtui.tui.review.selection import Selection, choices
from segtui.tui.review.slicing import at_position, at_voxel, in_plane, plane_of
from segtui.tui.review.source import ReviewSource
from segtui.tui.review.view import framing, moved
from segtui.tui.review.viewer import Viewer
from segtui.tui.review.worst import WorstCase
from segtui.tui.screens.dialogs import ListDialog, SaveDialog, TextDialog
from segtui.tui.screens.viewer_page import ARROWS, SLICE_KEY, VIEW_KEYS, WINDOW_KEY, ZOOM_KEY, ViewerPage
from segtui.tui.state.feed import Feed
from segtui.tui.text.styled import ink
from segtui.tui.text.styles import MUTED
from segtui.tui.widgets.table import Table

SIDE_BY_SIDE_FROM = 110  # columns
PAN_SHARE = 0.2


class ReviewPage(ViewerPage):
    BINDINGS: ClassVar[list[BindingType]] = [
        SLICE_KEY,
        Binding("w", "to_worst", "worst", tooltip="Jump to the slice with the most wrong voxels"),
        Binding("t", "three_planes", "3 planes", tooltip="All three planes together, or one"),
        WINDOW_KEY,
        Binding("space", "flip(1)", "flip", tooltip="The photo, the truth, the prediction or the errors"),
        Binding("p", "next_plane", "plane", tooltip="The next plane through the volume"),
        Binding("v", "side_by_side", "view", tooltip="All the pictures side by side, or one"),
        Binding("n", "next_error(1)", "error", tooltip="Jump to the largest error, and then to the next"),
        ZOOM_KEY,
        Binding("c", "select", "class", tooltip="List one class, the flagged images or the suspects"),
        Binding("f", "flag", "flag", tooltip="Flag this image, or take its flag off"),
        Binding("l", "label", "label", tooltip="Mend this image's labels, or label it"),
        Binding("o", "by_pixel(True)", "pixels", tooltip="Show the classes of pixels and their errors"),
        Binding("o", "by_pixel(False)", "objects", tooltip="Show whole objects and their errors"),
        Binding("F", "save_flags", "save flags", tooltip="Export the list of flagged images"),
        Binding("s", "to_suspect", "suspect", tooltip="Jump to where the label is suspect"),
        Binding("m,enter", "maximise", "maximise", show=False, tooltip="Hide the list of images, or show it"),
        Binding("slash", "find", "find an image", show=False, tooltip="List the images whose name holds some text"),
        Binding("N", "next_error(-1)", show=False),
        *VIEW_KEYS,
        Binding("escape", "undo", show=False),
        Binding("left_square_bracket,k", "step(-1)", show=False),
        Binding("right_square_bracket,j", "step(1)", show=False),
        Binding("pageup", "pages(-1)", show=False),
        Binding("pagedown", "pages(1)", show=False),
        Binding("home,g", "step(-1_000_000_000)", show=False),
        Binding("end,G", "step(1_000_000_000)", show=False),
        *(Binding(key, f"arrow({way})", show=False) for key, way in ARROWS.items()),
        *(Binding(f"shift+{key}", f"nudge({way})", show=False) for key, way in ARROWS.items()),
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
        if self.review and not self.review.has_truth and self.viewer.view.layers != WITHOUT_TRUTH:
            self.viewer.view = replace(self.viewer.view, layers=WITHOUT_TRUTH, layer="prediction")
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
        entry, is_scored = self._entry, bool(self.review and self.review.has_truth)
        planes, stored = len(planes_through(entry)) if entry else 0, self.feed.latest and self.feed.latest.review
        offered = {
            "save_flags": bool(self.images.flagged),
            "to_suspect": bool(entry and (entry.region or (entry.volume and entry.volume.notes))),
            "undo": bool(self.viewer.view.cursor) or not self.images.display or self.selection != Selection(),
            "by_pixel": bool(stored and stored.counted_classes) and parameters != (self._by_pixel,),
            "to_worst": planes > 0 and is_scored,
            "three_planes": planes > 1,
            "next_error": is_scored,
            "label": entry is not None,
        }
        return offered.get(action, self.review is not None and super().check_action(action, parameters))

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

    def action_side_by_side(self) -> None:
        view = self.viewer.view
        wanted = self.viewer.shows_three or not view.side_by_side
        self.viewer.show_view(replace(view, side_by_side=wanted, three_planes=False))

    def action_by_pixel(self, wanted: bool) -> None:
        self._by_pixel = wanted
        self.on_feed_updated()

    def action_three_planes(self) -> None:
        view = self.viewer.view
        self.viewer.show_view(replace(view, three_planes=not view.three_planes, side_by_side=False))

    @work(exclusive=True, group="errors")
    async def action_to_worst(self) -> None:
        if self.review and (entry := self._entry):
            with self.app.reporting_errors():
                number = self.viewer.view.plane
                voxel = await asyncio.to_thread(worst_voxel, self.review, entry, self.selection.class_id, number)
                if self._entry is entry:
                    self.viewer.show_view(at_voxel(entry, self.viewer.view, voxel))

    def action_maximise(self) -> None:
        self.images.display = not self.images.display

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
    async def action_label(self) -> None:
        if (stored := self.feed.latest and self.feed.latest.review) and (entry := self._entry):
            with self.app.reporting_errors():
                require_complete("Labelling")
                from segtui.tui.screens.label.opening import label_reviewed

                await label_reviewed(self.app, self.folder, stored, entry.name, self.viewer.view)

    @work
    async def action_save_flags(self) -> None:
        hint = "A table as .csv or .json, or one path a line as .txt."
        name = f"{self.folder.id}-flagged.csv"
        dialog = SaveDialog("Export the flagged images", hint, name, lambda name: flagged_format(Path(name.strip())))
        if destination := await dialog.destination():
            with self.app.reporting_errors():
                await asyncio.to_thread(write_flagged, self.review, self.source.flags, *destination)
                self.app.tell(f"Saved {destination[0]}")
