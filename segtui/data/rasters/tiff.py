"""TIFF as instruments write it: any number type, many bands, stacks of pages, and tiles that are read one by one."""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from segtui.data.images import naming_damage
from segtui.data.rasters import pictures, tiff_geometry
from segtui.data.rasters.geometry import Axis
from segtui.data.rasters.header import Header, Planes, check_claim
from segtui.data.rasters.recent import recent
from segtui.errors import InputError

_MOST_BANDS_LAST = 16
_MOST_PLANES = 10_000_000
_MOST_RATIOS = {1: 1, 5: 4096, 8: 1032, 32773: 64, 32946: 1032}  # of no compression, LZW, Deflate and PackBits
_SIDE_PICTURE = re.compile(r"(.*\()?(label|macro|thumbnail|overview|preview)( image)?\)?", re.IGNORECASE)

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised, and named with its file


@contextlib.contextmanager
def _opened(path: Path, slot: str) -> Iterator[list[Any]]:
    """The file's series. Finding its pages takes time in proportion to their number, so it is kept, closed."""
    with naming_damage(path):
        file, series = recent(f"{slot} pages", path, None, lambda: _find_series(path))
        file.filehandle.open()
        with contextlib.closing(file.filehandle):
            yield series


def _find_series(path: Path) -> tuple[Any, list[Any]]:
    """The file and its separate images, without pyramid levels, thumbnails and photos of a slide's label."""
    with tifffile.TiffFile(path) as file:
        described = tiff_geometry.ome_pixels(file)
        if sum(math.prod(int(one.get(f"Size{axis}", 1)) for axis in "TZC") for one in described) > _MOST_PLANES:
            raise ValueError(f"its header claims more than {_MOST_PLANES:,} planes")
        # A microscope that saves a file for each position describes all positions in each file.
        found = [one for one in file.series if one.keyframe.parent is file] or file.series
        first, *others = [one for one in found if not _is_side_picture(one)] or found
        if file.is_imagej and first.kind == "generic" and _is_cut_short(file):
            raise ValueError("it ends before its last page")
        if first.kind == "ome":
            return file, [first, *others]
        others = [one for one in others if 4 * _area(one) > _area(first)]  # thumbnails are seldom marked as such
        if others and len(first) == 1 and all((one.shape, one.dtype) == (first.shape, first.dtype) for one in others):
            # Pages that were appended one at a time are each a series of their own, and together a stack.
            pages = [one.keyframe for one in (first, *others)]
            return file, [tifffile.TiffPageSeries(pages, (len(pages), *first.shape), first.dtype, "I" + first.axes)]
        return file, [first, *others]


def _is_side_picture(series: Any) -> bool:
    return series.keyframe.is_reduced or series.keyframe.is_mask or bool(_SIDE_PICTURE.fullmatch(series.name or ""))


def _area(series: Any) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _is_cut_short(file: Any) -> bool:
    """Whether the last page that was found points to another."""
    file.filehandle.seek(file.pages.next_page_offset)
    return any(file.filehandle.read(file.tiff.offsetsize))


def _axes(series: Any, planes: Planes) -> str:
    """A letter for each axis of the series: Y, X, C for bands and Z for slices."""
    axes, shape = series.axes, series.shape
    # An [H, W, bands] array that was saved without saying so is stored as H pages of W x bands.
    if axes == "QYX" and shape[2] <= _MOST_BANDS_LAST and 2 * shape[2] < min(shape[:2]):
        return "YXC"
    if planes != "auto" and len(axes) == 3 and axes.endswith("YX"):
        return "CYX" if planes == "bands" else "ZYX"
    if planes == "slices" and _open_channels(series):
        axes = axes.replace("C", "Z")
    return "".join(axis if axis in "YX" else "C" if axis in "SCE" else "Z" for axis in axes)


def read_header(path: Path, planes: Planes, slot: str, number: int) -> Header:
    """Of the series with this number."""
    with _opened(path, slot) as found:
        series = found[number]
        page, axes = series.keyframe, _axes(series, planes)
        named = zip(series.axes.replace("I", "Q"), series.shape, axes, strict=True)
        others = [Axis("S" if name == "X" else name, n, role == "C") for name, n, role in named if role in "ZC"]
        geometry = tiff_geometry.read_geometry(series, tuple(others))
        plain = page.photometric in (1, 2) or (page.photometric == 6 and page.compression == 7)
        is_upright, is_on_map = page.tags.valueof(274, 1) == 1, bool(tiff_geometry.geo_tags(series))
        if len(found) == 1 and len(series.shape) == len(page.shape) and not (plain and is_upright):
            header = pictures.read_header(path)  # Pillow turns it, and converts a palette or CMYK
            return replace(header, geometry=geometry, is_on_map=is_on_map) if is_upright else header
        if series.dtype.kind not in "buif":
            raise InputError(f"{path} holds {series.dtype} numbers.", "Save it with whole or floating-point numbers.")
        _check_pages(path, series)
        slices, height, width, bands = _folded(series.shape, axes)
        unnamed = series.axes in ("QYX", "IYX") or (series.axes == "SYX" and series.kind == "shaped")
        return Header(
            "tiff",
            (height, width),
            bands,
            "uint8" if series.dtype.kind == "b" else series.dtype.name,
            slices,
            geometry,
            open_planes=series.shape[0] if unnamed and axes != "YXC" else 0,
            open_channels=_open_channels(series),
            series=len(found),
            is_colour=page.photometric in (2, 6) or any(page.extrasamples),
            is_on_map=is_on_map,
        )


def _open_channels(series: Any) -> int:
    """Channels that a person set up have names, or are shown in colours."""
    file = series.parent
    if series.kind == "imagej":
        is_default = file.imagej_metadata.get("mode", "grayscale") == "grayscale"
    else:
        is_default = series.kind == "ome" and not re.search(r"<Channel [^>]*\bName=", file.ome_metadata or "")
    return series.shape[series.axes.index("C")] if is_default and re.fullmatch("Z?CYXS?", series.axes) else 0


def _check_pages(path: Path, series: Any) -> None:
    page = series.keyframe
    if series.kind == "ome" and any(one is None for one in series):
        raise ValueError("it lacks some of the planes that its header lists")
    if len(page.dataoffsets) < math.prod(page.chunked) and not page.is_contiguous:
        raise ValueError(f"it has too few strips or tiles for {page.imagewidth}x{page.imagelength} pixels")
    is_bounded = all(page.databytecounts) and page.compression in _MOST_RATIOS  # a sparse file leaves tiles out
    held = page.parent.filehandle.size * _MOST_RATIOS[page.compression] if is_bounded else math.inf
    at_once = 0 if page.is_final else math.prod(page.chunks) * series.dtype.itemsize
    check_claim(path, page.size * int(np.min(page.bitspersample)) // 8, held, at_once)


def read_pixels(
    path: Path, planes: Planes, slot: str, number: int, index: int, rows: slice, columns: slice
) -> np.ndarray:
    """[h, w, bands] of one slice of the series with this number."""
    with _opened(path, slot) as found:
        series = found[number]
        axes, page = _axes(series, planes), series.keyframe
        outer = len(axes) - len(page.shape)
        by_page = outer >= 0 and series.shape[outer:] == page.shape and math.prod(series.shape[:outer]) == len(series)
        if by_page and axes[outer:] == page.axes.replace("S", "C"):
            places = _arranged(np.arange(len(series)).reshape(series.shape[:outer]), axes[:outer])[index].ravel()
            parts = [_window(series[int(place)], rows, columns) for place in places]
            pixels = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        else:
            check_claim(path, claimed=0, held=0, at_once=series.nbytes)
            whole = recent(slot, path, (planes, number), lambda: _arranged(series.asarray(), axes))
            pixels = whole[index, rows, columns].copy()
    return pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels


def write_maps(
    file: BinaryIO, maps: Iterator[np.ndarray], dtype: type, headers: Sequence[Header], source: Path | None
) -> None:
    """Writes a series for each header, with the axes, voxel size and geo-tags of the same series in a TIFF `source`."""
    kind = None
    kept: list[dict[str, Any]] = [{"metadata": {}}]
    if source:
        with _opened(source, "image") as found:
            kind, kept = found[0].kind, [tiff_geometry.writing_options(series) for series in found]
    names = [_slice_names(header) for header in headers]
    is_imagej = kind == "imagej" and re.fullmatch("T?Z?C?", names[0]) is not None
    is_ome = kind == "ome" and all(re.fullmatch("[TZC]*", own) for own in names)
    if is_imagej and dtype == np.uint32:  # ImageJ's own format lacks that type, and its floats are exact to 16 million
        maps, dtype = (one.astype(np.float32) for one in maps), np.float32
    with tifffile.TiffWriter(file, imagej=is_imagej, ome=is_ome) as writer:
        for header, own, options in zip(headers, names, kept, strict=True):
            options["metadata"]["axes"] = own + "YX"
            shape = (*(axis.length for axis in header.geometry.slice_axes), *header.shape)
            pages = itertools.islice(maps, header.slices)
            writer.write(pages, shape=shape, dtype=dtype, photometric="minisblack", compression="zlib", **options)


def _slice_names(header: Header) -> str:
    """A stack whose one axis has no name of its own is written as depth."""
    names = "".join(axis.name for axis in header.geometry.slice_axes)
    return "Z" if names in ("Q", "S") else names


def _folded(shape: tuple[int, ...], axes: str) -> list[int]:
    """The numbers of slices, rows, columns and bands."""
    return [math.prod(n for axis, n in zip(axes, shape, strict=True) if axis == letter) for letter in "ZYXC"]


def _arranged(array: np.ndarray, axes: str) -> np.ndarray:
    """As [slices, H, W, bands]."""
    order = sorted(range(len(axes)), key=lambda place: "ZYXC".index(axes[place]))
    return array.transpose(order).reshape(_folded(array.shape, axes))


def _window(page: Any, rows: slice, columns: slice) -> np.ndarray:
    """Decodes only the tiles or strips that the window touches."""
    key, file = page.keyframe, page.parent.filehandle
    planes, _, height, width, samples = key.shaped
    out = np.full((rows.stop - rows.start, columns.stop - columns.start, planes, samples), key.nodata, key.dtype)
    if key.is_final and key.dtype != bool:  # stored as it is, and often as one strip of the whole image
        stored = key.dtype.newbyteorder(page.parent.byteorder)
        for plane in range(planes):
            for row in range(rows.start, rows.stop, 256):
                count = min(256, rows.stop - row)
                file.seek(page.dataoffsets[0] + (plane * height + row) * width * samples * key.dtype.itemsize)
                block = file.read_array(stored, count * width * samples).reshape(count, width, samples)
                out[row - rows.start : row - rows.start + count, :, plane] = block[:, columns]
        return out.reshape(*out.shape[:2], planes * samples)

    tall, wide = (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip, height), width)
    down, across = math.ceil(height / tall), math.ceil(width / wide)
    for plane in range(planes):
        for top in range(rows.start // tall * tall, rows.stop, tall):
            for left in range(columns.start // wide * wide, columns.stop, wide):
                number = (plane * down + top // tall) * across + left // wide
                if not page.databytecounts[number]:  # a sparse file leaves out tiles that have no data
                    continue
                file.seek(page.dataoffsets[number])
                data = file.read(page.databytecounts[number])  # first, as looking up a JPEG's decoder moves in the file
                tile = key.decode(data, number, jpegtables=page.jpegtables)[0][0]
                y, x = max(top, rows.start), max(left, columns.start)
                part = tile[y - top : rows.stop - top, x - left : columns.stop - left]
                out[y - rows.start :, x - columns.start :, plane][: part.shape[0], : part.shape[1]] = part
    return out.reshape(*out.shape[:2], planes * samples)
