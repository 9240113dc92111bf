"""Mask files: read as stored or as object ids, sharpened if they were blurred, and written."""

from segtui.data.masks.ids import VOID, read_mask, write_id_png
from segtui.data.masks.palette import PALETTE

__all__ = ["PALETTE", "VOID", "read_mask", "write_id_png"]
