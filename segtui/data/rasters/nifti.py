"""NIfTI volumes as stacks along their third axis. A slice's rows are the second axis, and a fourth holds bands."""

from __future__ import annotations

import contextlib
import gzip
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np

from segtui.data.images import naming_damage
from segtui.data.rasters.geometry import Axis, Geometry
from segtui.data.rasters.header import Header, check_claim
from segtui.data.rasters.recent import recent
from segtui.errors import InputError

_MOST_GZIP_RATIO = 1032
_UNITS = {1: "m", 3: "um"}  # most files that are in millimetres do not say so


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with naming_damage(path, "is not a readable NIfTI file"):
        yield nibabel.load(path, mmap=False)


def read_header(path: Path) -> Header:
    with _opened(path) as volume:
        shape, stored = (*volume.shape, 1, 1), volume.get_data_dtype()
        if stored.kind not in "uif":
            raise InputError(f"{path} holds {stored} values.", "Save it with whole or floating-point numbers.")
        if min(shape) < 1:
            raise InputError(f"{path} is damaged: its header gives the size {volume.shape}.", "Replace or remove it.")
        claimed, size = math.prod(shape) * stored.itemsize, path.stat().st_size
        held = size * _MOST_GZIP_RATIO if path.suffix.lower() == ".gz" else size - volume.dataobj.offset
        check_claim(path, claimed, held, claimed)
        is_scaled = (volume.dataobj.slope, volume.dataobj.inter) != (1, 0)
        dtype = "float32" if is_scaled else stored.name
        step = abs(float(volume.dataobj.slope)) if is_scaled and stored.kind != "f" else 0
        bands, geometry = math.prod(shape[3:]), _geometry(volume)
        return Header("nifti", (shape[1], shape[0]), bands, dtype, shape[2], geometry, value_step=step)


def _geometry(volume: Any) -> Geometry:
    header, zooms = volume.header, volume.header.get_zooms()
    # Where the file gives no place, nibabel makes one up.
    is_placed = (header["sform_code"] or header["qform_code"]) and np.isfinite(volume.affine).all()
    return Geometry(
        tuple(Axis(name, length, name != "Z") for name, length in zip("ZTCQQ", volume.shape[2:], strict=False)),
        spacing=(float(zooms[1]), float(zooms[0])),
        slice_spacing=float(zooms[2]) if len(zooms) > 2 else None,
        unit=_UNITS.get(int(header["xyzt_units"]) % 8, "mm"),
        affine=tuple(map(tuple, volume.affine.tolist())) if is_placed else None,
        orientation="".join(code or "?" for code in nibabel.aff2axcodes(volume.affine)) if is_placed else None,
    )


def read_pixels(path: Path, slot: str, index: int, rows: slice, columns: slice) -> np.ndarray:
    """[h, w, bands] of one slice. Gzip can't seek, so the volume is decoded once and kept."""
    stored, slope, offset = recent(slot, path, None, lambda: _load(path))
    pixels = stored[columns, rows, index].transpose(1, 0, 2)
    if (slope, offset) != (1, 0):
        return np.ascontiguousarray(pixels * np.float32(slope) + np.float32(offset), np.float32)
    return pixels.astype(pixels.dtype.newbyteorder("="), order="C")


def _load(path: Path) -> tuple[np.ndarray, float, float]:
    """nibabel would reserve all that the header claims before it found that a compressed file holds less."""
    with _opened(path) as volume, nibabel.openers.ImageOpener(str(path)) as file:
        proxy, data = volume.dataobj, bytearray()
        claimed = math.prod(proxy.shape) * proxy.dtype.itemsize
        file.seek(proxy.offset)
        while part := file.read(min(claimed - len(data), 1 << 24)):
            data += part
        check_claim(path, claimed, len(data), claimed)
        stored = np.frombuffer(data, proxy.dtype).reshape((*(*proxy.shape, 1)[:3], -1), order="F")
        return stored, proxy.slope, proxy.inter


def write_volume(file: BinaryIO, stack: np.ndarray, source: Path, *, compress: bool) -> None:
    """Writes [slices, H, W] whole numbers with the source's place in the scanner."""
    with _opened(source) as like:
        volume = type(like)(stack.T.reshape(like.shape[:3]), like.affine, like.header, dtype=stack.dtype)
    volume.header.set_slope_inter(1, 0)
    volume.header["cal_min"] = volume.header["cal_max"] = 0
    file.write(gzip.compress(volume.to_bytes(), 3, mtime=0) if compress else volume.to_bytes())
