"""The viewer with a pen, which the mouse or the keys move. It shows the stroke in hand, and hands on a finished one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from textual import events
from textual.worker import Worker, WorkerError

from segtui.data.classes import IGNORE
from segtui.data.formats.label_folder.stored import Maker
from segtui.labelling.drawing import LAYERS, Scene
from segtui.labelling.stroke import THINNEST, Pixel, Stroke
from segtui.review.planes import Plane
from segtui.tui.label.painter import LabelPainter
from segtui.tui.label.tools import BRUSHES, DRAW, ERASE, SAM2
from segtui.tui.review.painter import Painting, Request
from segtui.tui.review.view import View
from segtui.tui.review.viewer import INSIDE, Viewer
from segtui.tui.text.styled import Line, first_that_fits, ink, joined, wrap
from segtui.tui.text.styles import MUTED, WARN

LEFT, RIGHT = 1, 3  # buttons
_NEED_THE_IMAGE = ("click", "drag", "point", "accept", "undo", "slices", "choose_class", "next_class")
_MAKERS = {Maker.ORIGINAL: "from the dataset"}


class LabelViewer(Viewer, can_focus=True):
    """`scene_of` gives what is on a plane. `on_stroke` is told whether it came by the second button."""

    def __init__(self, scene_of: Callable[[Plane], Scene | None], on_stroke: Callable[[Stroke, bool], None]) -> None:
        super().__init__(LabelPainter())
        self.view = View("both", LAYERS)
        self.tool, self.brush, self.class_id = DRAW, 1, IGNORE
        self.said = ""  # a remark, which stays until the next stroke
        self.name_of: Callable[[int], str] = str
        self.stroke: Stroke | None = None
        self.pointer: Pixel | None = None
        self.arrival: Worker[None] | None = None  # of the next image, which keys that were typed ahead wait for
        self._shows_pointer = False  # the mouse has one of its own
        self._scene_of, self._on_stroke = scene_of, on_stroke
        self._on: tuple[object, Plane] | None = None  # the image and the plane that the pen is on

    def completed(self, request: Request) -> Request | None:
        plane = request.layout.plane or Plane.flat(request.entry.shape)
        if (scene := self._scene_of(plane)) is None:  # another image is being read
            self.stroke = None
            return None
        if (request.entry, plane) != self._on:
            is_alike = self._on and (self._on[1].shape, self._on[1].axes) == (plane.shape, plane.axes)
            self._on, self.stroke, self.pointer = (request.entry, plane), None, self.pointer if is_alike else None
        stroke = self.stroke and (self.stroke.box() if self.tool is SAM2 else self.stroke)
        pointer = self.pointer if self._shows_pointer else None
        painted = {DRAW: self.class_id, ERASE: IGNORE}.get(self.tool)
        radius = self._radius(request.layout.step)
        scene = replace(scene, stroke=stroke, ink=painted, pointer=pointer, radius=radius)
        return replace(request, scene=scene)

    def repaint(self) -> None:
        self.show_view(self.view)

    def say(self, text: str) -> None:
        self.said = text
        self.redraw()

    def corner(self, request: Request) -> Line:
        return self.marks

    def legend(self, painting: Painting, width: int, rows: int) -> list[Line]:
        said = [line for text in (self.said, painting.remark) if text for line in wrap(text, width, WARN)]
        scene, plane, under = painting.request.scene, painting.request.layout.plane, list[Line]()
        if scene and (pixel := scene.pointer):
            indices = (plane.voxel(pixel) if plane else pixel)[::-1]
            place = [ink(" ".join(f"{axis} {index}" for axis, index in zip("xyz", indices, strict=False)), MUTED)]
            label, value = self._label_at(scene, pixel), [ink(painting.value, MUTED)]
            under = [first_that_fits([joined([place, label, value], "  "), joined([place, label], "  ")], width)]
        return (said or [*under, *wrap(self.tool.hint, width, MUTED)])[:rows]

    def _label_at(self, scene: Scene, pixel: Pixel) -> Line:
        class_id, number, maker = scene.cells[:, *pixel].tolist()
        if class_id != IGNORE:
            how = _MAKERS.get(maker, Maker(maker).name.lower())
            return [ink(self.name_of(class_id) + f" {number}" * bool(number)), ink(f", {how}", MUTED)]
        if scene.guess is None:
            return [ink("unlabelled", MUTED)]
        return [ink("unlabelled, predicted ", MUTED), ink(self.name_of(int(scene.guess.labels[pixel])))]

    # The pen

    def _radius(self, step: float) -> float:
        return max(BRUSHES[self.brush] * step, 0.5) if self.tool in (DRAW, ERASE) else THINNEST

    def _press(self, pixel: Pixel) -> None:
        assert self.placing
        height, width = self.placing.plane.pixel_size if self.placing.plane else (1, 1)
        self.pointer, self.said = pixel, ""
        radius = self._radius(self.placing.step)
        self.stroke = Stroke((pixel,), radius, height / width if self.tool in (DRAW, ERASE) else 1)

    def _lift(self, is_second: bool = False) -> None:
        stroke, self.stroke = self.stroke, None
        if stroke:
            self._on_stroke(stroke, is_second)
        self.repaint()

    def drop_stroke(self) -> bool:
        """Whether there was one in hand."""
        stroke, self.stroke = self.stroke, None
        self.repaint()
        return stroke is not None

    def _at_pointer(self) -> Pixel | None:
        """A pointer that is out of sight comes to the middle."""
        if layout := self.placing:
            top, left, height, width = layout.window
            row, column = self.pointer or (-1, -1)
            if not (self.stroke or (top <= row + 0.5 < top + height and left <= column + 0.5 < left + width)):
                self.pointer = layout.pixel_near(layout.columns / 2, layout.rows / 2)
            self._shows_pointer = True
        return self.pointer if layout else None

    def move_pointer(self, down: int, across: int, by_pixels: bool) -> None:
        """By cells. The view follows it at the edge."""
        if not ((pointer := self._at_pointer()) and (layout := self.placing)):
            return
        top, left, height, width = layout.window
        steps = np.maximum([height / layout.rows, width / layout.columns], 1) if not by_pixels else 1
        row, column = np.rint(np.add(pointer, np.multiply((down, across), steps))).astype(int).tolist()
        self.pointer = row, column = min(max(row, 0), layout.shape[0] - 1), min(max(column, 0), layout.shape[1] - 1)
        self.stroke = self.stroke and self.stroke.to(self.pointer)
        is_seen = top <= row + 0.5 < top + height and left <= column + 0.5 < left + width
        self.show_view(self.view if is_seen else replace(self.view, cursor=self.pointer))

    def click_at_pointer(self, is_second: bool) -> None:
        if pointer := self._at_pointer():
            if not self.stroke:
                self._press(pointer)
            self._lift(is_second)

    def drag_from_pointer(self) -> None:
        if self.stroke:
            self._lift()
        elif pointer := self._at_pointer():
            self._press(pointer)
            self.repaint()

    async def on_key(self, event: events.Key) -> None:
        """The page's keys act here, in their turn among the mouse's events.

        Left to rise, a class's key would be overtaken by the stroke that came with it over a slow link.
        """
        if (active := self.screen.active_bindings.get(event.key)) and active.node is self.parent:
            event.stop()
            if self.arrival and active.binding.action.startswith(_NEED_THE_IMAGE):
                with contextlib.suppress(WorkerError):
                    await self.arrival.wait()
            await self.app.run_action(active.binding.action, active.node)

    def on_blur(self) -> None:
        """Nothing else on the screen takes keys, so a stray click must not leave them unheard."""
        if self.app.app_focus:
            self.focus()

    def _pixel_of(self, event: events.MouseEvent) -> Pixel:
        """Some terminals say where in its cell the mouse is."""
        assert self.placing
        _, x, y = self.placing.places[0]
        across, down = event.pointer_x, event.pointer_y
        middle = 0.5 * (across == int(across) and down == int(down))
        return self.placing.pixel_near(across + middle - INSIDE.x - x, down + middle - INSIDE.y - y)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        """The other buttons are left to pan."""
        if event.button == LEFT:
            event.prevent_default()
            if self._point(event):
                self._lift()
                self._shows_pointer = False
                self._press(self._pixel_of(event))
                self.capture_mouse()
                self.repaint()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self.app.mouse_captured is not self:
            return
        if not event.button:  # it was let go outside the terminal
            self.release_mouse()
            self._lift()
        elif self.stroke and (longer := self.stroke.to(self._pixel_of(event))) is not self.stroke:
            self.stroke, self.pointer = longer, longer.points[-1]
            self.repaint()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        event.prevent_default()
        grip, self._grip = self._grip, None
        if self.app.mouse_captured is self:
            self.release_mouse()
            self.stroke = self.stroke and self.stroke.to(self._pixel_of(event))
            self._lift()
        elif event.button == RIGHT and grip and grip[0] == event.offset:
            self._press(self._pixel_of(event))
            self._lift(is_second=True)
