"""Mask files of every common kind, as one map of object ids: 0 is background and VOID is unlabelled."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
from PIL import Image

from segtui.data.images import open_upright
from segtui.data.masks.blur import looks_blurred
from segtui.data.masks.coded import CodedMask, Shade
from segtui.data.masks.palette import CREAM, PALETTE, VOC_IDS
from segtui.data.masks.reading import from_picture, from_pixels, is_lossy, is_picture, read_coded, visible_pixels
from segtui.data.rasters import Raster
from segtui.errors import InputError

VOID = -1

Background = Literal["auto", "black", "white"]

_NEARLY_WHITE = 240  # JPEG and scanners leave white a little grey
_MOST_OF_BORDER = 0.8


class DecodedMask(NamedTuple):
    ids: np.ndarray
    recovered: bool = False  # from blurred shades, so its outlines are estimates and its smallest objects may be lost


def read_mask(path: str | Path, *, void: bool = True) -> np.ndarray:
    """The upright mask as int32 [H, W] ids.

    255 (65535 in a 16-bit file) is VOID beside other ids or in VOC's cream colour, unless `void` is off.
    Alone in any other colour it is the object of a binary mask, and becomes id 1.
    White is the background of a mask that has colours, no black, and white along most of its border.
    """
    return decode_mask(path, void=void).ids


def decode_mask(path: str | Path, *, void: bool = True, background: Background = "auto") -> DecodedMask:
    """On a white background every other shade is an object, black too, and none is void."""
    coded, ids = _objects_in_picture(Path(path), void, background)
    return DecodedMask(coded.translated(ids, np.int32), coded.recovered)


def read_objects(
    raster: Raster, index: int | None, *, void: bool, white: bool, exact: bool = False
) -> tuple[CodedMask, dict[int, int]]:
    """A dataset's mask, and the id of each of its codes. Its background is given, and not guessed file by file."""
    if not white:
        coded = read_coded(raster, index, exact=exact)
    elif is_picture(raster):
        return _objects_in_picture(raster.path, void, "white")
    else:
        coded = from_pixels(_inverted(raster.read(index)[..., :3], raster.path), raster.path, exact=exact)
    return coded, object_ids(coded, void, white)


def _objects_in_picture(path: Path, void: bool, background: Background) -> tuple[CodedMask, dict[int, int]]:
    picture, white = open_upright(path), background == "white"
    if background == "auto" and picture.mode not in ("1", "L") and _is_coloured_on_white(picture, path):
        white = True
    if white:
        pixels = _inverted(visible_pixels(picture, path, on_white=background == "white"), path)
        coded = from_pixels(pixels, path, lossy=is_lossy(picture))
    else:
        coded = from_picture(picture, path)
    return coded, object_ids(coded, void, white)


def object_ids(coded: CodedMask, void: bool = True, inverted: bool = False) -> dict[int, int]:
    """An object id, 0 or VOID for each code, going by this one mask. None is void in an `inverted` one."""
    void, shades = void and not inverted, coded.alone or coded.shades
    if coded.recovered:
        last = max(code for code in (0, *shades) if code != 255)
        return {code: code if code != 255 else VOID if void else last + 1 for code in shades}
    if any(shade.value is None for shade in shades.values()):
        return _colour_ids(shades, void)
    ids = {code: max(shade.value or 0, VOID) for code, shade in shades.items()}
    top = 65535 if coded.deep and not (inverted and max(ids.values()) <= 255) else 255
    if set(ids.values()) <= {0, top} and not (void and any(shade.colour == CREAM for shade in shades.values())):
        return {code: int(number == top) for code, number in ids.items()}
    return {code: VOID if void and number == top else number for code, number in ids.items()}


def _colour_ids(shades: Mapping[int, Shade], void: bool) -> dict[int, int]:
    """VOC colours get their VOC ids, so that they agree from file to file. Other colours are counted from 1."""
    colours = {code: shade.colour or (0, 0, 0) for code, shade in shades.items()}
    distinct = sorted({(0, 0, 0), *colours.values()})
    ids = VOC_IDS if VOC_IDS.keys() >= set(distinct) else {colour: rank for rank, colour in enumerate(distinct)}
    return {code: VOID if void and colour == CREAM else ids[colour] for code, colour in colours.items()}


def is_framed(ids: np.ndarray) -> bool:
    """Whether one object, or void, holds most of the border, as a background that is not 0 would."""
    border = _border(ids)
    counts = np.unique(border[border != 0], return_counts=True)[1]
    return bool(counts.max(initial=0) > _MOST_OF_BORDER * len(border))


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
    framed = (_border(pixels).min(axis=1) >= _NEARLY_WHITE * scale).mean() > _MOST_OF_BORDER
    return bool(framed and pixels.max(axis=2).min() > (255 - _NEARLY_WHITE) * scale)


def _inverted(pixels: np.ndarray, path: Path) -> np.ndarray:
    """[H, W, C] pixels with their white background made black."""
    top = 65535 if pixels.max() > 255 else 255
    pixels = pixels if pixels.dtype.kind == "u" else pixels.clip(0, top)
    white = pixels.min(axis=2, keepdims=True) >= top * _NEARLY_WHITE // 255
    if not white.any():
        raise InputError(f"{path} has no white, and background is set to white.", "Save all masks on one background.")
    return (top - pixels) * ~white
