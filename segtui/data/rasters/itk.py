"""NRRD and MetaImage volumes, through SimpleITK. The components of a voxel and any fourth axis are bands."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from segtui.data.images import naming_damage
from segtui.data.rasters.geometry import Axis
from segtui.data.rasters.grids import LPS_TO_RAS, scan_geometry
from segtui.data.rasters.header import Header, Segment, check_claim
from segtui.data.rasters.storage import data_files, text_header, version
from segtui.errors import InputError

_READERS = {"nrrd": "NrrdImageIO", "metaimage": "MetaImageIO", "dicom": "GDCMImageIO"}
_UNITS = {"microns": "um", "micron": "um", "um": "um", "nm": "nm", "cm": "cm", "m": "m"}
_MOST_ZLIB_RATIO = 1032


def _library() -> Any:
    import SimpleITK  # slow to import, and not part of the monitor-only install

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    return SimpleITK


@contextlib.contextmanager
def opened(path: Path, kind: str) -> Iterator[Any]:
    """A reader that has read the header. Whatever goes wrong in the block is raised as an InputError."""
    if re.search("[\ud800-\udfff]", str(path)):  # SimpleITK would abort the process
        raise InputError(f"The path {str(path)!a} is not UTF-8, so it can't be opened.", "Rename it.")
    reader = _library().ImageFileReader()
    reader.SetImageIO(_READERS[kind])
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        yield reader
    except RuntimeError as error:
        if re.search("Zero-valued spacing|Bad direction", str(error)):
            message = f"{path} has no usable geometry: a spacing is zero, or two of its axes run the same way."
            raise InputError(message, "Correct its header, or export it again.") from None
        # Only NRRD's reasons are of use. The others name ITK's own source files, and may quote a patient's tags.
        reason = re.findall(r"\[nrrd\] \w+: (.+)", str(error))[-1:]
        message = f"{path} is not a readable {kind.upper()} file{''.join(f': {text}' for text in reason)}."
        raise InputError(message, "Replace or remove it.") from None


def number_type(reader: Any) -> np.dtype:
    name = _library().GetPixelIDValueAsString(reader.GetPixelID())
    if "complex" in name or not (match := re.search(r"(\d+)-bit (u|s|f)", name)):
        raise InputError(f"{reader.GetFileName()} holds {name} values.", "Save it with real numbers.")
    return np.dtype(f"{match[2].replace('s', 'i')}{int(match[1]) // 8}")


class _Buffer:
    """Keeps an image alive for as long as an array shows its pixels, which SimpleITK 2.4's own view does not."""

    def __init__(self, image: Any) -> None:
        self.image, self.__array_interface__ = image, _library().GetArrayViewFromImage(image).__array_interface__


def decode(path: Path, kind: str) -> np.ndarray:
    """[slices, H, W, bands], without a copy unless it has both components and a fourth axis."""
    with opened(path, kind) as reader:
        image = reader.Execute()
    columns, rows, slices = (*image.GetSize(), 1)[:3]
    voxels = np.asarray(_Buffer(image)).reshape(-1, slices, rows, columns, image.GetNumberOfComponentsPerPixel())
    return np.moveaxis(voxels, 0, 3).reshape(slices, rows, columns, -1)


def read_header(path: Path, kind: Any) -> Header:
    with naming_damage(path):
        fields, start = text_header(path)
        files = data_files(path)
    held = sum(version(file)[1] for file in files) if files else version(path)[1] - start
    with opened(path, kind) as reader:
        size, components, dtype = reader.GetSize(), reader.GetNumberOfComponents(), number_type(reader)
    if len(size) < 2 or min(size) < 1:
        raise InputError(f"{path} is no image: its header gives the size {size}.", "Replace or remove it.")
    claimed = math.prod(size) * components * dtype.itemsize
    plain = fields.get("encoding", "raw") == "raw" and fields.get("compresseddata", "false").lower() in ("false", "0")
    check_claim(
        path, claimed, held if plain and fields.get("binarydata") != "False" else held * _MOST_ZLIB_RATIO, claimed
    )

    axes = [Axis(name, length, name != "Z") for name, length in zip("ZTQ", size[2:], strict=False)]
    axes += [Axis("C", components, True)] * (components > 1)
    unit = _UNITS.get(fields.get("spaceunits", "").partition(" ")[0].strip('"'), "mm")
    geometry = scan_geometry(axes, *_stated_grid(reader, fields), unit)
    bands = components * math.prod(size[3:])
    header = Header(kind, (size[1], size[0]), bands, dtype.name, (*size, 1)[2], geometry)
    return _as_segmentation(path, header, fields) if path.name.lower().endswith(".seg.nrrd") else header


def _stated_grid(reader: Any, fields: dict[str, str]) -> tuple[np.ndarray | None, list[float]]:
    """The affine and the spacing, without the ones and the identity that ITK fills in where a header has none."""
    count, steps = reader.GetDimension(), list(reader.GetSpacing())
    stated = next(filter(None, map(fields.get, ("spacedirections", "spacings", "elementspacing", "elementsize"))), "")
    if not stated or re.search("nan|inf" if "spacedirections" in fields else "inf", stated.lower()):
        return None, []
    if "spacings" in fields and stated.lower().count("nan") > (reader.GetNumberOfComponents() > 1):
        return None, []
    is_turned = fields.keys() & {"spacedirections", "transformmatrix", "rotation", "orientation"}
    if count < 3 or not is_turned or re.search("scanner|handed", fields.get("space", "")):
        return None, steps
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(reader.GetDirection(), (count, count)) * steps)[:3, :3]
    affine[:3, 3] = reader.GetOrigin()[:3]
    return LPS_TO_RAS @ affine, steps


def _as_segmentation(path: Path, header: Header, fields: dict[str, str]) -> Header:
    """3D Slicer names its segments, keeps those that overlap in layers, and may store only the box around them."""
    segments: list[Segment] = []
    with naming_damage(path):
        while (name := fields.get((key := f"segment{len(segments)}_") + "name")) is not None:
            # Before version 4.11 each segment had a layer of its own, and did not say so.
            segments.append(
                Segment(name, int(fields.get(key + "labelvalue", 1)), int(fields.get(key + "layer", len(segments))))
            )
    if any(not 0 <= one.layer < header.bands for one in segments):
        raise InputError(f"{path} is damaged: it names a layer that it does not have.", "Save it again in 3D Slicer.")
    header = replace(header, is_cropped=bool(segments))
    if not segments or (header.bands == 1 and all(re.fullmatch(r"Segment_\d+", one.name) for one in segments)):
        return header  # nobody has named them, so they go by their values as in any other mask
    geometry = replace(header.geometry, axes=header.geometry.slice_axes)
    return replace(header, bands=1, dtype="uint16", geometry=geometry, segments=tuple(segments))


@functools.lru_cache(4096)
def _check_stream(path: Path, start: int, _version: object) -> None:
    """ITK tests no checksum, and returns whatever a damaged stream unpacks to."""
    stream = zlib.decompressobj(wbits=47)  # zlib or gzip
    with naming_damage(path), path.open("rb") as file:
        file.seek(start)
        while not stream.eof and (block := file.read(1 << 14)):
            stream.decompress(block)
        if not stream.eof:
            raise EOFError("its compressed voxels end too soon")


def load(path: Path, header: Header) -> np.ndarray:
    """[slices, H, W, bands]. Segments are numbered from 1, and where two overlap the smaller wins."""
    with naming_damage(path):
        fields, start = text_header(path)
    if fields.get("compresseddata") == "True" or fields.get("encoding") in ("gz", "gzip"):
        for file in data_files(path) or [path]:
            _check_stream(file, start if file == path else 0, version(file))
    voxels = decode(path, header.kind)
    if not header.segments:
        return voxels
    sizes = [np.count_nonzero(voxels[..., one.layer] == one.value) for one in header.segments]
    if sum(sizes) < np.count_nonzero(voxels):
        raise InputError(f"{path} has values that belong to none of its segments.", "Save it again in 3D Slicer.")
    numbers = np.zeros(voxels.shape[:3], np.min_scalar_type(len(sizes)))
    for place in np.argsort(sizes)[::-1]:
        numbers[voxels[..., header.segments[place].layer] == header.segments[place].value] = place + 1
    return numbers[..., None]


def write_volume(
    file: BinaryIO, maps: Iterable[np.ndarray], dtype: type, source: Path, kind: str, scratch: Path
) -> None:
    """Writes a map for each slice on the source's grid, in its format and with none of its other fields."""
    library = _library()
    with opened(source, kind) as like:
        count, size = like.GetDimension(), like.GetSize()[:3]
    image = library.Image(size, getattr(library, f"sitkUInt{8 * np.dtype(dtype).itemsize}"))
    for index, labels in enumerate(maps):
        image[(slice(None), slice(None), index)[:count]] = library.GetImageFromArray(labels)
    image.SetOrigin(like.GetOrigin()[:3])
    image.SetSpacing(np.abs(like.GetSpacing()[:3]).tolist())
    directions = np.reshape(like.GetDirection(), (count, count)) * np.sign(like.GetSpacing())
    image.SetDirection(directions[:3, :3].ravel().tolist())
    with tempfile.TemporaryDirectory(prefix=".", dir=scratch) as folder:  # ITK writes only to a name of its own choice
        written = Path(folder, "mask.nrrd" if kind == "nrrd" else "mask.mha")
        library.WriteImage(image, str(written), True, 3)
        with written.open("rb") as whole:
            shutil.copyfileobj(whole, file)
