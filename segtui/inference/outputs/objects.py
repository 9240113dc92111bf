"""Objects as COCO, YOLO and LabelMe write them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from segtui.data.classes import Class, is_background
from segtui.data.instances import Instance, Instances
from segtui.data.prediction import Prediction
from segtui.inference.outputs.polygons import joined, outlines

# Numbering the regions takes four bytes a pixel, so a larger image is cut into squares, and its regions with it.
WHOLE_PIXELS, BLOCK_SIDE = 50_000_000, 4096
LABELME_VERSION = "5.5.0"  # whose layout this is

Outlined = tuple[int, list[np.ndarray]]  # a class id, and [N, 2] as x, y in pixels for each part of the object


def object_classes(classes: Sequence[Class]) -> list[Class]:
    return [one for one in classes if not is_background(one.name)]


def classes_in(labels: np.ndarray, classes: Sequence[Class]) -> list[Class]:
    """Those that occur, less the background."""
    seen = np.zeros(max(one.id for one in classes) + 1, bool)
    for start in range(0, len(labels), 256):
        rows = labels[start : start + 256].ravel()
        seen[rows[0]] = seen[rows[1:][rows[1:] != rows[:-1]]] = True
    return [one for one in object_classes(classes) if seen[one.id]]


def objects_of(prediction: Prediction, classes: Sequence[Class]) -> Instances:
    """The model's own objects, or else each connected region of each class but the background."""
    if prediction.instances is not None:
        return prediction.instances
    labels = prediction.labels
    side = BLOCK_SIDE if labels.size > WHOLE_PIXELS else None
    return Instances.of_regions(labels, [one.id for one in classes_in(labels, classes)], prediction.confidence, side)


def outlined(instances: Instances, tolerance: float) -> Iterator[Outlined]:
    """Largest first: a reader that paints them in order then leaves the smallest on top, as the class map does."""
    for one in instances.take(np.argsort(-instances.areas, kind="stable")):
        (rows, columns), pixels = one.mask.cropped()
        yield one.class_id, [part + np.array([columns.start, rows.start]) for part in outlines(pixels, tolerance)]


def coco_annotation(instance: Instance) -> dict[str, Any]:
    score = {} if instance.score is None else {"score": round(instance.score, 4)}
    return {"category_id": instance.class_id, "iscrowd": 0, **score, **instance.mask.to_coco()}


def yolo_text(objects: Sequence[Outlined], classes: Sequence[Class], shape: tuple[int, int]) -> str:
    """YOLO counts the classes from 0 without gaps or a background, and has one polygon an object."""
    numbers = {one.id: number for number, one in enumerate(object_classes(classes))}
    lines = []
    for class_id, parts in objects:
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
            "group_id": number if len(parts) > 1 else None,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
        }
        for number, (class_id, parts) in enumerate(objects)
        for part in parts
    ]
    image = {"imagePath": picture, "imageData": None, "imageHeight": shape[0], "imageWidth": shape[1]}
    return {"version": LABELME_VERSION, "flags": {}, "shapes": shapes, **image}
