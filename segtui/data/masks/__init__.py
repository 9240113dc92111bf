"""Mask files: read as stored or as object ids, sharpened if they were blurred, and written."""

from segtui.data.masks.ids import (
    VOID,
    Background,
    DecodedMask,
    decode_mask,
    is_framed,
    read_mask,
    write_id_png,
)
from segtui.data.masks.palette import PALETTE

__all__ = ["PALETTE", "VOID", "Background", "DecodedMask", "decode_mask", "is_framed", "read_mask", "write_id_png"]
