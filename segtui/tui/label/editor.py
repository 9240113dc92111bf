"""The image in hand: applies strokes to its labels, and keeps the worker told."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from segtui.data.classes import IGNORE, Colour
from segtui.data.formats.label_folder.stored import CLASS
from segtui.errors import InputError
from segtui.labelling.drawing import BACKGROUND, Scene
from segtui.labelling.messages import Ask, Found, Packed, Predicted, Show, Subject, Teach
from segtui.labelling.session import Opened, Session
from segtui.labelling.sheet import Sheet
from segtui.labelling.stroke import Pixel, Stroke
from segtui.labelling.tools import Draft, Guess
from segtui.review.colours import visible_colour
from segtui.review.planes import Plane
from segtui.review.scan import Contrast
from segtui.tui.label.link import Link
from segtui.tui.label.tools import DELETE, DRAW, ERASE, FILL, MERGE, OUTLINE, SAM2, SPLIT, Tool

_TURNS = itertools.count(1)


@dataclass(eq=False)
class Prompting:
    """One object that SAM2 is asked for, again with each further click."""

    class_id: int
    clicks: list[tuple[Pixel, bool]] = field(default_factory=list)
    box: tuple[float, float, float, float] | None = None
    mask: np.ndarray | None = None
    beneath: np.ndarray | None = None  # the cells before its first mask, while no other edit has come since


class Editor:
    def __init__(self, session: Session, opened: Opened, sheet: Sheet, link: Link, sam2: str) -> None:
        self.opened, self.sheet, self._session, self._link, self._sam2 = opened, sheet, session, link, sam2
        self.ahead: list[Subject] = []
        self.guess: Guess | None = None
        self.awaited: int | None = None  # the turn of the edit that the prediction has yet to follow
        self.prompting: Prompting | None = None
        self.asked: dict[int, Prompting] = {}
        self.dropped_click = False  # another slice came into view before SAM2 had answered
        self.present: Counter[int] = Counter()  # the pixels of each class in the plane
        self._shown: tuple[Plane, Contrast, int] | None = None
        self._plane = opened.subject().plane
        self._along: np.ndarray | None = None

    def colours(self) -> dict[int, Colour]:
        own = {one.id: visible_colour(one.id, one.colour) for one in self._session.scheme.classes}
        return own if self._backdrop is None else own | {self._backdrop: BACKGROUND}

    @property
    def _backdrop(self) -> int | None:
        """The background, or else the class that masks show in black."""
        scheme = self._session.scheme
        black = next((one.id for one in scheme.classes if not any(one.colour)), None)
        return black if scheme.background is None else scheme.background

    def scene(self, plane: Plane, contrast: Contrast) -> Scene:
        """The worker is told of whatever has come into view."""
        if is_other := not self._shown or plane != self._plane:
            if self.opened.entry.volume and (self._along is None or plane.axes != self._plane.axes):
                self._along = (self.sheet.cells[CLASS] != IGNORE).sum(axis=plane.axes[1:])
            self.dropped_click |= bool(self.asked)
            self._plane, self.guess, self.prompting, self.asked, self.awaited = plane, None, None, {}, 0
        if self._shown != (shown := (plane, contrast, len(self.ahead))):
            self._shown, ahead = shown, self.ahead
            if self._along is not None and plane.position + 1 < len(self._along):
                ahead = [self.opened.subject(plane.at(plane.position + 1)), *ahead[:1]]
            self._link.send(lambda: Show(self.opened.subject(plane), contrast, ahead))
        if is_other:
            self._count(_pixels_of(self._cells))
            if self.present:
                self._teach(plane)
        clicks = tuple(self.prompting.clicks) if self.prompting else ()
        return Scene(self._cells, self.guess, self.colours(), self._backdrop, self._along, clicks)

    def use(self, tool: Tool, stroke: Stroke, class_id: int, is_second: bool) -> None:
        if tool is SAM2:
            self._prompt(stroke, class_id, is_second)
            return
        if is_second:
            return
        box, local = stroke.cropped(self._plane.shape)  # so that a stroke takes no longer in a huge image
        actions: dict[Tool, Callable[[Draft], None]] = {
            DRAW: lambda draft: draft.paint(local, class_id),
            ERASE: lambda draft: draft.erase(local),
            OUTLINE: lambda draft: draft.outline(stroke, class_id),
            FILL: lambda draft: draft.fill(stroke.points[0], class_id),
            DELETE: lambda draft: draft.delete(stroke.points[0]),
            MERGE: lambda draft: draft.merge(stroke),
            SPLIT: lambda draft: draft.split(stroke),
        }
        self.edit(actions[tool], box=box if tool in (DRAW, ERASE) else None)

    def edit(
        self,
        action: Callable[[Draft], None],
        prompting: Prompting | None = None,
        box: tuple[slice, slice] | None = None,
    ) -> bool:
        """Whether it changed anything. With a box, the draft holds only that part of the plane."""
        part = self._cells[:, *box] if box else self._cells
        if prompting and prompting.beneath is None:
            prompting.beneath = part.copy()
        cells = part if prompting is None or prompting.beneath is None else prompting.beneath
        action(draft := Draft(cells, self._session.scheme, self.guess, 0 if box else self.sheet.highest_elsewhere()))
        before = _pixels_of(part)
        if is_changed := self.sheet.change(self._plane, draft.cells, draft.model, box and (box[0].start, box[1].start)):
            self._session.note_saved(self.sheet.stored)
            self._forget_beneath(but=prompting)
            self._count(self.present + _pixels_of(part) - before)
            self._teach(self._plane)
        return is_changed

    def undo(self, redo: bool) -> Plane:
        """Gives the plane that it changed."""
        if self.asked:  # the last thing that was done is a click that has no mask yet
            self.prompting, self.asked = None, {}
            return self._plane
        if (plane := self.sheet.undo(redo)) is None:
            raise InputError(f"There is nothing to {'redo' if redo else 'undo'} in this image.")
        self.prompting = None
        if plane != self._plane:
            self._along, self._shown = None, None
        else:
            self._count(_pixels_of(self._cells))
        self._teach(plane)
        return plane

    def take_prediction(self, answer: Predicted) -> None:
        if answer.key != self.opened.subject(self._plane).key:
            return
        numbers = answer.numbers.array() if answer.numbers else None
        self.guess = Guess(answer.labels.array(), numbers, answer.uncounted, answer.model) if answer.labels else None
        if self.awaited is not None and answer.turn >= self.awaited:
            self.awaited = None

    def take_mask(self, answer: Found) -> None:
        if (prompting := self.asked.pop(answer.number, None)) is None:
            return
        if answer.mask is None:
            self.prompting = None
            raise InputError("SAM2 is not to be had here. The other tools work without it.")
        prompting.mask = mask = answer.mask.array().astype(bool)
        self.edit(lambda draft: draft.take_mask(mask, prompting.class_id, self._sam2), prompting)
        if not mask.any():
            raise InputError("SAM2 found nothing there.")

    def _prompt(self, stroke: Stroke, class_id: int, is_second: bool) -> None:
        (top, bottom), (left, right) = map(sorted, zip(stroke.points[0], stroke.points[-1], strict=True))
        if is_second:
            if not (prompting := self.prompting) or prompting.mask is None:
                raise InputError("There is no mask to add to or take from. Click an object first.")
            prompting.clicks.append((stroke.points[0], not prompting.mask[stroke.points[0]]))
        elif top < bottom and left < right:
            prompting = Prompting(class_id, box=(left, top, right + 1, bottom + 1))
        else:
            prompting = Prompting(class_id, [(stroke.points[0], True)])
        clicks = [(float(column), float(row), int(is_on)) for (row, column), is_on in prompting.clicks]
        ask = Ask(next(_TURNS), clicks, prompting.box)
        self.prompting = self.asked[ask.number] = prompting
        self._link.send(lambda: ask)

    def _forget_beneath(self, but: Prompting | None) -> None:
        """A further mask for an earlier object would otherwise take this edit back."""
        for prompting in {self.prompting, *self.asked.values()} - {but}:
            if prompting and prompting.beneath is not None:
                self.asked = {number: one for number, one in self.asked.items() if one is not prompting}
                self.prompting = None if self.prompting is prompting else self.prompting

    @property
    def _cells(self) -> np.ndarray:
        return self.sheet.cut(self._plane)

    def _count(self, present: Counter[int]) -> None:
        self.present = present
        if self._along is not None:
            self._along[self._plane.position] = present.total()

    def _teach(self, plane: Plane) -> None:
        self.awaited = turn = next(_TURNS)
        self._link.send(lambda: Teach(self.opened.subject(plane), Packed.of(self.sheet.cut(plane)), turn))

    @property
    def labelled_share(self) -> float:
        return self.present.total() / (self._plane.shape[0] * self._plane.shape[1])


def _pixels_of(cells: np.ndarray) -> Counter[int]:
    counts = np.bincount(cells[CLASS].ravel() - IGNORE)[1:]
    return Counter({int(class_id): int(counts[class_id]) for class_id in np.flatnonzero(counts)})
