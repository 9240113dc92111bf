"""Reads a mask file of any kind into codes, without ever holding several copies of a large one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageChops

from segtui.data.images import deep_colours, open_upright
from segtui.data.masks.blur import looks_blurred, sharpened
from segtui.data.masks.coded import UNCOVERED, CodedMask, Marking, coloured, count_codes, grey
from segtui.data.masks.palette import PALETTE, pack
from segtui.data.names import tidy_name
from segtui.data.rasters import Raster
from segtui.data.rasters.header import strips
from segtui.data.rasters.pictures import to_array
from segtui.errors import InputError

_MOST_CODES = 65535
_LEAST_OBJECT_PIXELS = 32  # of the image for each value, in a mask that numbers more objects than that
_LOSSY = ("JPEG", "MPO")


def read_coded(raster: Raster, index: int | None = None, *, exact: bool = False) -> CodedMask:
    """A mask, or one slice of a stack of them. Unless it is known to be `exact`, blurred edges are sharpened."""
    if is_picture(raster):
        return from_picture(open_upright(raster.path), raster.path, exact=exact)
    pixels = raster.read(index)
    if segments := raster.header.segments:  # by name, as their values only tell in which order they were drawn
        named = [UNCOVERED, *(Marking(one.value, name=tidy_name(one.name) or f"class {one.value}") for one in segments)]
        return CodedMask.counted(pixels[..., 0], dict(enumerate(named)))
    is_rgb = raster.bands == 3 or (raster.bands == 4 and raster.header.is_colour)
    if raster.bands != 1 and not (is_rgb and raster.header.kind == "tiff" and pixels.dtype.kind == "u"):
        message = f"{raster.path} has {raster.bands} bands, but a mask has one."
        raise InputError(message, "Save one class id for each pixel.")
    if (step := raster.header.value_step) and np.allclose(pixels, np.rint(pixels), rtol=0, atol=0.51 * step):
        pixels = np.rint(pixels)  # nibabel spreads class ids over all values of the type that it stores them in
    if (nodata := raster.geometry.nodata) and pixels.dtype.kind == "f" and not nodata.is_integer():
        pixels = np.where(pixels == nodata, np.nan, pixels)
    return from_pixels(pixels, raster.path, exact=exact or raster.is_stack)


def is_picture(raster: Raster) -> bool:
    """Whether Pillow is to decode it, which knows that the last band of such a TIFF is transparency."""
    has_alpha = raster.header.is_colour and raster.bands in (2, 4) and raster.dtype.kind == "u"
    return raster.header.kind == "picture" or (has_alpha and not raster.is_stack and raster.series is None)


def from_picture(picture: Image.Image, path: Path, *, exact: bool = False) -> CodedMask:
    if picture.mode.startswith(("I", "F")) or is_lossy(picture) or deep_colours(picture, path) is not None:
        return from_pixels(visible_pixels(picture, path), path, exact=exact, lossy=is_lossy(picture))
    mask: CodedMask | None
    if picture.mode == "P":
        mask = _from_palette(picture)
        exact = exact or (picture.getpalette() or [])[:9] == PALETTE[:3].ravel().tolist()
    elif picture.mode in ("1", "L"):
        picture = ImageChops.invert(picture) if _is_shown_inverted(picture) else picture
        mask = _from_numbers(to_array(picture, "L"), path)
    else:
        mask = _from_colours(picture if picture.mode in ("RGB", "RGBA") else picture.convert("RGBA"))
    if mask and (exact or not looks_blurred(mask)):
        return mask
    return sharpened(visible_pixels(picture, path), path, len(mask.markings) if mask else None)


def from_pixels(pixels: np.ndarray, path: Path, *, exact: bool = False, lossy: bool = False) -> CodedMask:
    """For [H, W, 1] numbers, or RGB or RGBA of 8 or 16 bits."""
    if lossy:
        return sharpened(pixels, path)
    if pixels.shape[2] > 1 and pixels.dtype == np.uint8:
        return from_picture(Image.fromarray(pixels), path, exact=exact)
    if pixels.shape[2] > 1:
        pixels = _without_alpha(pixels, 0)
    if pixels.shape[2] == 1:
        mask = _from_numbers(pixels[..., 0], path)
    else:
        shallow = (pixels if pixels.max() <= 255 else pixels >> 8).astype(np.uint8)
        colours = np.union1d(pack(pixels), [0])
        if np.union1d(pack(shallow), [0]).size == colours.size:
            return from_picture(Image.fromarray(shallow), path, exact=exact)
        if colours.size > _MOST_CODES:
            return sharpened(pixels, path, colours.size)
        mask = _from_numbers(np.searchsorted(colours, pack(pixels)), path)  # too close for 8 bits to keep apart
    return mask if exact or not looks_blurred(mask) else sharpened(pixels, path, len(mask.markings))


def _is_shown_inverted(picture: Image.Image) -> bool:
    """Whether Pillow has inverted a TIFF that shows 0 as white, as Fiji's masks and tifffile's booleans do.

    Other programs choose that for one bit a pixel only to compress it, and there the look is what was meant.
    """
    tags = getattr(picture, "tag_v2", {})
    holds_values = picture.mode == "L" or tags.get(ExifTags.Base.Software) == "tifffile.py"
    return tags.get(ExifTags.Base.PhotometricInterpretation) == 0 and holds_values


def is_lossy(picture: Image.Image) -> bool:
    return picture.format in _LOSSY


def visible_pixels(picture: Image.Image, path: Path, *, on_white: bool = False) -> np.ndarray:
    """[H, W, 1] for a grey picture, else [H, W, 3], in its own depth. What is transparent is black, or white."""
    if picture.mode.startswith(("I", "F")):
        return to_array(picture)[..., None]
    if picture.mode in ("1", "L"):
        return to_array(picture, "L")[..., None]
    if (deep := deep_colours(picture, path)) is not None:
        return _without_alpha(deep, 65535 * on_white)
    return _without_alpha(to_array(picture, "RGBA"), 255 * on_white)


def _without_alpha(rgba: np.ndarray, clear: int) -> np.ndarray:
    pixels, alpha = rgba[..., :3], rgba[..., 3:]
    if not alpha.all():
        if _is_one_paint(rgba):  # and it may be black
            return np.where(alpha > alpha.max() // 2, np.iinfo(rgba.dtype).max - clear, clear).astype(rgba.dtype)
        pixels = np.where(alpha > 0, pixels, rgba.dtype.type(clear))
    return pixels[..., :1] if (pixels[..., 1:] == pixels[..., :1]).all() else pixels


def _is_one_paint(rgba: np.ndarray) -> bool:
    """Whether it is one colour on a clear layer."""
    painted = rgba[rgba[..., 3] > 0][:, :3]
    return bool(not rgba[..., 3].all() and (painted == painted[:1]).all())


def _seen(rgba: np.ndarray) -> np.ndarray:
    """[n, 3] for these [n, 3 or 4] colours, which are all of one picture's."""
    return np.broadcast_to(_without_alpha(rgba, 0), (len(rgba), 3))


def _from_palette(picture: Image.Image) -> CodedMask:
    swatch = picture.resize((256, 1))
    swatch.putdata(range(256))
    rgba = np.asarray(swatch.convert("RGBA"))[0]
    markings = {code: Marking(code, tuple(colour), indexed=True) for code, colour in enumerate(rgba[:, :3].tolist())}
    mask = CodedMask.counted(to_array(picture), markings)
    used = rgba[list(mask.markings)]
    if not rgba[0, :3].any() or used[:, :3].any(axis=1).all():
        return mask
    # PNG optimisers and GIF writers reorder palettes: then black has another index than 0, and colours decide.
    return replace(mask, by_look=dict(zip(mask.markings, map(coloured, _seen(used).tolist()), strict=True)))


def _from_numbers(values: np.ndarray, path: Path) -> CodedMask:
    deep = values.dtype != np.uint8
    if values.dtype in (np.uint8, np.uint16):
        counts = count_codes(values)
        return CodedMask(values, {code: grey(code) for code in counts}, counts, deep)
    distinct = np.unique(np.concatenate([np.unique(values[rows]) for rows in strips(values.shape)]))
    if not (np.isfinite(distinct).all() and np.array_equal(distinct, np.rint(distinct))):
        known = distinct[~np.isnan(distinct)]  # NaN is a map's "no data", and resampling leaves 0.99999
        if np.isfinite(known).all() and np.allclose(known, np.rint(known), rtol=0, atol=0.01):
            return _from_numbers(np.nan_to_num(np.rint(values), copy=False, nan=-1), path)
        if not 0 <= distinct[0] <= distinct[-1] <= 1:
            raise InputError(f"{path} holds fractions, not object ids.", "Save the mask with whole numbers.")
        return _from_numbers((values >= 0.5).view(np.uint8), path)
    if len(distinct) > max(_MOST_CODES, values.size // _LEAST_OBJECT_PIXELS):
        raise InputError(f"{path} has {len(distinct):,} different values.", "A mask has one value for each class.")
    codes = np.empty(values.shape, np.min_scalar_type(len(distinct) - 1))
    for rows in strips(values.shape):
        codes[rows] = np.searchsorted(distinct, values[rows])
    return replace(CodedMask.counted(codes, {code: grey(int(one)) for code, one in enumerate(distinct)}), deep=deep)


def _from_colours(picture: Image.Image) -> CodedMask | None:
    """None if it has too many colours to code. One paint on a clear layer keeps its colour, unless it is black."""
    if (found := picture.getcolors(_MOST_CODES)) is None:
        return None
    stored = np.array([colour for _, colour in found], np.uint8)
    visible, one_paint = _seen(stored), picture.mode == "RGBA" and _is_one_paint(stored)
    if one_paint and stored[visible.any(axis=1), :3].any():
        visible = visible & stored[:, :3]
    colours, code_of = np.unique(visible, axis=0, return_inverse=True)
    order = np.argsort(keys := _keys(stored))
    keys, code_of = keys[order], code_of.ravel()[order]
    codes = np.empty((picture.height, picture.width), np.uint8 if len(colours) <= 256 else np.uint16)
    for rows in strips(codes.shape):
        strip = np.asarray(picture.crop((0, rows.start, picture.width, rows.stop)))
        codes[rows] = code_of[np.searchsorted(keys, _keys(strip))]
    mask = CodedMask.counted(codes, {code: coloured(colour) for code, colour in enumerate(colours.tolist())})
    by_look = {code: grey(0 if marking == grey(0) else 255) for code, marking in mask.markings.items()}
    return replace(mask, by_look=by_look) if one_paint else mask


def _keys(pixels: np.ndarray) -> np.ndarray:
    return pack(pixels) if pixels.shape[-1] == 3 else np.ascontiguousarray(pixels).view(np.uint32)[..., 0]
