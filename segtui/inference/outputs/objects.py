"""Objects as COCO, YOLO and LabelMe write them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from segtui.data.classes import Class
from segtui.inference.outputs.polygons import joined, outlines
from segtui.inference.outputs.regions import Region, object_classes
from segtui.inference.prediction import placed

LABELME_VERSION = "5.5.0"  # whose layout this is


@dataclass(frozen=True, eq=False)
class Outlined:
    class_id: int
    parts: list[np.ndarray]  # [N, 2] each, as x, y in pixels
    area: int


def outlined(region: Region, tolerance: float) -> Outlined:
    corner = np.array([region.left, region.top])
    parts = [part + corner for part in outlines(region.pixels, tolerance)]
    return Outlined(region.class_id, parts, int(np.count_nonzero(region.pixels)))


def coco_annotation(region: Region, shape: tuple[int, int]) -> dict[str, Any]:
    mask = placed(region.pixels, region.top, region.left, shape, 0).to_coco()
    score = {} if region.score is None else {"score": round(region.score, 4)}
    return {"category_id": region.class_id, "iscrowd": 0, **score, **mask}


def yolo_text(objects: Sequence[Outlined], classes: Sequence[Class], shape: tuple[int, int]) -> str:
    """YOLO counts the classes from 0 without gaps or a background, and has one polygon an object."""
    numbers = {one.id: number for number, one in enumerate(object_classes(classes))}
    lines = []
    for one in _largest_first(objects):
        shares = (joined(one.parts) / shape[::-1]).ravel().tolist()
        lines.append(f"{numbers[one.class_id]} {' '.join(f'{share:.7f}' for share in shares)}\n")
    return "".join(lines)


def labelme_document(
    objects: Sequence[Outlined], classes: Sequence[Class], shape: tuple[int, int], picture: str
) -> dict[str, Any]:
    names = {one.id: one.name for one in classes}
    shapes = [
        {
            "label": names[one.class_id],
            "points": part.round(2).tolist(),
            "group_id": number if len(one.parts) > 1 else None,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
        }
        for number, one in enumerate(_largest_first(objects))
        for part in one.parts
    ]
    image = {"imagePath": picture, "imageData": None, "imageHeight": shape[0], "imageWidth": shape[1]}
    return {"version": LABELME_VERSION, "flags": {}, "shapes": shapes, **image}


def _largest_first(objects: Sequence[Outlined]) -> list[Outlined]:
    """A reader that paints them in order then leaves the smallest on top, as the class map does."""
    return sorted(objects, key=lambda one: -one.area)
