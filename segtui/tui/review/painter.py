"""Draws what the viewer asks for, in a thread of its own."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from rich.segment import Segment
from rich.style import Style

from segtui.data.classes import format_colour
from segtui.errors import InputError
from segtui.report.picture.insets import INSET_CELL, Inset
from segtui.review.colours import ERROR_COLOURS
from segtui.review.errors import ERRORS, Kind
from segtui.review.index import Review, ScoredImage
from segtui.review.layers import SIDE_COLOUR, Layer, crosshair, draw_layers, mark_sides, outline
from segtui.review.object_errors import errors_of
from segtui.review.originals import Originals
from segtui.review.photo import Photo
from segtui.review.planes import Plane, suspect_box
from segtui.review.scan import Shown
from segtui.review.worst_slice import errors_along
from segtui.tui.graphics.encoding import Tile
from segtui.tui.graphics.patches import Patched
from segtui.tui.graphics.support import Support
from segtui.tui.review.view import Layout, View
from segtui.tui.terminal.capabilities import Capabilities
from segtui.tui.text.styled import Line
from segtui.tui.text.styles import PLAIN
from segtui.tui.widgets.preview import RAMP, block_lines

if TYPE_CHECKING:
    from segtui.labelling.drawing import Scene

ERROR_LETTERS = {Kind.MISSED: "m", Kind.FALSE: "f", Kind.MERGED: "g", Kind.SPLIT: "s", Kind.WRONG: "w"}
DRAFT_FROM = 20_000_000  # voxels
_CURSOR = Style(color="#ffffff", bgcolor="#000000", bold=True)
_SIDE = Style(color=format_colour(SIDE_COLOUR), bold=True)
_CURSOR_PIXELS = 7


@dataclass(frozen=True)
class Request:
    review: Review
    entry: ScoredImage
    class_id: int | None
    view: View
    layouts: tuple[Layout, ...]  # one, or one for each of a volume's planes
    capabilities: Capabilities
    support: Support = field(default_factory=Support)
    corner: tuple[int, int] = (0, 0)  # the screen's column and row from which the layout counts
    for_export: bool = False
    scene: Scene | None = None  # while labelling, what is drawn in place of the review's own maps

    @property
    def layout(self) -> Layout:
        """The one that keys and the cursor act on."""
        return self.layouts[self.view.plane % len(self.layouts)]

    @property
    def places(self) -> list[tuple[Layout, Layer, int, int]]:
        return [(layout, *place) for layout in self.layouts for place in layout.places]


@dataclass(frozen=True)
class Painting:
    request: Request
    problem: str = ""  # why there are no pictures
    remark: str = ""
    counts: Counter[Kind] = field(default_factory=Counter)
    blocks: list[list[Line]] = field(default_factory=list)  # for each place
    pictures: dict[tuple[int, int], Patched] = field(default_factory=dict)  # in real pixels, by their corners
    insets: list[Inset] = field(default_factory=list)  # for an export
    labels: tuple[str, str] | None = None  # true and predicted, under the cursor
    value: str = ""  # of the photo, under the cursor
    shown: Shown | None = None  # a volume's window
    wrong: np.ndarray | None = None  # [positions, kinds] along the axis through a volume's plane
    is_draft: bool = False  # drawn from what the run holds, while the volume's own file is still to be read

    @property
    def tiles(self) -> list[Tile]:
        return [tile for picture in self.pictures.values() for tile in picture.tiles]


class Painter:
    """The viewer may set `wanted` at any time. With `copies_only`, no file outside the run is read."""

    def __init__(self, *, copies_only: bool = False) -> None:
        self.wanted: Request | None = None
        self._painted: Request | None = None
        self._copies_only = copies_only
        self._opened: ScoredImage | None = None
        self._sent: dict[tuple[int, int], Patched] = {}  # by the cell of each picture's corner
        # Panning and zooming ask for the same image again and again.
        originals = lru_cache(1)(lambda review: Originals(review.intensity))
        self._photo = lru_cache(3)(lambda review, entry, *how: Photo(review, entry, originals(review), *how))
        self._counts = lru_cache(1)(lambda *subject: errors_of(*subject).counts())

    def read(self) -> Painting | None:
        """A large volume takes seconds to read, so a draft comes first, and the painting with the next call."""
        if (request := self.wanted) is None or request == self._painted:
            return None
        entry = request.entry
        is_draft = bool(entry.volume and entry is not self._opened and entry.voxels > DRAFT_FROM)
        self._opened = entry
        try:
            painting = self.paint(request, is_draft)
        except InputError as error:
            painting = Painting(request, problem=str(error))
        is_whole = any(not one.patches for one in painting.pictures.values())
        if is_whole and request != self.wanted:
            return None  # a key is held down, and sending every picture would choke a slow link
        self._painted, self._sent = None if painting.is_draft else request, painting.pictures
        return painting

    def paint(self, request: Request, is_draft: bool = False) -> Painting:
        review, entry, view = request.review, request.entry, request.view
        block_cell = 1, request.capabilities.block_rows
        own_only, (left, top) = self._copies_only or is_draft, request.corner

        def photo_of(plane: Plane | None) -> Photo:
            return Photo(review, entry, None, plane) if own_only else self._photo(review, entry, plane, view.contrast)

        def placed(cell: tuple[int, int]) -> list[tuple[Layout, Layer, int, int, Image.Image]]:
            drawn = (each for one in request.layouts for each in self.draw(request, one, photo_of(one.plane), cell))
            return [(*place, each) for place, each in zip(request.places, drawn, strict=True)]

        blocks = [self.as_blocks(each, request, layout, layer) for layout, layer, _, _, each in placed(block_cell)]
        real = placed(request.support.cell) if request.support.protocol != "blocks" else []
        corners = {(left + x, top + y): each for _, _, x, y, each in real}
        pictures = {at: Patched.of(each, at, request.support, self._sent.get(at)) for at, each in corners.items()}
        exported = placed(INSET_CELL) if request.for_export else []
        insets = [Inset(left + x, top + y, layout.columns, layout.rows, each) for layout, _, x, y, each in exported]
        photo = photo_of(request.layout.plane)
        painting = Painting(request, blocks=blocks, pictures=pictures, insets=insets, is_draft=is_draft)
        painting = replace(painting, remark="" if is_draft else photo.remark, shown=photo.shown())
        return self.described(painting, photo, own_only)

    def draw(self, request: Request, layout: Layout, photo: Photo, cell: tuple[int, int]) -> list[Image.Image]:
        """A picture for each place of the layout, with so many pixels to a cell."""
        view, plane, point = request.view, layout.plane, _point(request, layout)
        errors = errors_of(request.review, request.entry, request.class_id, plane)
        cropped = photo.crop(layout.window, (layout.columns * cell[0], layout.rows * cell[1]))
        pictures = draw_layers(errors, cropped, layout.window, [layer for layer, _, _ in layout.places])
        for picture in pictures:
            if box := view.patch.box if view.patch and layout is request.layout else suspect_box(request.entry, plane):
                outline(picture, layout.window, box)
            if point and len(request.layouts) > 1:
                crosshair(picture, layout.window, point, cell[0] > 1)
            elif point and cell[0] > 1:
                sides = [max(_CURSOR_PIXELS * layout.window[2 + n] / picture.size[1 - n], 1) for n in (0, 1)]
                outline(picture, layout.window, (*(point[n] + (1 - sides[n]) / 2 for n in (0, 1)), *sides))
            draw_sides(picture, layout, cell)
        return pictures

    def as_blocks(self, picture: Image.Image, request: Request, layout: Layout, layer: Layer) -> list[Line]:
        lines = (_error_blocks if layer == "errors" else block_lines)(picture, request.capabilities)
        return marked(lines, layout, _point(request, layout))

    def described(self, painting: Painting, photo: Photo, own_only: bool) -> Painting:
        """With what the captions say."""
        request, plane = painting.request, painting.request.layout.plane
        subject = request.review, request.entry, request.class_id
        if cursor := request.view.cursor:
            errors = errors_of(*subject, plane)
            truth, predicted = errors.maps.sample(np.array(cursor[:1]), np.array(cursor[1:]))
            labels = errors.label_name(truth.item(), "not scored"), errors.label_name(predicted.item())
            painting = replace(painting, labels=labels, value=photo.value_at(*cursor))
        wrong = errors_along(*subject, ERRORS)[plane.axes[0]] if plane and not own_only else None
        return replace(painting, counts=self._counts(*subject, plane), wrong=wrong)


def draw_sides(picture: Image.Image, layout: Layout, cell: tuple[int, int]) -> None:
    if layout.plane and cell[0] > 1 and _has_room_for_sides(layout):
        mark_sides(picture, layout.plane.sides, cell[1] * 3 // 4)


def _point(request: Request, layout: Layout) -> tuple[int, int] | None:
    """The cursor, or where three planes cross."""
    return layout.focus if len(request.layouts) > 1 else request.view.cursor


def _has_room_for_sides(layout: Layout) -> bool:
    return layout.rows >= 3 and layout.columns >= 5


def marked(lines: list[Line], layout: Layout, point: tuple[int, int] | None) -> list[Line]:
    """Blocks with the letters of the patient's sides, and the cursor."""
    right, bottom = layout.columns - 1, layout.rows - 1
    cells = (right // 2, 0), (right // 2, bottom), (0, bottom // 2), (right, bottom // 2)
    sides = layout.plane.sides if layout.plane and _has_room_for_sides(layout) else ""
    for letter, cell in zip(sides, cells, strict=False):
        lines = _with_mark(lines, *cell, letter, _SIDE)
    if point:
        column, row = layout.cell_of(point)
        if 0 <= column <= right and 0 <= row <= bottom:
            lines = _with_mark(lines, column, row, "+", _CURSOR)
    return lines


def _error_blocks(picture: Image.Image, capabilities: Capabilities) -> list[Line]:
    """With 16 colours a tint would turn grey, so errors are opaque. With none, each kind is a letter.

    All else in the picture is grey, so a pixel's hue tells its kind.
    """
    if capabilities.colours >= 256:
        return block_lines(picture, capabilities)
    pixels, colours = np.asarray(picture, float), np.array(list(ERROR_COLOURS.values()), float)
    hues, wanted = pixels - pixels.mean(axis=2, keepdims=True), colours - colours.mean(axis=1, keepdims=True)
    nearest = (hues @ (wanted / np.linalg.norm(wanted, axis=1, keepdims=True)).T).argmax(axis=2)
    if capabilities.colours:
        opaque = np.where(hues.any(axis=2, keepdims=True), colours[nearest], pixels * 0.6)
        return block_lines(Image.fromarray(opaque.astype(np.uint8)), capabilities)
    greys = np.array(list(RAMP))[pixels[..., 0].astype(int) * len(RAMP) // 512]
    letters = np.where(hues.any(axis=2), np.array([ERROR_LETTERS[kind] for kind in ERROR_COLOURS])[nearest], greys)
    return [[Segment("".join(row), PLAIN)] for row in letters]


def _with_mark(lines: list[Line], column: int, row: int, mark: str, style: Style) -> list[Line]:
    """The mark leaves the cell's lower pixel showing."""
    before, (under, *_), after = Segment.divide(lines[row], [column, column + 1, 1 << 16])
    paper = under.style.bgcolor if under.style else None
    light = paper is not None and sum(paper.get_truecolor()) > 420
    style += Style(color="#000000" if light else None, bgcolor=paper)
    return [*lines[:row], [*before, Segment(mark, style), *after], *lines[row + 1 :]]
