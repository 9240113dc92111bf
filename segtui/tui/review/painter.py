"""Draws what the viewer asks for, in a thread of its own."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from PIL import Image
from rich.segment import Segment
from rich.style import Style

from segtui.errors import InputError
from segtui.report.picture.insets import INSET_CELL, Inset
from segtui.review.colours import ERROR_COLOURS
from segtui.review.errors import Errors, Kind
from segtui.review.index import Review, ScoredImage
from segtui.review.layers import Layer, draw_layers, outline
from segtui.review.originals import Originals
from segtui.review.photo import Photo
from segtui.tui.graphics.encoding import Tile, encode
from segtui.tui.graphics.support import Support
from segtui.tui.review.view import Layout, View
from segtui.tui.terminal.capabilities import Capabilities
from segtui.tui.text.styled import Line
from segtui.tui.text.styles import PLAIN
from segtui.tui.widgets.preview import RAMP, block_lines

ERROR_LETTERS = {Kind.MISSED: "m", Kind.FALSE: "f", Kind.WRONG: "w"}
_CURSOR = Style(color="#ffffff", bgcolor="#000000", bold=True)
_CURSOR_PIXELS = 7


@dataclass(frozen=True)
class Request:
    review: Review
    entry: ScoredImage
    class_id: int | None
    view: View
    layout: Layout
    capabilities: Capabilities
    support: Support = field(default_factory=Support)
    corner: tuple[int, int] = (0, 0)  # the screen's column and row from which the layout counts
    for_export: bool = False


@dataclass(frozen=True)
class Painting:
    request: Request
    problem: str = ""  # why there are no pictures
    remark: str = ""
    counts: Counter[Kind] = field(default_factory=Counter)
    blocks: list[list[Line]] = field(default_factory=list)  # for each place of the layout
    tiles: list[Tile] = field(default_factory=list)
    insets: list[Inset] = field(default_factory=list)  # for an export
    labels: tuple[int, int] | None = None  # true and predicted, under the cursor
    colour: tuple[int, ...] | None = None


class Painter:
    """The viewer may set `wanted` at any time. With `copies_only`, no file outside the run is read."""

    def __init__(self, *, copies_only: bool = False) -> None:
        self.wanted: Request | None = None
        self._painted: Request | None = None
        # Panning and zooming ask for the same image again and again.
        originals = lru_cache(1)(lambda review: None if copies_only else Originals(review.intensity))
        self._photo = lru_cache(1)(lambda review, entry: Photo(review, entry, originals(review)))
        self._counts = lru_cache(1)(lambda review, entry, class_id: Errors(review, entry, class_id).counts())

    def read(self) -> Painting | None:
        if (request := self.wanted) is None or request == self._painted:
            return None
        try:
            painting = self.paint(request)
        except InputError as error:
            painting = Painting(request, problem=str(error))
        if painting.tiles and request != self.wanted:
            return None  # a key is held down, and sending every picture would choke a slow link
        self._painted = request
        return painting

    def paint(self, request: Request) -> Painting:
        view, layout, capabilities = request.view, request.layout, request.capabilities
        subject = request.review, request.entry, request.class_id
        errors, photo = Errors(*subject), self._photo(request.review, request.entry)

        def placed(cell: tuple[int, int]) -> list[tuple[Layer, int, int, Image.Image]]:
            drawn = zip(layout.places, _pictures(request, errors, photo, cell), strict=True)
            return [(layer, request.corner[0] + x, request.corner[1] + y, each) for (layer, x, y), each in drawn]

        blocks = [
            (_error_blocks if layer == "errors" else block_lines)(each, capabilities)
            for layer, _, _, each in placed((1, capabilities.block_rows))
        ]
        real = placed(request.support.cell) if request.support.protocol != "blocks" else []
        tiles = [tile for _, x, y, each in real for tile in encode(each, x, y, request.support)]
        exported = placed(INSET_CELL) if request.for_export else []
        insets = [Inset(x, y, layout.columns, layout.rows, each) for _, x, y, each in exported]
        labels = colour = None
        if view.cursor:
            truth, predicted = errors.maps.sample(np.array(view.cursor[:1]), np.array(view.cursor[1:]))
            labels, colour = (truth.item(), predicted.item()), photo.colour_at(*view.cursor)
            blocks = [_with_cursor(lines, *layout.cell_of(view.cursor)) for lines in blocks]
        return Painting(request, "", photo.remark, self._counts(*subject), blocks, tiles, insets, labels, colour)


def _pictures(request: Request, errors: Errors, photo: Photo, cell: tuple[int, int]) -> list[Image.Image]:
    """One for each place of the layout, with so many pixels to a cell."""
    view, layout = request.view, request.layout
    cropped = photo.crop(layout.window, (layout.columns * cell[0], layout.rows * cell[1]))
    pictures = draw_layers(errors, cropped, layout.window, [layer for layer, _, _ in layout.places])
    for picture in pictures:
        if box := view.patch.box if view.patch else request.entry.region:
            outline(picture, layout.window, box)
        if view.cursor and cell[0] > 1:
            side = max(_CURSOR_PIXELS * layout.window[3] / picture.width, 1)
            outline(picture, layout.window, (*(at + (1 - side) / 2 for at in view.cursor), side, side))
    return pictures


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


def _with_cursor(lines: list[Line], column: int, row: int) -> list[Line]:
    """The cursor leaves the cell's lower pixel showing."""
    before, (under, *_), after = Segment.divide(lines[row], [column, column + 1, 1 << 16])
    paper = under.style.bgcolor if under.style else None
    light = paper is not None and sum(paper.get_truecolor()) > 420
    style = _CURSOR + Style(color="#000000" if light else None, bgcolor=paper)
    return [*lines[:row], [*before, Segment("+", style), *after], *lines[row + 1 :]]
