"""Ordinary pictures in their own number type, without the whole-image temporaries that Pillow would make."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from segtui.data.images import deep_colours, is_deep_colour, open_upright, opened, upright_size
from segtui.data.rasters.header import Header, strips

_GREY = ("1", "L", "LA", "La")


def read_header(path: Path) -> Header:
    with opened(path) as picture:
        deep = is_deep_colour(picture)
        mode, (width, height) = picture.mode, upright_size(picture)
    dtype = "uint16" if deep or mode.startswith("I;16") else {"I": "int32", "F": "float32"}.get(mode, "uint8")
    return Header("picture", (height, width), 1 if mode in _GREY or mode.startswith(("I", "F")) else 3, dtype)


def read_pixels(path: Path) -> np.ndarray:
    """The upright [H, W, 1 or 3]. Transparency is dropped."""
    picture = open_upright(path)
    if (deep := deep_colours(picture, path)) is not None:
        return np.ascontiguousarray(deep[..., : 1 if picture.mode in _GREY else 3])
    return to_array(picture, _plain_mode(picture)).reshape(picture.height, picture.width, -1)


def read_reduced(path: Path, size: tuple[int, int]) -> np.ndarray:
    """An 8-bit picture averaged to this width and height. A JPEG is never held at its full size."""
    picture = open_upright(path, at_least=max(size))
    mode = _plain_mode(picture)
    narrowed = [
        np.asarray(strip.resize((size[0], strip.height), Image.Resampling.BOX)) for _, strip in _strips(picture, mode)
    ]
    return np.atleast_3d(np.asarray(Image.fromarray(np.concatenate(narrowed)).resize(size, Image.Resampling.BOX)))


def to_array(picture: Image.Image, mode: str | None = None) -> np.ndarray:
    """The pixels, converted to `mode` if one is given. `np.asarray` would hold three copies of them at once."""
    pixels = None
    for rows, strip in _strips(picture, mode):
        part = np.asarray(strip)
        if pixels is None:
            pixels = np.empty((picture.height, *part.shape[1:]), part.dtype.newbyteorder("="))
        pixels[rows] = part
    assert pixels is not None
    return pixels


def _strips(picture: Image.Image, mode: str | None) -> Iterator[tuple[slice, Image.Image]]:
    for rows in strips((picture.height, picture.width)):
        strip = picture.crop((0, rows.start, picture.width, rows.stop))
        if mode and strip.mode != mode:
            # Pillow warns when a transparent palette goes straight to RGB.
            strip = (strip.convert("RGBA") if strip.mode == "P" else strip).convert(mode)
        yield rows, strip


def _plain_mode(picture: Image.Image) -> str | None:
    return None if picture.mode.startswith(("I", "F")) else "L" if picture.mode in _GREY else "RGB"
