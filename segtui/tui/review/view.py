"""What part of an image is looked at, and where its pictures go among the cells."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from segtui.review.errors import Patch
from segtui.review.index import Box, Voxel
from segtui.review.layers import LAYERS, Layer
from segtui.review.photo import Window
from segtui.review.planes import Plane
from segtui.review.scan import AT_FIRST, Contrast

FINEST_STEP = 0.25
GUTTER = 2
_GRIDS = {4: ((2, 2), (4, 1), (1, 4)), 2: ((2, 1), (1, 2))}  # for so many layers
_LEAST_ZOOM = 1.3  # a smaller change would look like none
_MARGIN = 1.2


@dataclass(frozen=True)
class View:
    layer: Layer = "errors"
    layers: tuple[Layer, ...] = LAYERS  # that there are to choose from
    side_by_side: bool = False
    step: float | None = None  # the image's pixels in one column of cells; None fits the whole image
    cursor: tuple[int, int] | None = None  # a row and a column of the image, which a zoomed window is centred on
    patch: Patch | None = None  # the error that was jumped to
    plane: int = 0  # of a volume's `planes_through`
    three_planes: bool = False
    voxel: Voxel | None = None  # where the planes cross, which is under the cursor if there is one. None is the worst.
    contrast: Contrast = AT_FIRST

    def whole(self) -> View:
        return replace(self, step=None, cursor=None, patch=None)


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, int]
    aspect: float  # the image's rows in a cell, over its columns in a cell
    room: tuple[int, int]  # the columns and rows that a picture may take
    fit: float  # the step at which the whole image fits
    step: float
    window: Window
    columns: int
    rows: int
    places: tuple[tuple[Layer, int, int], ...]  # each picture's first column and row; its caption is the row above
    plane: Plane | None = None
    focus: tuple[int, int] | None = None  # where a cursor first appears, if not in the middle

    def pixel_at(self, column: int, row: int) -> tuple[int, int] | None:
        for _, x, y in self.places:
            if 0 <= column - x < self.columns and 0 <= row - y < self.rows:
                return self.pixel_near(column - x + 0.5, row - y + 0.5)
        return None

    def pixel_near(self, across: float, down: float) -> tuple[int, int]:
        """For a place that is so many cells from a picture's corner, or the nearest place within the picture."""
        top, left, height, width = self.window
        down, across = min(max(down / self.rows, 0), 1 - 1e-9), min(max(across / self.columns, 0), 1 - 1e-9)
        return int(top + down * height), int(left + across * width)

    def cell_of(self, pixel: tuple[int, int]) -> tuple[int, int]:
        """The column and row within a picture."""
        top, left, height, width = self.window
        return int((pixel[1] + 0.5 - left) / width * self.columns), int((pixel[0] + 0.5 - top) / height * self.rows)


def lay_out(view: View, shape: tuple[int, int], columns: int, rows: int, aspect: float) -> Layout:
    def room_in(grid: tuple[int, int]) -> tuple[int, int]:
        return max((columns + GUTTER) // grid[0] - GUTTER, 1), max(rows // grid[1] - 1, 1)

    def fit_in(grid: tuple[int, int]) -> float:
        return max(shape[1] / room_in(grid)[0], shape[0] / (room_in(grid)[1] * aspect))

    across, down = grid = min(_GRIDS[len(view.layers)], key=fit_in) if view.side_by_side else (1, 1)
    room, fit = room_in(grid), fit_in(grid)
    step = min(view.step or fit, fit)
    height, width = shape if step == fit else (min(room[1] * aspect * step, shape[0]), min(room[0] * step, shape[1]))
    row, column = view.cursor or (shape[0] // 2, shape[1] // 2)
    top, left = _start(row, height, shape[0]), _start(column, width, shape[1])
    wide, tall = max(round(width / step), 1), max(round(height / step / aspect), 1)
    x, y = (columns + GUTTER - across * (wide + GUTTER)) // 2, (rows - down * (tall + 1)) // 2 + 1
    places = tuple(
        (layer, max(x, 0) + place % across * (wide + GUTTER), max(y, 1) + place // across * (tall + 1))
        for place, layer in enumerate(view.layers if view.side_by_side else (view.layer,))
    )
    return Layout(shape, aspect, room, fit, step, (top, left, height, width), wide, tall, places)


def _start(centre: int, extent: float, end: int) -> float:
    return max(min(math.floor(centre + 1 - extent / 2), end - extent), 0)


def zoomed(view: View, layout: Layout, closer: bool) -> View:
    """Steps are powers of two, so that close up every pixel is the same number of cells."""
    cursor = view.cursor or layout.focus or (layout.shape[0] // 2, layout.shape[1] // 2)
    if closer:
        step = 2.0 ** math.floor(math.log2(layout.step / _LEAST_ZOOM))
        finest = min(FINEST_STEP, 2.0 ** math.floor(math.log2(layout.fit / 4)))  # for a plane of a few thick slices
        return replace(view, step=max(step, finest), cursor=cursor)
    step = layout.step * 2
    return replace(view, step=step, cursor=cursor) if step * _LEAST_ZOOM <= layout.fit else view.whole()


def moved(view: View, layout: Layout, down: float, across: float) -> View:
    height, width = layout.shape
    row, column = view.cursor or layout.focus or (height // 2, width // 2)
    row, column = min(max(row + round(down), 0), height - 1), min(max(column + round(across), 0), width - 1)
    return replace(view, cursor=(row, column))


def framing(view: View, layout: Layout, box: Box, point: tuple[int, int]) -> View:
    """As close to `point` as still shows all of the box around it, but with a pixel no larger than a cell."""
    top, left, height, width = box
    tall, wide = 2 * max(point[0] - top, top + height - point[0]), 2 * max(point[1] - left, left + width - point[1])
    needed = _MARGIN * max(wide / layout.room[0], tall / (layout.room[1] * layout.aspect), 1 / _MARGIN)
    return replace(view, step=2.0 ** math.ceil(math.log2(needed)), cursor=point, patch=None)
