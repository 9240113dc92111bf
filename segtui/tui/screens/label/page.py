"""The classes and the images beside the viewer, and the keys that label."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar

from textual import work
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from segtui.data.classes import IGNORE
from segtui.errors import InputError, SegtuiError
from segtui.labelling.drawing import Scene
from segtui.labelling.items import Item
from segtui.labelling.messages import Found, Predicted, Subject
from segtui.labelling.session import Session
from segtui.labelling.sheet import ChangedMeanwhile
from segtui.labelling.stroke import Stroke
from segtui.review.planes import Plane, planes_through
from segtui.tui.label.editor import Editor
from segtui.tui.label.link import Link
from segtui.tui.label.painter import CLASS_KEYS
from segtui.tui.label.panels import ClassList, ItemList
from segtui.tui.label.tools import BRUSHES, DRAW, FILL, OUTLINE, SAM2, TOOLS
from segtui.tui.label.viewer import LabelViewer
from segtui.tui.review.slicing import at_position, in_plane
from segtui.tui.review.view import View
from segtui.tui.screens.dialogs import KeyDialog, TextDialog
from segtui.tui.screens.viewer_page import ARROWS, SLICE_KEY, VIEW_KEYS, WINDOW_KEY, ZOOM_KEY, ViewerPage
from segtui.tui.text.styled import ink, joined
from segtui.tui.text.styles import MUTED, WARN
from segtui.tui.widgets.table import Table

AHEAD, STRIDE = 2, 5  # images that the worker prepares, and cells that shift moves the pointer by
_DROPPED = "SAM2 had not yet answered your last click, so that was dropped."


class LabelPage(ViewerPage, can_focus=False):
    viewer: LabelViewer
    editor: Editor | None
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "accept(False)", "accept", tooltip="Take the prediction wherever nobody has labelled"),
        Binding("n", "next_image", "next", tooltip="Go to the next image that is worth labelling"),
        Binding("u", "undo(False)", "undo", tooltip="Take the last edit back"),
        Binding("t", "screen.train", "train", tooltip="Train a model on the labels so far, or watch the training"),
        Binding("C", "add_class", "add class", tooltip="Add one class or several"),
        SLICE_KEY,
        Binding("space", "flip(1)", "flip", tooltip="The photo, the labels, the prediction or both"),
        ZOOM_KEY,
        WINDOW_KEY,
        Binding("p", "next_plane", "plane", tooltip="The next plane through the volume"),
        Binding("U,ctrl+r", "undo(True)", "redo", tooltip="Make the edit again that was taken back"),
        Binding("A", "accept(True)", "accept all", show=False, tooltip="Take it over the dataset's own labels too"),
        Binding("R", "rename_class", "rename class", show=False, tooltip="Give the chosen class another name"),
        Binding("M", "maximise", "maximise", show=False, tooltip="Hide the lists, or show them"),
        Binding("slash", "find", "find an image", show=False, tooltip="Go to the next whose name holds some text"),
        *VIEW_KEYS,
        *(Binding(tool.key, f"tool({place})", tool.name, False, tooltip=tool.hint) for place, tool in enumerate(TOOLS)),
        *(Binding(key, f"choose_class({place})", show=False) for place, key in enumerate(CLASS_KEYS)),
        Binding("tab,c", "next_class(1)", show=False),
        Binding("shift+tab", "next_class(-1)", show=False),
        Binding("z", "brush(-1)", show=False),
        Binding("Z", "brush(1)", show=False),
        Binding("enter", "click(False)", show=False),
        Binding("r", "click(True)", show=False),
        Binding("v", "drag", show=False),
        Binding("escape", "back", show=False),
        Binding("left_square_bracket,k", "step(-1)", show=False),
        Binding("right_square_bracket,j", "step(1)", show=False),
        *(Binding(key, f"point({way}, 1)", show=False) for key, way in ARROWS.items()),
        *(Binding(f"shift+{key}", f"point({way}, {STRIDE})", show=False) for key, way in ARROWS.items()),
        *(Binding(f"ctrl+{key}", f"point({way}, 0)", show=False) for key, way in ARROWS.items()),
    ]

    def __init__(self, session: Session, link: Link, sam2: str, on_change: Callable[[], None]) -> None:
        self.session, self.editor = session, None
        self.class_list, self.images = ClassList(), ItemList(session)
        self.viewer = LabelViewer(self._scene_of, self._on_stroke)
        self._lists = Vertical(self.class_list, self.images, id="lists")
        super().__init__(self._lists, self.viewer)
        self._link, self._sam2, self._on_change = link, sam2, on_change
        self._opening = asyncio.Lock()
        self.viewer.name_of = lambda class_id: session.scheme.name_of(class_id)

    def on_unmount(self) -> None:
        if self.editor:
            self.editor.sheet.close()

    # Images

    def go_to(self, item: Item, view: View | None = None) -> None:
        self.images.cursor = self.images.rows.index(item)
        self.images.redraw()
        self.viewer.arrival = self._open(view)

    def on_table_moved(self, event: Table.Moved) -> None:
        event.stop()
        if not self.editor or self.editor.opened.item is not self.images.current:
            self._open()
        self.refresh_all()

    @work
    async def _open(self, view: View | None = None, remark: str = "") -> None:
        """One at a time, so that an image is closed before it is opened again."""
        async with self._opening:
            item, leaving = self.images.current, self.editor
            if item is None or (leaving and leaving.opened.item is item and not view):
                return
            remark = remark or _DROPPED * bool(leaving and leaving.asked)
            self.editor, self.viewer.empty = None, "Reading…"
            self.session.visited.add(item)
            try:
                if leaving:
                    await asyncio.to_thread(leaving.sheet.close)
                self.editor = editor = await asyncio.to_thread(self._editor_of, item)
            except (SegtuiError, OSError) as error:
                self.viewer.empty = str(error)
                self.viewer.show(None)
                return
            self.viewer.said = remark
            self.viewer.show((editor.opened.review, editor.opened.entry, None))
            if view:
                where = {name: getattr(view, name) for name in ("step", "cursor", "plane", "voxel", "contrast")}
                self.viewer.view = replace(self.viewer.view, **where)
            self.refresh_all()
            self.refresh_bindings()
        self._look_ahead(editor)

    @work(exclusive=True, group="ahead")
    async def _look_ahead(self, editor: Editor) -> None:
        editor.ahead = await asyncio.to_thread(self._ahead)
        self.viewer.repaint()

    def _editor_of(self, item: Item) -> Editor:
        self.session.look_again()
        opened = self.session.open(item)
        return Editor(self.session, opened, self.session.sheet(opened), self._link, self._sam2)

    def _ahead(self) -> list[Subject]:
        """The one that `n` leads to, and the next in the list."""
        following = self.images.rows[self.images.cursor + 1 : self.images.cursor + 2]
        subjects = []
        for item in list(dict.fromkeys([*itertools.islice(self.session.next_items(), 1), *following]))[:AHEAD]:
            with contextlib.suppress(SegtuiError, OSError):  # opening it says what is wrong
                subjects.append(self.session.open(item).subject())
        return subjects

    def action_step(self, images: int) -> None:
        self.go_to(self.images.rows[min(max(self.images.cursor + images, 0), len(self.images.rows) - 1)])

    def action_next_image(self) -> None:
        if item := next((one for one in self.session.next_items() if one is not self.images.current), None):
            self.go_to(item)
        else:
            self.viewer.say("Every image has been labelled or looked at. [ and ] go through the list.")

    @work
    async def action_find(self) -> None:
        if text := await TextDialog("Find an image", "Any part of its name.").ask():
            rows, start = self.images.rows, self.images.cursor + 1
            found = (one for one in (*rows[start:], *rows[:start]) if text.strip().casefold() in one.name.casefold())
            self.go_to(item) if (item := next(found, None)) else self.viewer.say("No image has that in its name.")

    # Edits

    def _scene_of(self, plane: Plane) -> Scene | None:
        if self.editor is None or self.editor.opened.entry is not self.viewer.entry:
            return None
        before, scene = self.editor.present, self.editor.scene(plane, self.viewer.view.contrast)
        if self.editor.present is not before:  # another slice has come into view
            self.call_later(self.refresh_all)
        if self.editor.dropped_click:
            self.viewer.said, self.editor.dropped_click = _DROPPED, False
        return scene

    @contextlib.contextmanager
    def _editing(self) -> Iterator[None]:
        try:
            yield
        except ChangedMeanwhile as error:
            self._open(self.viewer.view, " ".join(str(error).split()))
        except SegtuiError as error:
            self.viewer.said = " ".join(str(error).split())
        except OSError as error:
            self.viewer.said = f"That can't be saved in {self.session.folder.path}: {error.strerror}."
        self.refresh_all()

    def _on_stroke(self, stroke: Stroke, is_second: bool) -> None:
        tool = self.viewer.tool
        with self._editing():
            if self.viewer.class_id == IGNORE and tool in (DRAW, SAM2, OUTLINE, FILL):
                self.action_add_class()
            elif tool is SAM2 and not self._link.is_open:
                raise InputError("SAM2 needs the worker. The other tools work without it.")
            elif self.editor:
                self.editor.use(tool, stroke, self.viewer.class_id, is_second)

    def take(self, answer: Predicted | Found) -> None:
        with self._editing():
            if self.editor and isinstance(answer, Found):
                self.editor.take_mask(answer)
            elif self.editor and isinstance(answer, Predicted):
                if answer.model and (not self.editor.guess or self.editor.guess.model != answer.model):
                    self.session.look_again()  # a model may have brought classes of its own
                self.editor.take_prediction(answer)

    def action_accept(self, over_original: bool) -> None:
        self.viewer.said = ""
        with self._editing():
            if self.editor and not self.editor.edit(lambda draft: draft.accept(over_original)):
                more = " A takes the prediction over the dataset's own labels." * bool(self.editor.opened.item.original)
                raise InputError(f"There is nothing new to accept.{more}")

    def action_undo(self, redo: bool) -> None:
        self.viewer.said = ""
        with self._editing():
            if self.editor and not self.viewer.drop_stroke():
                plane, entry = self.editor.undo(redo), self.editor.opened.entry
                if entry.volume:
                    number = [one.axes for one in planes_through(entry)].index(plane.axes)
                    self.viewer.view = at_position(entry, in_plane(entry, self.viewer.view, number), plane.position)

    def refresh_all(self) -> None:
        classes, editor = self.class_list, self.editor
        if editor:
            classes.colours, classes.present = editor.colours(), editor.present
            if tuple(classes.rows) != self.session.scheme.classes:
                classes.styles.height = max(len(self.session.scheme.classes), 1) + 2
            classes.show(self.session.scheme.classes)
            share = editor.labelled_share
            text = "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
            held_out = [ink("held out", WARN)] * editor.opened.item.is_held_out
            self.viewer.marks = joined([held_out, [ink(text), ink(" labelled", MUTED)]])
        self.viewer.class_id = classes.current.id if classes.current else IGNORE
        self.images.redraw()
        self.viewer.repaint()
        self._on_change()

    # Tools and classes

    async def action_tool(self, place: int) -> None:
        if TOOLS[place].needs_objects and not self.session.scheme.has_objects:
            self._offer_objects(place)
            return
        self.viewer.tool, self.viewer.said, self.viewer.stroke = TOOLS[place], "", None
        if self.editor:
            self.editor.prompting = None
        self.refresh_all()

    @work
    async def _offer_objects(self, place: int) -> None:
        question = "These labels give each pixel a class. Tell objects apart in them too, from now on?"
        if await KeyDialog("Objects", question, {"y": "tell objects apart"}).ask():
            with self._editing():
                await asyncio.to_thread(self.session.folder.tell_objects_apart)
                self.session.look_again()
                await self.action_tool(place)

    def action_brush(self, step: int) -> None:
        self.viewer.brush = min(max(self.viewer.brush + step, 0), len(BRUSHES) - 1)
        self.refresh_all()

    def action_choose_class(self, place: int) -> None:
        if place < len(self.class_list.rows):
            self.class_list.cursor = place
            self.refresh_all()

    def action_next_class(self, step: int) -> None:
        self.action_choose_class((self.class_list.cursor + step) % max(len(self.class_list.rows), 1))

    @work
    async def action_add_class(self) -> None:
        hint = "One name, or several between commas. If you are after objects, name a class background too."
        if (typed := await TextDialog("Add classes", hint).ask()) is None:
            return
        ids = []
        with self._editing():
            try:
                for name in typed.strip(", ").split(","):
                    ids.append(await asyncio.to_thread(self.session.folder.add_class, name))
            finally:
                self.session.look_again()
        if ids:
            self.action_choose_class([one.id for one in self.session.scheme.classes].index(ids[0]))

    @work
    async def action_rename_class(self) -> None:
        one = self.class_list.current
        if one and (name := await TextDialog("Rename the class", "Its labels stay.", one.name).ask()) is not None:
            with self._editing():
                await asyncio.to_thread(self.session.folder.rename_class, one.id, name)
                self.session.look_again()

    # The pen, by keys

    def action_point(self, down: int, across: int, cells: int) -> None:
        self.viewer.move_pointer(down * max(cells, 1), across * max(cells, 1), by_pixels=not cells)

    def action_click(self, is_second: bool) -> None:
        self.viewer.click_at_pointer(is_second)

    def action_drag(self) -> None:
        self.viewer.drag_from_pointer()

    def action_zoom(self, closer: bool) -> None:
        self.viewer.view = replace(self.viewer.view, cursor=self.viewer.pointer or self.viewer.view.cursor)
        super().action_zoom(closer)

    def action_maximise(self) -> None:
        self._lists.display = not self._lists.display

    def action_back(self) -> None:
        """Undoes one thing at a time. Then it goes back to the review, if it came from one."""
        if self.viewer.drop_stroke():
            return
        if self.viewer.view.step:
            self.action_whole()
        elif len(self.app.screen_stack) > 2:
            self.app.pop_screen()
