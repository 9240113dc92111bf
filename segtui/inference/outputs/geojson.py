"""Objects as GeoJSON: in pixels as QuPath imports them, or on the map as GDAL and QGIS read them."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segtui.data.classes import Class
from segtui.data.instances import Instances
from segtui.data.rasters.geometry import Geometry
from segtui.inference.outputs.polygons import outlines

MOST_ANNOTATIONS = 5000  # QuPath lets people edit annotations, but is built for large numbers only of detections


class FeatureCollection:
    """A file that grows by a frame at a time."""

    def __init__(self, path: Path, geometry: Geometry) -> None:
        self._path, self._affine, self._separator = path, geometry.map_affine, "\n"
        # Readers take coordinates with no system for degrees, so one that has no code is called unknown.
        system = f"urn:ogc:def:crs:EPSG::{geometry.epsg}" if geometry.epsg else 'LOCAL_CS["Unknown"]'
        crs = "" if self._affine is None else f'"crs": {json.dumps({"type": "name", "properties": {"name": system}})}, '
        path.write_text(f'{{"type": "FeatureCollection", {crs}"features": [')

    def add(self, found: Instances, classes: Sequence[Class], tolerance: float | None, z: int, t: int) -> None:
        by_id, kind = {one.id: one for one in classes}, "detection" if len(found) > MOST_ANNOTATIONS else "annotation"
        outlined = outlines(found, tolerance, holes=True)
        with self._path.open("a") as file:
            for one, number, parts in zip(found, found.properties["value"].tolist(), outlined, strict=True):
                rings = [list(map(self._coordinates, part)) for part in parts]
                geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": rings}
                if len(parts) == 1:
                    geometry = {"type": "Polygon", "coordinates": rings[0]}
                name, colour = by_id[one.class_id].name, by_id[one.class_id].colour
                facts = {"id": number} | ({} if one.score is None else {"score": round(one.score, 4)})
                # QuPath keeps only the last three, and a GIS makes a column of each.
                properties = {**facts, "class": name, "objectType": kind, "measurements": facts}
                properties["classification"] = {"name": name, "color": colour}
                geometry |= {"plane": {"c": -1, "z": z, "t": t}} if z or t else {}
                file.write(self._separator)
                file.write(json.dumps({"type": "Feature", "geometry": geometry, "properties": properties}))
                self._separator = ",\n"

    def finish(self) -> None:
        with self._path.open("a") as file:
            file.write("\n]}\n")

    def _coordinates(self, ring: np.ndarray) -> Any:
        """Closed, and anticlockwise around a part if y points up, as RFC 7946 asks."""
        ring = np.concatenate([ring, ring[:1]])
        if self._affine is None:
            return ring.tolist()
        (a, b), (c, d) = steps = self._affine[:, :2]
        decimals = 5 - math.floor(math.log10(abs(a) + abs(b) or 1))
        return ((ring - 0.5) @ steps.T + self._affine[:, 2]).round(decimals)[:: 1 if a * d > b * c else -1].tolist()
