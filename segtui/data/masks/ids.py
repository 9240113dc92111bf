"""Mask files of every common kind, as one map of object ids: 0 is background and VOID is unlabelled."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from segtui.data.images import open_upright
from segtui.data.masks.blur import looks_blurred
from segtui.data.masks.coded import CodedMask, Marking
from segtui.data.masks.palette import CREAM, PALETTE, VOC_IDS
from segtui.data.masks.reading import from_picture, from_pixels, is_lossy, is_picture, visible_pixels
from segtui.data.rasters import Raster
from segtui.errors import InputError

VOID = -1

_NEARLY_WHITE = 240  # JPEG and scanners leave white a little grey
_MOST_OF_BORDER = 0.8


def read_mask(path: str | Path, *, void: bool = True) -> np.ndarray:
    """The upright mask as int32 [H, W] ids.

    255 (65535 in a 16-bit file) is VOID beside other ids or in VOC's cream colour, unless `void` is off.
    Alone in any other colour it is the object of a binary mask, and becomes id 1.
    White is the background of a mask that has colours, no black, and white along most of its border.
    """
    path = Path(path)
    picture = open_upright(path)
    white = picture.mode not in ("1", "L") and _is_coloured_on_white(picture, path)
    coded = _inverted_picture(picture, path, clear_is_white=False) if white else from_picture(picture, path)
    return coded.translated(object_ids(coded, void, white), np.int32)


def read_inverted(raster: Raster, index: int | None = None, *, exact: bool = False) -> CodedMask:
    """A mask whose background is white, as if that were black. Every other shade is then an object, black too."""
    if is_picture(raster):
        return _inverted_picture(open_upright(raster.path), raster.path, clear_is_white=True)
    return from_pixels(_inverted(raster.read(index)[..., :3], raster.path), raster.path, exact=exact)


def _inverted_picture(picture: Image.Image, path: Path, *, clear_is_white: bool) -> CodedMask:
    pixels = _inverted(visible_pixels(picture, path, on_white=clear_is_white), path)
    return from_pixels(pixels, path, lossy=is_lossy(picture))


def object_ids(coded: CodedMask, void: bool = True, inverted: bool = False) -> dict[int, int]:
    """An object id, 0 or VOID for each code, going by this one mask. None is void in an `inverted` one."""
    void, markings = void and not inverted, coded.by_look or coded.markings
    if coded.recovered:
        last = max(code for code in (0, *markings) if code != 255)
        return {code: code if code != 255 else VOID if void else last + 1 for code in markings}
    if any(marking.value is None and marking.name is None for marking in markings.values()):
        return _colour_ids(markings, void)
    ids = {code: max(marking.value or 0, VOID) for code, marking in markings.items()}
    top = 65535 if coded.deep and not (inverted and max(ids.values()) <= 255) else 255
    if set(ids.values()) <= {0, top} and not (void and any(marking.colour == CREAM for marking in markings.values())):
        return {code: int(number == top) for code, number in ids.items()}
    return {code: VOID if void and number == top else number for code, number in ids.items()}


def _colour_ids(markings: Mapping[int, Marking], void: bool) -> dict[int, int]:
    """VOC colours get their VOC ids, so that they agree from file to file. Other colours are counted from 1."""
    colours = {code: marking.colour or (0, 0, 0) for code, marking in markings.items()}
    distinct = sorted({(0, 0, 0), *colours.values()})
    ids = VOC_IDS if VOC_IDS.keys() >= set(distinct) else {colour: rank for rank, colour in enumerate(distinct)}
    return {code: VOID if void and colour == CREAM else ids[colour] for code, colour in colours.items()}


def border_value(ids: np.ndarray) -> int | None:
    """The value that holds most of the border, as a background does, if there is one."""
    values, counts = np.unique(_border(ids), return_counts=True)
    return int(values[counts.argmax()]) if counts.max() > _MOST_OF_BORDER * counts.sum() else None


def write_id_png(path: str | Path | BinaryIO, ids: np.ndarray) -> None:
    """Saves ids as a palette PNG like those of DAVIS, or as a 16-bit PNG when they go beyond 254."""
    highest = int(ids.max(initial=0))
    if highest >= 65535:
        raise ValueError(f"A PNG holds ids up to 65534, not {highest}.")
    # Casting wraps VOID round to the highest value, which is where both kinds of file keep it.
    picture = Image.fromarray(ids.astype(np.uint8 if highest < 255 else np.uint16))
    if highest < 255:
        picture.putpalette(PALETTE.tobytes())
    picture.save(path, format="PNG")


def _border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _is_coloured_on_white(picture: Image.Image, path: Path) -> bool:
    if picture.mode == "P" and not looks_blurred(from_picture(picture, path, exact=True)):  # its indices are the ids
        return False
    pixels = visible_pixels(picture, path)
    if pixels.shape[2] != 3:
        return False
    scale = 257 if pixels.max() > 255 else 1
    white_border = (_border(pixels).min(axis=1) >= _NEARLY_WHITE * scale).mean() > _MOST_OF_BORDER
    return bool(white_border and pixels.max(axis=2).min() > (255 - _NEARLY_WHITE) * scale)


def _inverted(pixels: np.ndarray, path: Path) -> np.ndarray:
    """[H, W, C] pixels with their white background made black."""
    top = 65535 if pixels.max() > 255 else 255
    pixels = pixels if pixels.dtype.kind == "u" else pixels.clip(0, top)
    white = pixels.min(axis=2, keepdims=True) >= top * _NEARLY_WHITE // 255
    if not white.any():
        raise InputError(f"{path} has no white, and background is set to white.", "Save all masks on one background.")
    return (top - pixels) * ~white
