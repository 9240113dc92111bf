"""The size and place of a TIFF's pixels as ImageJ, OME and GeoTIFF store them, to read and to write again."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from segtui.data.rasters.geometry import MILLIMETRES, Axis, Geometry

_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, _NODATA = 33550, 33922, 34264, 34735, 42113
_GEO_TAGS = (_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS, 34736, 34737, 50844)
_MODEL_KEY, _RASTER_KEY, _GEOGRAPHIC_KEY, _PROJECTED_KEY, _UNIT_KEY = 1024, 1025, 2048, 3072, 3076
_USER_DEFINED = 32767
_IMAGEJ_KEYS = ("spacing", "unit", "yunit", "zunit", "finterval", "tunit", "xorigin", "yorigin", "zorigin")
_MICRONS = ("µm", "μm", "\\u00b5m", "micron", "microns", "micrometer")


def read_geometry(series: Any, axes: tuple[Axis, ...]) -> Geometry:
    tags, geometry = series.keyframe.tags, Geometry(axes)
    with contextlib.suppress(TypeError, ValueError):
        nodata = float(tags.valueof(_NODATA))
        if series.dtype == np.float32 and abs(nodata) < 2.0**128:  # the text may have other digits than its pixels
            nodata = float(np.float32(nodata))
        geometry = replace(geometry, nodata=nodata)
    if _PIXEL_SCALE in tags or _TRANSFORMATION in tags:
        return _on_map(geometry, tags)
    stored = _calibration(series)
    if series.kind == "ome":
        sizes = [(stored.get(f"PhysicalSize{axis}"), stored.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XYZ"]
    elif unit := stored.get("unit"):
        across, down = (1 / value if value else None for value in series.keyframe.resolution)
        depth = stored.get("spacing", 1)  # ImageJ leaves out a spacing of 1
        sizes = [(across, unit), (down, stored.get("yunit", unit)), (depth, stored.get("zunit", unit))]
    else:
        return geometry
    unit = _unit(sizes[0][1])
    across, down, depth = (_converted(size, _unit(own), unit) for size, own in sizes)
    if not (across and down) or unit.startswith("pixel"):
        return geometry
    has_depth = any(axis.name == "Z" for axis in axes)
    return replace(geometry, spacing=(down, across), slice_spacing=depth if has_depth else None, unit=unit)


def writing_options(series: Any) -> dict[str, Any]:
    """What tifffile needs to write another image of the same kind on this one's grid."""
    options = {"metadata": _calibration(series), "extratags": geo_tags(series)}
    if series.kind == "imagej" and all(series.keyframe.resolution):
        options["resolution"] = series.keyframe.resolution
    return options


def _calibration(series: Any) -> dict[str, Any]:
    """The sizes of a voxel and of a time step, as the `metadata` that tifffile writes to a file of the same kind."""
    if series.kind == "imagej":
        stored = {key: value for key, value in series.parent.imagej_metadata.items() if key in _IMAGEJ_KEYS}
        return {key: _unit(value) if key.endswith("unit") else value for key, value in stored.items()}
    if series.kind != "ome":
        return {}
    images = ome_pixels(series.parent)
    if len(images) != len(series.parent.series):  # some are in files that are missing, so places do not correspond
        return {}
    pixels = images[series.parent.series.index(series)]
    return {key: value for key, value in pixels.items() if key.startswith(("PhysicalSize", "TimeIncrement"))}


def ome_pixels(file: Any) -> list[dict[str, str]]:
    """The attributes of each image that the file's OME-XML describes."""
    try:
        return [one.attrib for one in ElementTree.fromstring(file.ome_metadata or "").iterfind("{*}Image/{*}Pixels")]
    except ElementTree.ParseError:  # tifffile then reads the file as a plain TIFF
        return []


def geo_tags(series: Any) -> list[tuple[int, int, int, Any, bool]]:
    """What places the picture on the Earth, as tifffile's `extratags`. It takes text that is not ASCII as bytes."""
    tags = (tag for tag in series.keyframe.tags if tag.code in _GEO_TAGS)
    return [(t.code, t.dtype, t.count, t.astuple()[3] if isinstance(t.value, str) else t.value, True) for t in tags]


def _on_map(geometry: Geometry, tags: Any) -> Geometry:
    directory = np.reshape(tags.valueof(_GEO_KEYS, ()), -1).tolist()
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    affine, ties = np.eye(4), tags.valueof(_TIE_POINTS)
    if _TRANSFORMATION in tags:
        affine[:2] = np.reshape(tags.valueof(_TRANSFORMATION), (4, 4))[:2]
    else:
        affine[0, 0], affine[1, 1] = np.multiply(tags.valueof(_PIXEL_SCALE)[:2], (1, -1))
        if ties is not None:
            affine[:2, 3] = ties[3:5] - affine[:2, :2] @ ties[:2]
    if keys.get(_RASTER_KEY) != 2:  # the tags give the corner of a pixel, unless they say that it is a point
        affine[:2, 3] += affine[:2, :2] @ (0.5, 0.5)
    across, down = np.linalg.norm(affine[:2, :2], axis=0).tolist()
    in_degrees = keys.get(_MODEL_KEY) == 2
    epsg = keys.get(_GEOGRAPHIC_KEY if in_degrees else _PROJECTED_KEY)
    is_placed = (ties is not None or _TRANSFORMATION in tags) and np.isfinite(affine).all()
    return replace(
        geometry,
        spacing=(down, across),
        unit="degree" if in_degrees else {9001: "m", 9002: "ft"}.get(keys.get(_UNIT_KEY, 0)),
        affine=tuple(map(tuple, affine.tolist())) if is_placed else None,
        epsg=None if epsg == _USER_DEFINED else epsg,
    )


def _unit(name: object) -> str:
    """In ASCII, which is all that ImageJ's header may hold."""
    return "um" if str(name).lower() in _MICRONS else str(name).encode("ascii", "backslashreplace").decode()


def _converted(size: Any, unit: str, wanted: str) -> float | None:
    try:
        size = abs(float(size)) * (1 if unit == wanted else MILLIMETRES[unit] / MILLIMETRES[wanted])
    except (TypeError, ValueError, KeyError):
        return None
    return size if 0 < size < np.inf else None
