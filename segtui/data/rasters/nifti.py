"""NIfTI volumes as stacks along their third axis. A slice's rows are the second axis, and a fourth holds bands."""

from __future__ import annotations

import contextlib
import gzip
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np

from segtui.data.images import naming_damage
from segtui.data.rasters.geometry import Axis, Geometry
from segtui.data.rasters.grids import scan_geometry
from segtui.data.rasters.header import Header, check_claim
from segtui.errors import InputError

_MOST_GZIP_RATIO = 1032
_UNITS = {1: "m", 3: "um"}  # most files that are in millimetres do not say so
_NOT_OF_A_MASK = ("descrip", "aux_file", "db_name", "intent_name")  # converters leave names and dates in these

logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # it prints each field that it mends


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
        bands, geometry = math.prod(shape[3:]), _geometry(volume, path)
        return Header("nifti", (shape[1], shape[0]), bands, dtype, shape[2], geometry, value_step=step)


def _geometry(volume: Any, path: Path) -> Geometry:
    """nibabel makes up a place where the file gives none, and puts 1 for a spacing of 0."""
    header = volume.header
    with nibabel.openers.ImageOpener(str(path)) as file:
        steps = type(header)(file.read(header.sizeof_hdr), check=False)["pixdim"][1:4].tolist()
    is_placed = header["sform_code"] or (header["qform_code"] and all(steps[: volume.ndim]))
    axes = [Axis(name, length, name != "Z") for name, length in zip("ZTCQQ", volume.shape[2:], strict=False)]
    unit = _UNITS.get(int(header["xyzt_units"]) % 8, "mm")
    return scan_geometry(axes, volume.affine if is_placed else None, steps, unit)


def load(path: Path) -> tuple[np.ndarray, float, float]:
    """[slices, H, W, bands] as stored, with its slope and offset.

    nibabel would reserve all that the header claims before it found that a compressed file holds less.
    """
    with _opened(path) as volume, nibabel.openers.ImageOpener(str(path)) as file:
        proxy, data = volume.dataobj, bytearray()
        claimed = math.prod(proxy.shape) * proxy.dtype.itemsize
        file.seek(proxy.offset)
        while part := file.read(min(claimed - len(data), 1 << 24)):
            data += part
        check_claim(path, claimed, len(data), claimed)
        while file.read(1 << 20):  # gzip tests its checksum only at the end
            pass
        stored = np.frombuffer(data, proxy.dtype).reshape((*(*proxy.shape, 1)[:3], -1), order="F")
        return stored.transpose(2, 1, 0, 3), proxy.slope, proxy.inter


def write_volume(
    file: BinaryIO, maps: Iterable[np.ndarray], dtype: type, source: Path, like: Header, *, compress: bool
) -> None:
    """Writes a map for each slice, one at a time, with the source's place in the scanner."""
    header = _own_header(source) if like.kind == "nifti" else _new_header(like)
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    header["vox_offset"] = 0  # nibabel then puts the voxels right after the header
    with gzip.GzipFile("", "wb", 3, file, mtime=0) if compress else contextlib.nullcontext(file) as out:
        header.write_to(out)
        for labels in maps:
            out.write(labels.astype(header.get_data_dtype(), copy=False).tobytes())


def _own_header(source: Path) -> Any:
    """Both of its transforms stay as they are, since libraries differ in which one they believe."""
    with _opened(source) as volume:
        header = volume.header.copy()
    header.set_data_shape(volume.shape[:3])
    header.set_intent("none")
    header.extensions.clear()
    header["cal_min"] = header["cal_max"] = 0
    for name in set(_NOT_OF_A_MASK).intersection(header):
        header[name] = b""
    return header


def _new_header(like: Header) -> Any:
    header, geometry = nibabel.Nifti1Header(), like.geometry
    header.set_data_shape((*like.shape[::-1], like.slices))
    header.set_zooms((*(geometry.spacing or (1, 1))[::-1], geometry.slice_spacing or 1))
    header.set_xyzt_units("mm")
    if geometry.affine:
        header.set_sform(affine := np.array(geometry.affine), "scanner")
        # Only the sform can hold a gantry's tilt. ITK can't, and takes the qform, with its slices square to each other.
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal * (normal @ affine[:3, 2]) / (normal @ normal)
        header.set_qform(affine, "scanner")
    return header
