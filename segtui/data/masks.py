"""Mask files of every common kind, as one map of object ids: 0 is background and VOID is unlabelled."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from segtui.data.images import open_upright
from segtui.errors import InputError

VOID = -1


def _voc_palette() -> np.ndarray:
    """The colours of PASCAL VOC and DAVIS: an id's bits are dealt out to red, green and blue, from the top bit down."""
    ids = np.arange(256)
    palette = np.zeros((256, 3), np.uint8)
    for bit in range(8):
        palette[:, bit % 3] |= (((ids >> bit) & 1) << (7 - bit // 3)).astype(np.uint8)
    return palette


PALETTE = _voc_palette()


def read_mask(path: str | Path, *, void: bool = True) -> np.ndarray:
    """The upright mask as int32 [H, W] ids.

    255 (65535 in a 16-bit file) is VOID beside other ids or in VOC's cream colour, unless `void` is off.
    Alone in any other colour it is the object of a binary mask, and becomes id 1.
    """
    picture = open_upright(path)
    if picture.mode.startswith(("I", "F")):
        ids = _whole_numbers(np.asarray(picture), path)
        if (top := ids.max()) <= 65535 and _is_blurred(ids):
            return _recovered(np.rint(ids.clip(0) / (257 if top > 255 else 1)).astype(np.uint8)[..., None], path)
        return _settle_top(ids, 65535, void)
    if picture.mode == "P" and _indices_are_ids(picture) and not _is_blurred_palette(picture):
        ids = np.asarray(picture).astype(np.int32)
        cream = (picture.getpalette() or [])[765:] == PALETTE[255].tolist()
        return np.where(ids == 255, VOID, ids) if cream and void else _settle_top(ids, 255, void)

    pixels = _visible_pixels(picture)
    if picture.format not in ("JPEG", "MPO"):
        ids = pixels[..., 0].astype(np.int32) if pixels.shape[2] == 1 else _colour_ids(pixels, void)
        if not _is_blurred(ids):
            return _settle_top(ids, 255, void) if pixels.shape[2] == 1 else ids
    return _recovered(pixels, path)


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


def mask_iou(a: np.ndarray, b: np.ndarray) -> float:
    """Intersection over union of two binary masks. Two empty masks agree fully."""
    if a.shape != b.shape:
        raise ValueError(f"Masks of shapes {a.shape} and {b.shape} cannot be compared.")
    a, b = a > 0, b > 0
    union = np.count_nonzero(a | b)
    return float(np.count_nonzero(a & b) / union) if union else 1.0


def _settle_top(ids: np.ndarray, top: int, void: bool) -> np.ndarray:
    at_top = ids == top
    if np.count_nonzero(at_top) == np.count_nonzero(ids):
        return at_top.astype(np.int32)
    return np.where(at_top, VOID, ids) if void else ids


def _whole_numbers(values: np.ndarray, path: str | Path) -> np.ndarray:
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


def _visible_pixels(picture: Image.Image) -> np.ndarray:
    """uint8 [H, W, 1] for a grey picture, else [H, W, 3]. What is transparent is black."""
    if picture.mode in ("1", "L"):
        return np.asarray(picture.convert("L"))[..., None]
    rgba = np.asarray(picture.convert("RGBA"))
    pixels, alpha = rgba[..., :3], rgba[..., 3:]
    if not alpha.all():
        painted = pixels[alpha[..., 0] > 0]
        if (painted == painted[:1]).all():  # one colour on a clear layer, and it may be black
            return np.where(alpha > alpha.max() // 2, 255, 0).astype(np.uint8)
        pixels = pixels * (alpha > 0)
    return pixels[..., :1] if (pixels[..., 1:] == pixels[..., :1]).all() else pixels


def _pack(rgb: np.ndarray) -> np.ndarray:
    return (rgb[..., 0].astype(np.int32) << 16) | (rgb[..., 1].astype(np.int32) << 8) | rgb[..., 2]


def _colour_ids(pixels: np.ndarray, void: bool) -> np.ndarray:
    """VOC colours get their VOC ids, so that they agree from file to file. Other colours are counted from 1."""
    packed = _pack(pixels)
    colours = np.union1d(packed, [0])
    voc = {colour: number for number, colour in enumerate(_pack(PALETTE).tolist())}
    known = all(colour in voc for colour in colours.tolist())
    ids = np.array([voc[colour] for colour in colours.tolist()] if known else range(len(colours)), np.int32)
    if void:
        ids[colours == _pack(PALETTE[255])] = VOID
    return ids[np.searchsorted(colours, packed)]


def _is_blurred(ids: np.ndarray) -> bool:
    labels = np.maximum(ids, 0)
    used = np.bincount(labels.ravel()) > 0
    # Halving a 0/255 mask leaves only three greys, and its object would pass for void around them.
    soft_binary = len(used) == 256 and bool(used[64:255].any())
    if soft_binary and not used[9:247].any():  # black and white with a little noise, as the finest JPEG leaves
        return True
    if np.count_nonzero(used) <= 8 and not soft_binary:
        return False
    from segtui.data.blurred_masks import is_blurred  # SciPy takes a while to import, and few masks need it

    used[0] = True
    return is_blurred((np.cumsum(used) - 1)[labels], soft_binary)


def _is_blurred_palette(picture: Image.Image) -> bool:
    """GIF writers and PNG optimisers give each shade of a blurred mask an index of its own."""
    colours = np.array(picture.getpalette() or [0, 0, 0]).reshape(-1, 3)
    if np.array_equal(colours[:3], PALETTE[:3]):
        return False
    grey = (colours == colours[:, :1]).all()
    shades = colours[:, 0] if grey else np.unique(_pack(colours), return_inverse=True)[1]
    return _is_blurred(shades.take(np.asarray(picture), mode="clip"))


def _recovered(pixels: np.ndarray, path: str | Path) -> np.ndarray:
    from segtui.data.blurred_masks import recover_ids

    ids = recover_ids(pixels)
    if ids is None:
        raise InputError(
            f"{path} has no distinct flat colours: it is a photograph, or a mask whose ids were blurred by JPEG "
            "or by smooth resizing.",
            "Export masks as PNG, and resize them with nearest-neighbour.",
        )
    return ids
