"""Tells whether a mask has lost its exact values, to JPEG or to smooth resizing, and makes it sharp again."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from segtui.data.masks.blended_edges import has_blended_edges
from segtui.data.masks.coded import CodedMask, coloured, grey
from segtui.data.masks.palette import PALETTE, pack
from segtui.errors import InputError

_JUDGED_PIXELS = 1 << 22  # blur is judged on this much of a larger mask
_TILE = 256


def looks_blurred(mask: CodedMask) -> bool:
    markings = mask.markings
    if any(marking.indexed for marking in markings.values()):
        # GIF writers and PNG optimisers give each shade of a blurred mask an index of its own.
        markings = {code: coloured(list(marking.colour or ())) for code, marking in markings.items()}
    if len(set(markings.values())) < 3:
        return False
    values = {code: max(marking.value, 0) for code, marking in markings.items() if marking.value is not None}
    colours = {code: marking.colour for code, marking in markings.items() if marking.colour}
    is_grey = len(values) == len(markings)
    if not is_grey:
        ranks = {colour: rank for rank, colour in enumerate(sorted({(0, 0, 0), *colours.values()}))}
        values = {code: ranks[colour] for code, colour in colours.items()}
    if max(values.values()) > 65535:
        return False
    sample = replace(mask, codes=_busiest(mask.codes))
    ids = sample.translated(values, np.int32)
    if _is_mostly_shades(ids):
        return True
    if mask.deep or len(colours) < len(markings):
        return False
    bands = ({code: colour[band] for code, colour in colours.items()} for band in range(1 if is_grey else 3))
    return has_blended_edges(ids, np.dstack([sample.translated(band, np.uint8) for band in bands]))


def sharpened(pixels: np.ndarray, path: Path, shades: int | None = None) -> CodedMask:
    """For [H, W, 1 or 3] pixels of that many shades. Each recovered region takes its commonest colour."""
    from segtui.data.masks.recovery import recover_ids

    if pixels.dtype != np.uint8:
        top = 65535 if pixels.max() > 255 else 255
        pixels = np.rint(pixels.clip(0, top) / (top // 255)).astype(np.uint8)
    if (pixels[..., 1:] == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    ids = recover_ids(pixels, PALETTE[255] if pixels.shape[2] == 3 else None)
    if ids is None:
        raise InputError(
            f"{path} has {f'{shades:,} shades and ' if shades else ''}no distinct flat colours: it is a photograph, "
            "or a mask whose ids were blurred by JPEG or by smooth resizing.",
            "Export masks as PNG, and resize them with nearest-neighbour.",
        )
    packed = pack(np.broadcast_to(pixels, (*ids.shape, 3)))
    found = {0: grey(0), 255: coloured(PALETTE[255].tolist())}
    for number in range(1, int(ids.max()) + 1):
        colours, counts = np.unique(packed[ids == number], return_counts=True)
        if len(colours):
            found[number] = coloured(list(int(colours[counts.argmax()]).to_bytes(3)))
    return CodedMask.counted(
        ids.astype(np.uint8), {code: one._replace(approximate=True) for code, one in found.items()}
    )


def _busiest(codes: np.ndarray) -> np.ndarray:
    """The mask, or of a large one some tiles that hold edges, one below another."""
    if codes.size <= _JUDGED_PIXELS or min(codes.shape) < _TILE:
        return codes
    tops, lefts = (range(0, side - _TILE + 1, _TILE) for side in codes.shape)
    tiles = [codes[top : top + _TILE, left : left + _TILE] for top in tops for left in lefts]
    busy = [tile for tile in tiles if tile.min() != tile.max()] or tiles[:1]
    return np.concatenate(busy[:: len(busy) * _TILE**2 // _JUDGED_PIXELS + 1])


def _is_mostly_shades(labels: np.ndarray) -> bool:
    used = np.bincount(labels.ravel()) > 0
    # Halving a 0/255 mask leaves only three greys, and its object would pass for void around them.
    soft_binary = len(used) == 256 and bool(used[64:255].any())
    if soft_binary and not used[9:247].any():  # black and white with a little noise, as the finest JPEG leaves
        return True
    if np.count_nonzero(used) <= 8 and not soft_binary:
        return False
    from segtui.data.masks.recovery import is_mostly_shades  # SciPy takes a while to import, and few masks need it

    used[0] = True
    return is_mostly_shades((np.cumsum(used) - 1)[labels], soft_binary)
