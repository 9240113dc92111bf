"""Mask files of every common kind, as one map of object ids: 0 is background and VOID is unlabelled."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
from PIL import Image

from segtui.data.images import deep_colours, open_upright
from segtui.data.masks.blended_edges import has_blended_edges
from segtui.errors import InputError

VOID = -1

Background = Literal["auto", "black", "white"]

_NEARLY_WHITE = 240  # JPEG and scanners leave white a little grey
_MOST_OF_BORDER = 0.8


def _voc_palette() -> np.ndarray:
    """The colours of PASCAL VOC and DAVIS: an id's bits are dealt out to red, green and blue, from the top bit down."""
    ids = np.arange(256)
    palette = np.zeros((256, 3), np.uint8)
    for bit in range(8):
        palette[:, bit % 3] |= (((ids >> bit) & 1) << (7 - bit // 3)).astype(np.uint8)
    return palette


PALETTE = _voc_palette()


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
    picture = open_upright(path)
    white = background == "white"
    if picture.mode.startswith(("I", "F")):
        return _from_numbers(whole_numbers(np.asarray(picture), path), path, void, white)
    if (deep := deep_colours(picture, path)) is not None:
        if (deep[..., 1:3] == deep[..., :1]).all() and deep[..., 3].min() == 65535:
            return _from_numbers(deep[..., 0].astype(np.int32), path, void, white)
        if (shallow := _in_8_bits(deep)) is None:
            return _from_deep_colours(deep, path, white)
        picture = Image.fromarray(shallow)
    if picture.mode == "P" and not white and _indices_are_ids(picture) and not is_blurred_palette(picture):
        ids = np.asarray(picture).astype(np.int32)
        cream = (picture.getpalette() or [])[765:] == PALETTE[255].tolist()
        return DecodedMask(np.where(ids == 255, VOID, ids) if cream and void else _settle_top(ids, 255, void))

    pixels = _visible_pixels(picture, 255 if white else 0)
    if white or (background == "auto" and _is_coloured_on_white(pixels)):
        pixels, void = _inverted(pixels, 255, path), False
    if picture.format not in ("JPEG", "MPO"):
        ids = pixels[..., 0].astype(np.int32) if pixels.shape[2] == 1 else colour_ids(pixels, void)
        if not (is_blurred(ids) or has_blended_edges(ids, pixels)):
            return DecodedMask(_settle_top(ids, 255, void) if pixels.shape[2] == 1 else ids)
    return recover(pixels, path, void)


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


def _is_coloured_on_white(pixels: np.ndarray) -> bool:
    framed = pixels.shape[2] == 3 and (_border(pixels).min(axis=1) >= _NEARLY_WHITE).mean() > _MOST_OF_BORDER
    return bool(framed and pixels.max(axis=2).min() > 255 - _NEARLY_WHITE)


def _inverted(pixels: np.ndarray, top: int, path: str | Path) -> np.ndarray:
    """[H, W, C] pixels with their white background made black."""
    white = pixels.min(axis=2, keepdims=True) >= top * _NEARLY_WHITE // 255
    if not white.any():
        raise InputError(f"{path} has no white, and background is set to white.", "Save all masks on one background.")
    return (top - pixels) * ~white


def _from_numbers(ids: np.ndarray, path: str | Path, void: bool, white: bool) -> DecodedMask:
    top = 65535 if ids.max() > 255 else 255
    if white:
        ids, void = _inverted(ids.clip(0, top)[..., None], top, path)[..., 0], False
    if ids.max() <= 65535 and is_blurred(ids):
        return recover(np.rint(ids.clip(0) / (top // 255)).astype(np.uint8)[..., None], path, void)
    return DecodedMask(_settle_top(ids, top if white else 65535, void))


def _in_8_bits(deep: np.ndarray) -> np.ndarray | None:
    """16-bit RGBA in 8 bits, if that keeps its colours apart."""
    shallow = (deep >> 8).astype(np.uint8)
    if deep[..., :3].max() <= 255:
        shallow[..., :3] = deep[..., :3]
    before, after = (np.union1d(pack(pixels), [0]).size for pixels in (deep, shallow))
    return shallow if after == before else None


def _from_deep_colours(deep: np.ndarray, path: str | Path, white: bool) -> DecodedMask:
    pixels = _inverted(deep[..., :3], 65535, path) if white else deep[..., :3]
    packed = pack(pixels * (deep[..., 3:] > 0))
    ids = np.searchsorted(np.union1d(packed, [0]), packed).astype(np.int32)
    return recover((pixels >> 8).astype(np.uint8), path, void=False) if is_blurred(ids) else DecodedMask(ids)


def _settle_top(ids: np.ndarray, top: int, void: bool) -> np.ndarray:
    at_top = ids == top
    if np.count_nonzero(at_top) == np.count_nonzero(ids):
        return at_top.astype(np.int32)
    return np.where(at_top, VOID, ids) if void else ids


def whole_numbers(values: np.ndarray, path: str | Path) -> np.ndarray:
    if values.dtype.kind == "f" and not (np.isfinite(values).all() and np.array_equal(values, np.rint(values))):
        if not 0 <= values.min() <= values.max() <= 1:
            raise InputError(f"{path} holds fractions, not object ids.", "Save the mask with whole numbers.")
        values = values >= 0.5
    return np.maximum(values.astype(np.int32), VOID)


def _indices_are_ids(picture: Image.Image) -> bool:
    """PNG optimisers and GIF writers reorder palettes: then black has another index than 0, and colours decide."""
    colours = np.array(picture.getpalette() or [0, 0, 0]).reshape(-1, 3)
    used = np.flatnonzero(picture.histogram()[: len(colours)])
    return not colours[0].any() or bool(colours[used].any(axis=1).all())


def _visible_pixels(picture: Image.Image, clear: int) -> np.ndarray:
    """uint8 [H, W, 1] for a grey picture, else [H, W, 3]. What is transparent gets the shade `clear`."""
    if picture.mode in ("1", "L"):
        return np.asarray(picture.convert("L"))[..., None]
    rgba = np.asarray(picture.convert("RGBA"))
    pixels, alpha = rgba[..., :3], rgba[..., 3:]
    if not alpha.all():
        painted = pixels[alpha[..., 0] > 0]
        if (painted == painted[:1]).all():  # one colour on a clear layer, and it may be black
            return np.where(alpha > alpha.max() // 2, 255 - clear, clear).astype(np.uint8)
        pixels = np.where(alpha > 0, pixels, np.uint8(clear))
    return pixels[..., :1] if (pixels[..., 1:] == pixels[..., :1]).all() else pixels


def pack(rgb: np.ndarray) -> np.ndarray:
    bits = 16 if rgb.dtype == np.uint16 else 8
    wide: np.ndarray = rgb.astype(np.int64 if bits == 16 else np.int32)
    return (wide[..., 0] << 2 * bits) | (wide[..., 1] << bits) | wide[..., 2]


def colour_ids(pixels: np.ndarray, void: bool) -> np.ndarray:
    """VOC colours get their VOC ids, so that they agree from file to file. Other colours are counted from 1."""
    packed = pack(pixels)
    colours = np.union1d(packed, [0])
    voc = {colour: number for number, colour in enumerate(pack(PALETTE).tolist())}
    known = all(colour in voc for colour in colours.tolist())
    ids = np.array([voc[colour] for colour in colours.tolist()] if known else range(len(colours)), np.int32)
    if void:
        ids[colours == pack(PALETTE[255])] = VOID
    return ids[np.searchsorted(colours, packed)]


def is_blurred(ids: np.ndarray) -> bool:
    labels = np.maximum(ids, 0)
    used = np.bincount(labels.ravel()) > 0
    # Halving a 0/255 mask leaves only three greys, and its object would pass for void around them.
    soft_binary = len(used) == 256 and bool(used[64:255].any())
    if soft_binary and not used[9:247].any():  # black and white with a little noise, as the finest JPEG leaves
        return True
    if np.count_nonzero(used) <= 8 and not soft_binary:
        return False
    from segtui.data.masks.blurred import is_mostly_shades  # SciPy takes a while to import, and few masks need it

    used[0] = True
    return is_mostly_shades((np.cumsum(used) - 1)[labels], soft_binary)


def is_blurred_palette(picture: Image.Image) -> bool:
    """GIF writers and PNG optimisers give each shade of a blurred mask an index of its own."""
    colours = np.array(picture.getpalette() or [0, 0, 0]).reshape(-1, 3)
    if np.array_equal(colours[:3], PALETTE[:3]):
        return False
    grey = (colours == colours[:, :1]).all()
    shades = colours[:, 0] if grey else np.unique(pack(colours), return_inverse=True)[1]
    indices = np.asarray(picture)
    ids = shades.take(indices, mode="clip")
    return is_blurred(ids) or has_blended_edges(ids, colours.astype(np.uint8).take(indices, axis=0, mode="clip"))


def recover(pixels: np.ndarray, path: str | Path, void: bool) -> DecodedMask:
    from segtui.data.masks.blurred import recover_ids

    ids = recover_ids(pixels, PALETTE[255] if void and pixels.shape[2] == 3 else None)
    if ids is None:
        raise InputError(
            f"{path} has no distinct flat colours: it is a photograph, or a mask whose ids were blurred by JPEG "
            "or by smooth resizing.",
            "Export masks as PNG, and resize them with nearest-neighbour.",
        )
    return DecodedMask(ids, recovered=True)
