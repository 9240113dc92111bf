"""The colours that PASCAL VOC gives to ids, and colours as single numbers."""

from __future__ import annotations

import numpy as np

from segtui.data.classes import Colour


def _voc_palette() -> np.ndarray:
    """The colours of PASCAL VOC and DAVIS: an id's bits are dealt out to red, green and blue, from the top bit down."""
    ids = np.arange(256)
    palette = np.zeros((256, 3), np.uint8)
    for bit in range(8):
        palette[:, bit % 3] |= (((ids >> bit) & 1) << (7 - bit // 3)).astype(np.uint8)
    return palette


PALETTE = _voc_palette()
VOC_IDS: dict[Colour, int] = {(r, g, b): number for number, (r, g, b) in enumerate(PALETTE.tolist())}
CREAM: Colour = (224, 224, 192)  # VOC's colour for what is unlabelled


def pack(rgb: np.ndarray) -> np.ndarray:
    bits = 16 if rgb.dtype == np.uint16 else 8
    wide: np.ndarray = rgb.astype(np.int64 if bits == 16 else np.int32)
    return (wide[..., 0] << 2 * bits) | (wide[..., 1] << bits) | wide[..., 2]
