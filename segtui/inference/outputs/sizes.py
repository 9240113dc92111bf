"""How large each class is in each image or volume, and how many objects it has, by the file's own geometry."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from segtui.data.classes import Class, background_ids, regions_of
from segtui.data.rasters import Raster
from segtui.data.rasters.geometry import MILLIMETRES, Geometry
from segtui.data.volume import depth_of
from segtui.metrics.confusion import Confusion

_WEB_MERCATOR = 3857

# As receipts hold it: its `place` in the file, the size of one pixel in each of `units`, the `pixels` of each
# region by its id, the `counts` of objects by class name, and a `note` on the units.
Row = dict[str, Any]
_NOT_MEASURED: Row = {"place": {}, "units": {}, "pixels": {}, "note": "To measure it, predict it with formats=table."}


class Sizes:
    """Counts the pixels of one item. Each series and time point has a row, over which the slices of a volume add up."""

    def __init__(self, series: Sequence[Raster], for_volumes: bool = False) -> None:
        """`for_volumes` says that the model has taken the last axis for depth, whatever its name, unless it is time."""
        self.rows: list[Row] = []
        self._of_frame: list[tuple[Row, int]] = []
        for number, raster in enumerate(series):
            axes = [axis for axis in raster.geometry.slice_axes if axis.length > 1]
            # The pages of a TIFF that names no axis are taken for slices.
            depth = next((axis for name in "ZQI" for axis in reversed(axes) if axis.name == name), None)
            if for_volumes:
                depth = axes[-1] if depth_of(raster) > 1 else None
            rows: dict[tuple[int, ...], Row] = {}
            for steps in np.ndindex(*(axis.length for axis in axes)):
                place = {"series": number} if len(series) > 1 else {}
                named = zip(axes, steps, strict=True)
                place |= {"time" if axis.name == "T" else axis.name: step for axis, step in named if axis is not depth}
                if (key := tuple(place.values())) not in rows:
                    rows[key] = _row(place, raster.geometry, depth is not None)
                self._of_frame.append((rows[key], depth.length if depth else 1))
            self.rows += rows.values()

    def row_of(self, index: int) -> tuple[Row, int]:
        """The row of a frame, and how many slices share it."""
        if index == len(self._of_frame):  # a clip's length is known only at its end
            self.rows.append(_row({"time": index}, Geometry(), False))
            self._of_frame.append((self.rows[-1], 1))
        return self._of_frame[index]

    def add(self, index: int, labels: np.ndarray, classes: Sequence[Class]) -> None:
        counted = Confusion(classes).add(labels, labels)
        pixels = zip(counted.regions, counted.counts[1].tolist(), strict=True)
        self.row_of(index)[0]["pixels"].update({str(one.id): count for one, count in pixels if count})


def _row(place: dict[str, int], geometry: Geometry, is_volume: bool) -> Row:
    unit, (size, note) = geometry.unit, pixel_size(geometry, 3 if is_volume else 2)
    units: dict[str, float | None]
    if not is_volume:
        units = {"pixels": 1} | ({f"{unit}2": size} if size else {})
        note = note if geometry.spacing else ""  # nobody expects a photo to have a scale
    elif size and unit not in MILLIMETRES:
        units, note = {"voxels": 1, "ml": None, f"{unit}3": size}, f'The unit "{unit}" is not known.'
    else:
        units = {"voxels": 1, "ml": size and size * MILLIMETRES[str(unit)] ** 3 / 1000}
        units |= {f"{unit}3": size} if size and unit in ("um", "nm") else {}
    return {"place": place, "units": units, "pixels": Counter(), "note": note}


def pixel_size(geometry: Geometry, dimensions: int) -> tuple[float | None, str]:
    """The area of a pixel or the volume of a voxel in the file's unit, and why it is unknown or in doubt."""
    steps = [*(geometry.spacing or (None, None)), geometry.slice_spacing][:dimensions]
    if None in steps:
        return None, f"The file gives no spacing{' between its slices' if geometry.spacing else ''}."
    if geometry.unit == "degree" or geometry.epsg == _WEB_MERCATOR:
        return None, "The size of this map's pixels on the ground changes with the latitude."
    if geometry.unit is None:
        return None, "The file gives no unit for its spacing."
    if geometry.affine is None:
        if geometry.unit == "mm" and set(steps) == {1}:
            return None, "The file gives no position, and only the default spacing of 1."
        size, is_default = math.prod(step or 0 for step in steps), False
    else:
        # With a tilted gantry the axes are not at right angles, and a voxel is smaller than its spacings' product.
        edges = np.array(geometry.affine)[:3, :dimensions]
        size = math.sqrt(max(np.linalg.det(edges.T @ edges), 0))
        is_default = np.array_equal(np.abs(geometry.affine), np.eye(4))
    if not 0 < size < math.inf:
        return None, "The file's spacing is zero or no number."
    return size, "Check the spacing: 1 with the origin at 0 is also what programs write by default." * is_default


def size_table(items: Mapping[str, Sequence[Row] | None], classes: Sequence[Class]) -> Iterator[list[object]]:
    """The headings, and then the rows of each item, by its name."""
    rows = [(name, row) for name, own in items.items() for row in own or [_NOT_MEASURED]]
    places, units = (list(dict.fromkeys(key for _, row in rows for key in row[part])) for part in ("place", "units"))
    units.sort(key=lambda unit: unit in ("voxels", "pixels"))
    regions = regions_of(classes)
    backgrounds = background_ids(regions)
    columns = [(one, unit) for unit in units for one in regions if one.id not in backgrounds]
    counted = list(dict.fromkeys(name for _, row in rows for name in row.get("counts", ())))
    totals = ["objects", *(f"{name} count" for name in counted)] if counted else []
    yield ["image", *places, *totals, *(f"{one.name} {unit}" for one, unit in columns), "note"]
    for name, row in rows:
        counts = [sum(own.values()), *map(own.get, counted)] if (own := row.get("counts")) else [None] * len(totals)
        sizes = (_size(row["pixels"].get(str(one.id), 0), row["units"].get(unit)) for one, unit in columns)
        yield [name, *map(row["place"].get, places), *counts, *sizes, row["note"]]


def _size(pixels: int, each: float | None) -> float | None:
    """Headers hold a spacing in 32 bits, which is good for seven digits."""
    return None if each is None else pixels if each == 1 else float(f"{pixels * each:.7g}")
