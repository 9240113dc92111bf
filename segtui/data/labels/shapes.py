"""Labels that are drawn shapes, held as COCO's RLE. Each is checked first: pycocotools trusts its input with memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from segtui.data.labels.listing import Labels, Rle, Shape
from segtui.data.masks.coded import UNCOVERED, CodedMask
from segtui.data.rasters import Raster
from segtui.data.rle import RunMask, run_lengths
from segtui.errors import InputError


@dataclass(frozen=True, slots=True, eq=False)
class Shapes:
    """The shapes of one image, which may overlap."""

    path: Path
    shape: tuple[int, int]
    drawn: list[Shape] = field(default_factory=list)
    # Their parts in the order of painting, where the format has one. Otherwise smaller shapes cover larger ones.
    layers: list[Shape] = field(default_factory=list)

    def fitted(self, image: Raster) -> tuple[Raster, Sequence[Labels]]:
        image = image.with_bands(image.header.open_planes)
        if image.is_stack or image.header.series > 1:
            count = f"{image.slices} slices" if image.is_stack else f"{image.header.series} series"
            message = f"{image.path} has {count}, but {self.path} does not say which one it labels."
            raise InputError(message, "Save each as an image of its own, or the labels as a stack of masks.")
        return image, [self]

    def coded(self, *, exact: bool = False) -> CodedMask:
        markings = dict.fromkeys([UNCOVERED, *(one.marking for one in self.drawn)])
        code_of = {marking: code for code, marking in enumerate(markings)}
        columns = np.zeros(self.shape[0] * self.shape[1], np.uint8 if len(code_of) <= 256 else np.uint16)
        for one in self.layers or sorted(self.drawn, key=lambda one: -int(coco_mask.area(one.rle))):
            runs = run_lengths(one.rle["counts"])
            inner = runs[1 : len(runs) // 2 * 2]  # from the shape's first pixel to its last
            inside = np.repeat(np.arange(len(inner)) % 2 == 0, inner)
            columns[runs[0] : runs[0] + len(inside)][inside] = code_of[one.marking]
        return CodedMask.counted(columns.reshape(self.shape[::-1]).T, dict(enumerate(code_of)))

    def instances(self) -> list[Shape]:
        return self.drawn


def packed(mask: RunMask) -> Rle:
    return {"size": list(mask.shape), "counts": mask.to_coco()["segmentation"]["counts"].encode()}


def compress(segmentation: Any, shape: tuple[int, int]) -> Rle | None:
    """Any form of segmentation as compressed RLE, or None when it covers no pixel.

    A ValueError goes on from the name of the annotation, as in "has a polygon far outside its image".
    """
    if isinstance(segmentation, list) and len(segmentation) == 1 and isinstance(segmentation[0], dict):
        segmentation = segmentation[0]
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        rle = _checked_rle(segmentation, shape)
    elif isinstance(segmentation, list):
        polygons = _checked_polygons(segmentation, shape)
        if not polygons:
            return None
        rle = coco_mask.merge(coco_mask.frPyObjects(polygons, *shape))
    else:
        raise ValueError("has a segmentation that is neither polygons nor RLE")
    return rle if coco_mask.area(rle) else None


def _checked_polygons(segmentation: list[Any], shape: tuple[int, int]) -> list[list[float]]:
    one_without_brackets = not isinstance(segmentation[0], list) or all(
        isinstance(part, list) and len(part) == 2 and not isinstance(part[0], list) for part in segmentation
    )
    polygons = []
    for part in [segmentation] if one_without_brackets else segmentation:
        points = numbers(part, "polygon")
        if len(points) % 2:
            raise ValueError("has a polygon with an odd number of coordinates")
        if len(points) < 6:  # no area; and pycocotools would take four numbers for a box
            continue
        if np.abs(points).max() > 4 * max(shape):  # rasterising costs memory in proportion to the outline
            raise ValueError(f"has a polygon far outside its {shape[1]}x{shape[0]} image")
        polygons.append(points.tolist())
    return polygons


def _checked_rle(rle: dict[str, Any], shape: tuple[int, int]) -> dict[str, Any]:
    size = numbers(rle.get("size", shape), "size").tolist()
    if size != list(shape):
        given = "x".join(f"{side:g}" for side in size[1::-1])
        raise ValueError(f"has RLE of size {given}, but its image is {shape[1]}x{shape[0]}")
    if (counts := rle.get("counts")) is None:
        raise ValueError('has no "counts"')
    runs = run_lengths(counts.strip().encode(errors="replace")) if isinstance(counts, str) else numbers(counts, "RLE")
    pixels = shape[0] * shape[1]
    if ((runs < 0) | (runs > pixels) | (runs % 1 != 0)).any() or runs.sum() != pixels:
        raise ValueError(f"has RLE counts that do not add up to its {shape[1]}x{shape[0]} image")
    return coco_mask.frPyObjects({"size": list(shape), "counts": runs.astype(np.int64).tolist()}, *shape)


def numbers(values: Any, what: str) -> np.ndarray:
    try:
        numbers = np.array(values, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise ValueError(f"has a {what} that is not made of numbers")
    return numbers
