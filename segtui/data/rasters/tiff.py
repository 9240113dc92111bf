"""TIFF as instruments write it: any number type, many bands, stacks of pages, and tiles that are read one by one."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from segtui.data.rasters.geometry import Geometry
from segtui.data.rasters.header import Header, Planes
from segtui.data.rasters.recent import recent
from segtui.errors import InputError, first_line

_PIXEL_SCALE, _NODATA = 33550, 42113
_GEO_TAGS = (_PIXEL_SCALE, 33922, 34264, 34735, 34736, 34737)
_MOST_BANDS_LAST = 16

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised, and named with its file


@contextlib.contextmanager
def _opened(path: Path, slot: str) -> Iterator[Any]:
    """The file's first series. Finding its pages takes time in proportion to their number, so it is kept, closed."""
    try:
        file = recent(f"{slot} pages", path, None, lambda: tifffile.TiffFile(path))
        file.filehandle.open()
        try:
            yield _series(file)
        finally:
            file.filehandle.close()
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the codecs raise nearly anything on damaged data
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
        raise InputError(f"{path} is damaged: {first_line(error)}.", "Replace or remove it.") from None


def _series(file: Any) -> Any:
    """Pages that were appended one at a time are each a series of their own, and together a stack."""
    first, *others = file.series
    if others and len(first) == 1 and all((one.shape, one.dtype) == (first.shape, first.dtype) for one in others):
        pages = [one.keyframe for one in file.series]
        file.series = [tifffile.TiffPageSeries(pages, (len(pages), *first.shape), first.dtype, "I" + first.axes)]
    return file.series[0]


def _axes(series: Any, planes: Planes) -> str:
    """A letter for each axis of the series: Y, X, C for bands and Z for slices."""
    axes, shape = series.axes, series.shape
    # An [H, W, bands] array that was saved without saying so is stored as H pages of W x bands.
    if axes == "QYX" and shape[2] <= _MOST_BANDS_LAST and 2 * shape[2] < min(shape[:2]):
        return "YXC"
    if planes != "auto" and len(axes) == 3 and axes.endswith("YX"):
        return "CYX" if planes == "bands" else "ZYX"
    return "".join(axis if axis in "YX" else "C" if axis in "SCE" else "Z" for axis in axes)


def read_header(path: Path, planes: Planes, slot: str) -> Header | None:
    """None for a single picture that needs turning or converting, such as CMYK or a palette, which Pillow does."""
    with _opened(path, slot) as series:
        page, axes = series.keyframe, _axes(series, planes)
        size = {
            letter: math.prod(n for axis, n in zip(axes, series.shape, strict=True) if axis == letter)
            for letter in "ZYXC"
        }
        plain = page.photometric in (1, 2) or (page.photometric == 6 and page.compression == 7)
        if len(series.shape) == len(page.shape) and (not plain or page.tags.valueof(274, 1) != 1):
            return None
        if series.dtype.kind not in "buif":
            raise InputError(f"{path} holds {series.dtype} numbers.", "Save it with whole or floating-point numbers.")
        scale, nodata = page.tags.valueof(_PIXEL_SCALE), None
        with contextlib.suppress(TypeError, ValueError):
            nodata = float(page.tags.valueof(_NODATA))
        unnamed = series.axes in ("QYX", "IYX") or (series.axes == "SYX" and series.kind == "shaped")
        return Header(
            "tiff",
            (size["Y"], size["X"]),
            size["C"],
            "uint8" if series.dtype.kind == "b" else series.dtype.name,
            size["Z"],
            Geometry(spacing=(float(scale[1]), float(scale[0])) if scale else None, nodata=nodata),
            open_planes=series.shape[0] if unnamed and axes != "YXC" else 0,
        )


def read_pixels(path: Path, planes: Planes, slot: str, index: int, rows: slice, columns: slice) -> np.ndarray:
    """[h, w, bands] of one slice."""
    with _opened(path, slot) as series:
        axes, page = _axes(series, planes), series.keyframe
        outer = len(axes) - len(page.shape)
        by_page = outer >= 0 and series.shape[outer:] == page.shape and math.prod(series.shape[:outer]) == len(series)
        if by_page and axes[outer:] == page.axes.replace("S", "C"):
            numbers = _arranged(np.arange(len(series)).reshape(series.shape[:outer]), axes[:outer])[index].ravel()
            parts = [_window(series[int(number)], rows, columns) for number in numbers]
            pixels = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        else:
            pixels = recent(slot, path, planes, lambda: _arranged(series.asarray(), axes))[index, rows, columns].copy()
    return pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels


def geo_tags(path: Path) -> list[tuple[int, int, int, Any, bool]]:
    """What places the picture on the Earth, as tifffile's `extratags`."""
    with _opened(path, "image") as series:
        tags = (tag for tag in series.keyframe.tags if tag.code in _GEO_TAGS)
        return [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags]


def _arranged(array: np.ndarray, axes: str) -> np.ndarray:
    """As [slices, H, W, bands]."""
    groups = [[place for place, axis in enumerate(axes) if axis == letter] for letter in "ZYXC"]
    ordered = array.transpose([place for group in groups for place in group])
    return ordered.reshape([math.prod(array.shape[place] for place in group) for group in groups])


def _window(page: Any, rows: slice, columns: slice) -> np.ndarray:
    """Decodes only the tiles or strips that the window touches."""
    key, file = page.keyframe, page.parent.filehandle
    planes, _, height, width, samples = key.shaped
    out = np.zeros((rows.stop - rows.start, columns.stop - columns.start, planes, samples), key.dtype)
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
                if not page.databytecounts[number]:  # a sparse file leaves empty tiles out
                    continue
                file.seek(page.dataoffsets[number])
                tile = key.decode(file.read(page.databytecounts[number]), number, jpegtables=page.jpegtables)[0][0]
                y, x = max(top, rows.start), max(left, columns.start)
                part = tile[y - top : rows.stop - top, x - left : columns.stop - left]
                out[y - rows.start :, x - columns.start :, plane][: part.shape[0], : part.shape[1]] = part
    return out.reshape(*out.shape[:2], planes * samples)
