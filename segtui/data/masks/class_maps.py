"""Writes maps of class ids in the kind of file that their image came in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from segtui.data.classes import Class
from segtui.data.masks.palette import PALETTE
from segtui.data.rasters import NIFTI_SUFFIXES, Raster
from segtui.record.storage.files import atomic_write


def suffix_like(source: Raster) -> str:
    """.nii.gz for NIfTI, .tif for a TIFF stack or a GeoTIFF, and otherwise .png."""
    if source.header.kind == "nifti":
        return ".nii.gz"
    return ".tif" if source.is_stack or _geo_tags(source) else ".png"


def write_class_maps(path: Path, maps: Iterable[np.ndarray], classes: Sequence[Class], like: Raster) -> None:
    """Writes an [H, W] map for each slice of `like`, whole or not at all. The suffix of `path` chooses the format.

    NIfTI keeps the source's affine and TIFF its geo-tags. A TIFF takes the maps one at a time, so they may be made
    as they are asked for. IGNORE is stored as the highest value of the file's type.
    """
    dtype, name = _stored_type(classes), path.name.lower()
    with atomic_write(path, sync=False) as file:
        if name.endswith(NIFTI_SUFFIXES):
            from segtui.data.rasters import nifti

            stack = np.stack([labels.astype(dtype) for labels in maps])
            nifti.write_volume(file, stack, like.path, compress=name.endswith(".gz"))
        elif name.endswith((".tif", ".tiff")):
            import tifffile

            tifffile.imwrite(
                file,
                (labels.astype(dtype, copy=False) for labels in maps),
                shape=(like.slices, *like.shape) if like.is_stack else like.shape,
                dtype=dtype,
                photometric="minisblack",
                compression="zlib",
                metadata={"axes": "ZYX" if like.is_stack else "YX"},
                extratags=_geo_tags(like),
            )
        else:
            (labels,) = maps
            write_class_png(file, labels, classes)


def write_class_png(file: Path | BinaryIO, labels: np.ndarray, classes: Sequence[Class]) -> None:
    """A palette PNG whose indices are the class ids, in the classes' colours; 16-bit grey for ids above 255."""
    picture = Image.fromarray(labels.astype(_stored_type(classes), copy=False))
    if picture.mode == "L":
        palette = PALETTE.copy()
        for one in classes:
            palette[one.id] = one.colour
        picture.putpalette(palette.tobytes())
    picture.save(file, format="PNG")


def _stored_type(classes: Sequence[Class]) -> type[np.unsignedinteger]:
    return np.uint8 if max(one.id for one in classes) <= 255 else np.uint16


def _geo_tags(source: Raster) -> list[tuple]:
    if source.header.kind != "tiff":
        return []
    from segtui.data.rasters import tiff

    return tiff.geo_tags(source.path)
