"""The size, place and brightness of each object, as scikit-image's `regionprops` defines them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from segtui.data.instances import Instances
from segtui.data.rasters.geometry import MILLIMETRES, Geometry
from segtui.inference.outputs.runs import sheets
from segtui.inference.outputs.sizes import pixel_size

Columns = dict[str, list[Any]]  # a value for each object, by heading

# A border pixel's share of the outline in straight steps and in diagonal ones, by how many border pixels lie beside
# it and how many at its corners. These are the weights of `skimage.measure.perimeter`, which needs square pixels.
_STEPS = np.zeros((5, 5, 2))
_STEPS[2:4, :3], _STEPS[(0, 1), (2, 3)], _STEPS[1, 1:3] = (1, 0), (0, 1), (0.5, 0.5)


def measured(cuts: Sequence[Instances], is_3d: bool, means: np.ndarray, geometry: Geometry) -> Columns:
    """In pixels, and under headings that name their unit where the file has one. See `Objects` for the arguments."""
    axes, shape = "xyz"[: 2 + is_3d], np.array([*cuts[0].shape[::-1], len(cuts)])
    sizes, centres, lows, highs = _extents(cuts, len(means))
    size_name, steps = "volume" if is_3d else "area", np.zeros((len(means), 3))
    for cut in () if is_3d else cuts:
        steps[cut.properties["value"] - 1] = _outline_steps(cut)

    columns = {"slice": lows[:, 2]} if len(cuts) > 1 and not is_3d else {}
    columns |= {size_name: sizes} | {f"centre_{axis}": centres[:, n] for n, axis in enumerate(axes)}
    columns |= {f"min_{axis}": lows[:, n] for n, axis in enumerate(axes)}
    columns |= {f"max_{axis}": highs[:, n] for n, axis in enumerate(axes)}
    columns |= {} if is_3d else {"perimeter": steps @ (1, 1, math.sqrt(2))}
    columns["on_border"] = ((lows == 0) | (highs == shape))[:, : len(axes)].any(1)
    columns |= {f"mean_intensity_{band}": values for band, values in enumerate(means.T, 1)}
    if (each := pixel_size(geometry, len(axes))[0]) and geometry.spacing:
        unit, spacing = geometry.unit, np.array([*geometry.spacing[::-1], geometry.slice_spacing or 0])
        columns[f"{size_name}_{unit}{len(axes)}"] = sizes * each
        if is_3d and unit in MILLIMETRES:
            columns["volume_ml"] = sizes * each * MILLIMETRES[unit] ** 3 / 1000
        columns |= {f"centre_{axis}_{unit}": centres[:, n] * spacing[n] for n, axis in enumerate(axes)}
        sides = ("width", "height", "depth")[: len(axes)]
        columns |= {f"{side}_{unit}": (highs - lows)[:, n] * spacing[n] for n, side in enumerate(sides)}
        columns |= {} if is_3d else {f"perimeter_{unit}": steps @ (*spacing[:2], math.hypot(*spacing[:2]))}
    listed = {name: _listed(values, 7) for name, values in columns.items()}
    if (affine := geometry.map_affine) is not None:
        system = f"epsg{geometry.epsg}" if geometry.epsg else "map"
        places = affine[:, :2] @ centres[:, :2].T + affine[:, 2:]
        listed |= {f"{axis}_{system}": _listed(values, 11) for axis, values in zip("xy", places, strict=True)}
    return listed


def _listed(values: np.ndarray, digits: int) -> list[Any]:
    if values.dtype.kind != "f":
        return list(values.tolist())
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values.tolist()]


def _extents(cuts: Sequence[Instances], count: int) -> tuple[np.ndarray, ...]:
    """Each one's number of pixels, and as x, y and z its centre, where it starts and where it has ended."""
    sizes, sums = np.zeros(count, np.int64), np.zeros((count, 3))
    lows, highs = np.full((count, 3), np.iinfo(np.int64).max), np.zeros((count, 3), np.int64)
    for z, cut in enumerate(cuts):
        starts, stops, owners = cut.runs()
        (x, y), lengths, owners = np.divmod(starts, cut.shape[0]), stops - starts, cut.properties["value"][owners] - 1
        np.add.at(sizes, owners, lengths)
        spans: list[tuple[Any, Any]] = [(x, x + 1), (y, y + lengths), (z, z + 1)]
        for axis, (low, high) in enumerate(spans):
            np.add.at(sums[:, axis], owners, lengths * (low + high - 1) / 2)
            np.minimum.at(lows[:, axis], owners, low)
            np.maximum.at(highs[:, axis], owners, high)
    return sizes, sums / sizes[:, None], lows, highs


def _outline_steps(instances: Instances) -> np.ndarray:
    """[objects, 3]: the steps across, down and diagonally through the centres of each one's border pixels."""
    steps = np.zeros((len(instances), 3))
    for pixels, owners, _ in sheets(instances):
        width, border = pixels.shape[1], pixels.copy()
        border[1:-1, 1:-1] &= ~(pixels[:-2, 1:-1] & pixels[2:, 1:-1] & pixels[1:-1, :-2] & pixels[1:-1, 2:])
        places, flat = np.flatnonzero(border), border.ravel().view(np.uint8)
        across, down, *corners = (
            flat[places - step] + flat[places + step] for step in (1, width, width - 1, width + 1)
        )
        straight, diagonal = _STEPS[across + down, sum(corners)].T
        share = across / np.maximum(across + down, 1)
        for axis, lengths in enumerate((straight * share, straight * (1 - share), diagonal)):
            np.add.at(steps[:, axis], owners[places % width], lengths)
    return steps
