"""A picture as it was last sent whole, and the small parts that have been drawn over it since."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from segtui.tui.graphics.encoding import Tile, encode
from segtui.tui.graphics.support import Support

MOST_PATCHES = 1500
_ENOUGH_PATCHES, _FEW_CELLS = 800, 100  # a large change starts afresh sooner, so that a stroke need not
_MOST_SHARE = 0.5  # of a picture's cells. Where more have changed, it is sent whole.
_LEAST_COLOURS = 16  # of a patch, with one more for each column. Fewer colours take fewer bytes.
_BAND_ROWS, _BRIDGE = 2, 3  # a patch is at most so many cells tall, and takes in a gap of so many


@dataclass(frozen=True, eq=False)
class Patched:
    pixels: np.ndarray
    support: Support
    whole: list[Tile]
    patches: tuple[Tile, ...] = ()

    @classmethod
    def of(cls, picture: Image.Image, corner: tuple[int, int], support: Support, before: Patched | None) -> Patched:
        """`corner` is the column and row of its first cell, where `before` was shown too."""
        pixels, (across, down) = np.asarray(picture), support.cell
        if before and before.support == support and before.pixels.shape == pixels.shape:
            rows = (pixels != before.pixels).reshape(len(pixels) // down, down, -1).any(axis=1)
            changed = rows.reshape(len(rows), -1, 3 * across).any(axis=2)
            if not changed.any():
                return before
            most = MOST_PATCHES if changed.sum() <= _FEW_CELLS else _ENOUGH_PATCHES
            if support.overlays and changed.mean() <= _MOST_SHARE and len(before.patches) < most:
                patches = list(before.patches)
                for left, top, right, bottom in _boxes(changed):
                    part = picture.crop((left * across, top * down, right * across, bottom * down))
                    colours = min(_LEAST_COLOURS + right - left, support.colours)
                    patches += encode(part, corner[0] + left, corner[1] + top, replace(support, colours=colours))
                return replace(before, pixels=pixels, patches=tuple(patches))
        return cls(pixels, support, encode(picture, *corner, support))

    @property
    def tiles(self) -> list[Tile]:
        return [*self.whole, *self.patches]


def _boxes(changed: np.ndarray) -> list[tuple[int, int, int, int]]:
    """The left, top, right and bottom of a few rectangles that hold all the changed cells."""
    boxes, top = [], 0
    while (below := np.flatnonzero(changed[top:].any(axis=1))).size:
        top += int(below[0])
        band = changed[top : top + _BAND_ROWS]
        columns = np.flatnonzero(band.any(axis=0))
        for run in np.split(columns, np.flatnonzero(np.diff(columns) > _BRIDGE) + 1):
            rows = np.flatnonzero(band[:, run].any(axis=1))
            boxes.append((int(run[0]), top + int(rows[0]), int(run[-1]) + 1, top + int(rows[-1]) + 1))
        top += _BAND_ROWS
    return boxes
