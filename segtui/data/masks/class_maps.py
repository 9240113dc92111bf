"""Writes maps of class ids in the kind of file that their image came in, and reads those back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from segtui.data.classes import Class
from segtui.data.images import open_upright
from segtui.data.masks.palette import PALETTE
from segtui.data.rasters import NIFTI_SUFFIXES, Raster, open_raster
from segtui.errors import InputError
from segtui.record.storage.files import atomic_write


def suffix_like(source: Raster) -> str:
    """A scan's own format, or NIfTI for DICOM; .tif for a TIFF stack, several series or a GeoTIFF; and else .png."""
    is_radiograph = source.header.kind == "dicom" and not (source.is_stack or source.geometry.affine)
    if source.header.is_scan and not is_radiograph:
        return {"nrrd": ".nrrd", "metaimage": ".mha"}.get(source.header.kind, ".nii.gz")
    return ".tif" if source.is_stack or source.header.series > 1 or source.header.is_on_map else ".png"


def write_class_maps(
    path: Path, maps: Iterable[np.ndarray], classes: Sequence[Class], like: Raster | Sequence[Raster]
) -> None:
    """Writes an [H, W] map for each slice of `like` on its grid, whole or not at all.

    `like` is an image, or all the series of one file, whose slices then follow one another in `maps`. The suffix of
    `path` chooses the format. A scan keeps the source's place, and TIFF its series, axes, voxel size and geo-tags.
    The maps are taken one at a time, so they may be made as they are asked for. IGNORE is stored as the highest
    value of the file's type.
    """
    if path.suffix.lower() != ".png":
        write_maps(path, maps, _stored_type(classes), [like] if isinstance(like, Raster) else like)
        return
    (labels,) = maps
    with atomic_write(path, sync=False) as file:
        write_class_png(file, labels, classes)


def write_maps(path: Path, maps: Iterable[np.ndarray], dtype: type, sources: Sequence[Raster]) -> None:
    """The same for any unsigned numbers, as a scan or a TIFF."""
    name, source = path.name.lower(), sources[0]
    stored: Iterator[np.ndarray] = (labels.astype(dtype, copy=False) for labels in maps)
    with atomic_write(path, sync=False) as file:
        if name.endswith(NIFTI_SUFFIXES):
            from segtui.data.rasters import nifti

            nifti.write_volume(file, stored, dtype, source.path, source.header, compress=name.endswith(".gz"))
        elif name.endswith((".nrrd", ".mha")):
            from segtui.data.rasters import itk

            itk.write_volume(file, stored, dtype, source.path, source.header.kind, path.parent)
        else:
            from segtui.data.rasters import tiff

            is_tiff = source.header.kind == "tiff" or source.header.is_on_map
            tiff.write_maps(file, stored, dtype, [one.header for one in sources], source.path if is_tiff else None)


def write_class_png(file: Path | BinaryIO, labels: np.ndarray, classes: Sequence[Class]) -> None:
    """A palette PNG whose indices are the class ids, in the classes' colours; 16-bit grey for ids above 255."""
    picture = Image.fromarray(labels.astype(_stored_type(classes), copy=False))
    if picture.mode == "L":
        palette = PALETTE.copy()
        for one in classes:
            palette[one.id] = one.colour
        picture.putpalette(palette.tobytes())
    picture.save(file, format="PNG")


def read_maps(path: Path, like: Raster) -> np.ndarray:
    """[slices, H, W] of the very numbers in a file that was written for this image, whatever they stand for."""
    if path.suffix.lower() == ".png":
        maps = np.atleast_3d(np.asarray(open_upright(path)))[None]
    else:
        raster = open_raster(path, planes="slices", slot="labels", series=like.series).onto(like)
        maps = raster.read_slices(range(raster.slices), (0, 0, *raster.shape))
    if maps.shape != (like.slices, *like.shape, 1) or (maps.dtype.kind == "f" and (maps % 1).any()):
        message = f"{path} does not hold one whole number for each pixel of {like.path.name}."
        raise InputError(message, "Save it at the image's size, in greys or with its palette.")
    return maps[..., 0]


def _stored_type(classes: Sequence[Class]) -> type[np.unsignedinteger]:
    return np.uint8 if max(one.id for one in classes) <= 255 else np.uint16
