"""Objects as COCO, YOLO and LabelMe write them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from segtui.data.classes import Class
from segtui.data.instances import Instances
from segtui.inference.outputs.objects import object_classes
from segtui.inference.outputs.polygons import joined, outlines

LABELME_VERSION = "5.5.0"  # whose layout this is


class Outlined(NamedTuple):
    id: int
    class_id: int
    parts: list[np.ndarray]  # [N, 2] as x, y in pixels


def outlined(found: Instances, tolerance: float | None) -> list[Outlined]:
    """Largest first: a reader that paints them in order then leaves the smallest on top, as the class map does."""
    found = found.take(np.argsort(-found.areas, kind="stable"))
    parts = ([ring for (ring,) in one] for one in outlines(found, tolerance))
    return list(map(Outlined, found.properties["value"].tolist(), found.class_ids.tolist(), parts))


def coco_annotations(found: Instances) -> list[dict[str, Any]]:
    return [
        {"category_id": one.class_id, "object_id": number, "iscrowd": 0}
        | ({} if one.score is None else {"score": round(one.score, 4)})
        | one.mask.to_coco()
        for one, number in zip(found, found.properties["value"].tolist(), strict=True)
    ]


def yolo_text(objects: Sequence[Outlined], classes: Sequence[Class], shape: tuple[int, int]) -> str:
    """YOLO counts the classes from 0 without gaps or a background, and has one polygon an object."""
    numbers = {one.id: number for number, one in enumerate(object_classes(classes))}
    lines = []
    for _, class_id, parts in objects:
        shares = (joined(parts) / shape[::-1]).ravel().tolist()
        lines.append(f"{numbers[class_id]} {' '.join(f'{share:.7f}' for share in shares)}\n")
    return "".join(lines)


def labelme_document(
    objects: Sequence[Outlined], classes: Sequence[Class], shape: tuple[int, int], picture: str
) -> dict[str, Any]:
    names = {one.id: one.name for one in classes}
    shapes = [
        {
            "label": names[class_id],
            "points": part.round(2).tolist(),
            "group_id": number,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
        }
        for number, class_id, parts in objects
        for part in parts
    ]
    image = {"imagePath": picture, "imageData": None, "imageHeight": shape[0], "imageWidth": shape[1]}
    return {"version": LABELME_VERSION, "flags": {}, "shapes": shapes, **image}
