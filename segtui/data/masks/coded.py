"""A mask file as it is stored: a code for each pixel, and the value or colour that each code stands for.

Nothing is decided here about classes, background or void. That takes the whole dataset, in `class_mapping`.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from segtui.data.classes import Colour, format_colour
from segtui.data.images import deep_colours, open_upright
from segtui.data.masks.blended_edges import has_blended_edges
from segtui.data.masks.ids import PALETTE, is_blurred, is_blurred_palette, pack, recover, whole_numbers
from segtui.data.rasters import Raster
from segtui.data.rasters.header import Window, strips, within
from segtui.data.rasters.pictures import to_array
from segtui.errors import InputError

_MOST_CODES = 65535
_JUDGED_PIXELS = 1 << 22  # blur is judged on this much of a larger mask
_TILE = 256


class Shade(NamedTuple):
    """What some pixels are marked with. A grey has a value and a colour, and a drawn shape has a name."""

    value: int | None = None
    colour: Colour | None = None
    name: str | None = None
    indexed: bool = False  # the value is a place in a palette
    approximate: bool = False  # recovered from a blurred mask

    def __str__(self) -> str:
        if self.name is not None:
            return f'"{self.name}"'
        return format_colour(self.colour) if self.value is None and self.colour else str(self.value)


UNCOVERED = Shade(name="")  # where no shape was drawn


@dataclass(frozen=True)
class CodedMask:
    codes: np.ndarray  # uint8 or uint16 [H, W]
    shades: Mapping[int, Shade]  # of each code that occurs
    counts: Mapping[int, int]

    @classmethod
    def counted(cls, codes: np.ndarray, shades: Mapping[int, Shade]) -> CodedMask:
        counts = _count(codes)
        return cls(codes, {code: shades[code] for code in counts}, counts)

    def pixels(self) -> dict[Shade, int]:
        totals: dict[Shade, int] = {}
        for code, shade in self.shades.items():
            totals[shade] = totals.get(shade, 0) + self.counts[code]
        return totals

    def checksum(self) -> int:
        total = zlib.crc32(repr(sorted(self.shades.items())).encode())
        for rows in strips(self.codes.shape):
            total = zlib.crc32(np.ascontiguousarray(self.codes[rows]), total)
        return total

    def translated(self, numbers: Mapping[int, int], dtype: type, window: Window | None = None) -> np.ndarray:
        """The window, with each code replaced by its number."""
        table: np.ndarray = np.zeros(max(numbers, default=0) + 1, dtype)
        table[list(numbers)] = list(numbers.values())
        codes = self.codes[within(window, self.codes.shape)]
        out: np.ndarray = np.empty(codes.shape, dtype)
        for rows in strips(codes.shape):
            out[rows] = table[codes[rows]]
        return out


def grey(value: int) -> Shade:
    return Shade(value, (value, value, value) if 0 <= value <= 255 else None)


def read_coded(raster: Raster, index: int | None = None, *, exact: bool = False) -> CodedMask:
    """A mask, or one slice of a stack of them. Unless it is known to be `exact`, blurred edges are sharpened."""
    path = raster.path
    if raster.header.kind == "picture":
        picture = open_upright(path)
        lossy = picture.format in ("JPEG", "MPO")
        mask = _from_picture(picture, path)
        if mask is not None and picture.mode == "P":
            sample = Image.fromarray(_busiest(mask.codes))
            sample.putpalette(picture.getpalette() or [])
            if exact or not is_blurred_palette(sample):
                return mask
        elif mask is not None and not lossy and (exact or not _looks_blurred(mask)):
            return mask
        if picture.mode.startswith(("I", "F")):
            return _sharpened_numbers(to_array(picture), path)
        return _sharpened(to_array(picture, "RGB"), path, mask)

    pixels = raster.read(index)
    if raster.bands == 1:
        mask = _from_numbers(pixels[..., 0], path)
    elif raster.bands in (3, 4) and raster.header.kind == "tiff" and pixels.dtype.kind == "u":
        mask = _from_picture(Image.fromarray(_shallow(pixels)), path)
    else:
        raise InputError(f"{path} has {raster.bands} bands, but a mask has one.", "Save one class id for each pixel.")
    if mask is not None and (exact or raster.is_stack or not _looks_blurred(mask)):
        return mask
    if raster.bands == 1:
        return _sharpened_numbers(pixels[..., 0], path)
    return _sharpened(_shallow(pixels)[..., :3], path, mask)


def _count(codes: np.ndarray) -> dict[int, int]:
    totals = np.zeros(256 if codes.dtype == np.uint8 else _MOST_CODES + 1, np.int64)
    for rows in strips(codes.shape):
        totals += np.bincount(codes[rows].ravel(), minlength=len(totals))
    return {int(code): int(totals[code]) for code in np.flatnonzero(totals)}


def _from_picture(picture: Image.Image, path: Path) -> CodedMask | None:
    """None if it has more colours than can be coded."""
    if picture.mode.startswith(("I", "F")):
        return _from_numbers(to_array(picture), path)
    if picture.mode in ("1", "L"):
        return _from_numbers(to_array(picture, "L"), path)
    if picture.mode == "P":
        palette = np.pad(picture.getpalette() or [], (0, 768))[:768].astype(int).reshape(-1, 3).tolist()
        shades = {code: Shade(code, tuple(colour), indexed=True) for code, colour in enumerate(palette)}
        return CodedMask.counted(to_array(picture), shades)
    if (deep := deep_colours(picture, path)) is not None:
        if (deep[..., 1:3] == deep[..., :1]).all():
            return _from_numbers(deep[..., 0], path)
        picture = Image.fromarray(_shallow(deep))
    return _from_colours(picture if picture.mode in ("RGB", "RGBA") else picture.convert("RGBA"))


def _shallow(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    return (pixels.clip(0, 255) if pixels[..., :3].max() <= 255 else pixels >> 8).astype(np.uint8)


def _from_numbers(values: np.ndarray, path: Path) -> CodedMask:
    if values.dtype in (np.uint8, np.uint16):
        counts = _count(values)
        return CodedMask(values, {code: grey(code) for code in counts}, counts)
    if values.dtype.kind == "f":
        values = whole_numbers(values, path)
    distinct = np.unique(np.concatenate([np.unique(values[rows]) for rows in strips(values.shape)]))
    if len(distinct) > _MOST_CODES:
        raise InputError(f"{path} has {len(distinct):,} different values.", "A mask has one value for each class.")
    codes = np.empty(values.shape, np.uint8 if len(distinct) <= 256 else np.uint16)
    for rows in strips(values.shape):
        codes[rows] = np.searchsorted(distinct, values[rows])
    return CodedMask.counted(codes, {code: grey(value) for code, value in enumerate(distinct.tolist())})


def _from_colours(picture: Image.Image) -> CodedMask | None:
    """What is transparent is black. Then black paint, if it is the only paint, is white."""
    found = picture.getcolors(_MOST_CODES)
    if found is None:
        return None
    stored = np.array([colour for _, colour in found], np.uint8)
    visible = stored[:, :3].copy()
    if picture.mode == "RGBA" and not stored[:, 3].all():
        painted = stored[:, 3] > stored[:, 3].max() // 2
        visible = np.where(painted[:, None], visible if visible[painted].any() else 255, 0).astype(np.uint8)
    colours, code_of = np.unique(visible, axis=0, return_inverse=True)
    order = np.argsort(keys := _keys(stored))
    keys, code_of = keys[order], code_of.ravel()[order]
    codes = np.empty((picture.height, picture.width), np.uint8 if len(colours) <= 256 else np.uint16)
    for rows in strips(codes.shape):
        strip = np.asarray(picture.crop((0, rows.start, picture.width, rows.stop)))
        codes[rows] = code_of[np.searchsorted(keys, _keys(strip))]
    return CodedMask.counted(codes, {code: _coloured(colour) for code, colour in enumerate(colours.tolist())})


def _keys(pixels: np.ndarray) -> np.ndarray:
    return pack(pixels) if pixels.shape[-1] == 3 else np.ascontiguousarray(pixels).view(np.uint32)[..., 0]


def _coloured(colour: list[int]) -> Shade:
    red, green, blue = colour
    return grey(red) if red == green == blue else Shade(colour=(red, green, blue))


def _busiest(codes: np.ndarray) -> np.ndarray:
    """The mask, or of a large one some tiles that hold edges, one below another."""
    if codes.size <= _JUDGED_PIXELS or min(codes.shape) < _TILE:
        return codes
    tops, lefts = (range(0, side - _TILE + 1, _TILE) for side in codes.shape)
    tiles = [codes[top : top + _TILE, left : left + _TILE] for top in tops for left in lefts]
    busy = [tile for tile in tiles if tile.min() != tile.max()] or tiles[:1]
    return np.concatenate(busy[:: len(busy) * _TILE**2 // _JUDGED_PIXELS + 1])


def _looks_blurred(mask: CodedMask) -> bool:
    if len(mask.shades) < 3:
        return False
    sample, shades = CodedMask(_busiest(mask.codes), mask.shades, mask.counts), mask.shades.items()
    values = {code: shade.value for code, shade in shades if shade.value is not None}
    if len(values) < len(shades):
        ids = sample.codes.astype(np.int32)
    elif max(values.values()) <= 65535:
        ids = sample.translated(values, np.int32)
    else:
        return False
    colours = {code: shade.colour for code, shade in shades if shade.colour}
    if is_blurred(ids):
        return True
    if len(colours) < len(shades):
        return False
    bands = range(1 if len(values) == len(shades) else 3)
    parts = [sample.translated({code: colour[band] for code, colour in colours.items()}, np.uint8) for band in bands]
    return has_blended_edges(ids, np.dstack(parts))


def _sharpened_numbers(values: np.ndarray, path: Path) -> CodedMask:
    top = 65535 if values.max() > 255 else 255
    return _sharpened(np.rint(values.clip(0, top) / (top // 255)).astype(np.uint8)[..., None], path, None)


def _sharpened(pixels: np.ndarray, path: Path, blurred: CodedMask | None) -> CodedMask:
    """Each recovered region takes the commonest colour among its pixels."""
    if (pixels[..., 1:] == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    try:
        ids = recover(pixels, path, void=True).ids
    except InputError as error:
        if blurred is None:
            raise
        many = error.message.replace(" has no distinct", f" has {len(blurred.shades):,} shades and no distinct", 1)
        raise InputError(many, error.advice) from None
    packed = pack(np.broadcast_to(pixels, (*ids.shape, 3)))
    shades = {0: grey(0), 255: _coloured(PALETTE[255].tolist())}
    for number in range(1, int(ids.max()) + 1):
        colours, counts = np.unique(packed[ids == number], return_counts=True)
        if len(colours):
            shades[number] = _coloured(list(int(colours[counts.argmax()]).to_bytes(3)))
    return CodedMask.counted(
        ids.astype(np.uint8), {code: one._replace(approximate=True) for code, one in shades.items()}
    )
