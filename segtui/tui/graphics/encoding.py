"""A picture as the text that a terminal draws it from."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from segtui.tui.graphics.support import Support

# xterm crops a sixel picture at 1,000 pixels, and tmux drops a sequence of over a megabyte.
TILE = (960, 360)
_SAMPLE_SIDE = 96


@dataclass(frozen=True, eq=False)
class Tile:
    column: int
    row: int
    columns: int
    rows: int
    data: str  # a whole sixel sequence, or for kitty a PNG in base64


def encode(picture: Image.Image, column: int, row: int, support: Support) -> list[Tile]:
    """`picture` is a whole number of cells, of which the first is at `column` and `row`."""
    across, down = support.cell
    columns, rows = picture.width // across, picture.height // down
    if support.protocol == "kitty":
        packed = io.BytesIO()
        exact = support.colours >= 256
        (picture if exact else picture.quantize(support.colours)).save(packed, "PNG", compress_level=2)
        return [Tile(column, row, columns, rows, base64.b64encode(packed.getvalue()).decode())]
    indexed = _indexed(picture, support.colours)
    pixels, palette = np.asarray(indexed), np.reshape(indexed.getpalette() or [], (-1, 3))
    most_columns, most_rows = max(TILE[0] // across, 1), max(TILE[1] // down, 1)
    tiles = []
    for y in range(0, rows, most_rows):
        for x in range(0, columns, most_columns):
            part = pixels[y * down : (y + most_rows) * down, x * across : (x + most_columns) * across]
            tiles.append(Tile(column + x, row + y, part.shape[1] // across, len(part) // down, sixel(part, palette)))
    return tiles


def _indexed(picture: Image.Image, colours: int) -> Image.Image:
    """An octree keeps rare colours, such as a thin error's, but only 16 greys. A median cut does the reverse."""
    sample = picture.resize((_SAMPLE_SIDE, _SAMPLE_SIDE), Image.Resampling.NEAREST)
    halves = picture.quantize(colours // 2, Image.Quantize.FASTOCTREE), sample.quantize(colours // 2)
    both = Image.new("P", (1, 1))
    both.putpalette([part for half in halves for part in half.getpalette() or []])
    return picture.quantize(palette=both, dither=Image.Dither.NONE)


def sixel(pixels: np.ndarray, palette: np.ndarray) -> str:
    """From [H, W] indices into an [n, 3] palette. What lies below the last row is left as it is."""
    percent = np.rint(palette / 2.55).astype(int)
    colours = "".join("#{};2;{};{};{}".format(index, *percent[index]) for index in np.unique(pixels))
    bands = b"-".join(_band(pixels[top : top + 6]) for top in range(0, len(pixels), 6))
    return f'\x1bP0;1;0q"1;1;{pixels.shape[1]};{len(pixels)}{colours}{bands.decode()}\x1b\\'


def _band(rows: np.ndarray) -> bytes:
    """Six rows are drawn once for each colour in them: a character for each column, whose bits are the rows."""
    used, lines = np.unique(rows, return_inverse=True)
    width = rows.shape[1]
    bits = np.zeros((len(used), width), np.uint8)
    for bit, line in enumerate(lines.reshape(rows.shape)):
        bits[line, np.arange(width)] |= 1 << bit
    changes = np.ones(bits.shape, bool)
    changes[:, 1:] = bits[:, 1:] != bits[:, :-1]
    starts = np.flatnonzero(changes)
    lengths, values = np.diff(starts, append=bits.size), bits.ravel()[starts]
    # Each run is a record of three texts padded with zero bytes, so that numpy joins them and not a loop.
    runs = np.zeros(len(starts), [("colour", "S5"), ("repeat", "S5"), ("bits", "u1")])
    runs["colour"][starts % width == 0] = _numbered(b"$#", 256)[used]
    runs["repeat"], runs["bits"] = np.where(lengths > 1, _numbered(b"!", width + 1)[lengths], b""), values + ord("?")
    needed = (values > 0) | ((starts + lengths) % width > 0)
    return runs[needed].tobytes().replace(b"\0", b"")[1:]


@cache
def _numbered(prefix: bytes, count: int) -> np.ndarray:
    return np.array([b"%s%d" % (prefix, number) for number in range(count)], "S5")
