"""Generated micrographs of live and dead cells that touch, labelled cell by cell: the data of docs/objects.md."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from scipy import ndimage

from segtui.data.instances import Instances

NAMES, LIVE, DEAD = ("live", "dead"), 1, 2
COUNTS = {"train": 12, "val": 5, "new": 4}
MISLABELLED = "val-03"  # the cells of its left third were never labelled, for the review to find
PIXEL_UM = 0.65

_SHAPE = (192, 256)
_STAINS = {LIVE: (50, 215, 130), DEAD: (235, 70, 190)}


def write_cultures(folder: Path) -> None:
    """Writes `labelled/train` and `labelled/val` as COCO, and `new`, with no labels. They are the same every time."""
    scale: dict[str, Any] = {"imagej": True, "resolution": (1 / PIXEL_UM,) * 2, "metadata": {"unit": "um"}}
    for seed, (part, count) in enumerate(COUNTS.items()):
        place, labels = folder / "new" if part == "new" else folder / "labelled" / part, {}
        place.mkdir(parents=True, exist_ok=True)
        for number in range(1, count + 1):
            name, (image, cells) = f"{part}-{number:02}", draw_culture(np.random.default_rng([seed, number]))
            tifffile.imwrite(place / f"{name}.tif", image, **scale)
            if name == MISLABELLED:
                cells = cells.take(np.array([3 * mask.box[1].stop > _SHAPE[1] for mask in cells.masks]))
            labels[f"{name}.tif"] = cells
        if part != "new":
            write_coco(place, labels, NAMES)


def write_coco(folder: Path, labels: Mapping[str, Instances], names: Sequence[str]) -> None:
    """The objects of each image file in the folder. The names are those of the classes from 1 on."""
    images, annotations = [], list[dict[str, Any]]()
    for image_id, (file, objects) in enumerate(labels.items(), start=1):
        images.append({"id": image_id, "file_name": file, "height": objects.shape[0], "width": objects.shape[1]})
        for one in objects:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": one.class_id}
            annotations.append({**ids, "iscrowd": 0, **one.mask.to_coco()})
    categories = [{"id": number, "name": name} for number, name in enumerate(names, start=1)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "_annotations.coco.json").write_text(json.dumps(coco), encoding="utf-8")


def draw_culture(rng: np.random.Generator) -> tuple[np.ndarray, Instances]:
    """The cells grow in colonies and press each other flat. The dead ones are smaller, and take another stain."""
    centres, wanted = rng.uniform(0, _SHAPE, (0, 2)), rng.integers(24, 46)
    while len(centres) < wanted:
        point = rng.uniform(4, np.subtract(_SHAPE, 4))
        if 16 < np.linalg.norm(centres - point, axis=1).min(initial=99) < (21 if rng.random() < 0.95 else 999):
            centres = np.vstack([centres, point])
    kinds = np.where(rng.random(wanted) < rng.uniform(0.15, 0.45), DEAD, LIVE)
    waves = ndimage.gaussian_filter(rng.normal(0, 18, (2, *_SHAPE)), (0, 5, 5))
    places = (np.indices(_SHAPE) + waves).reshape(2, -1)
    depths = np.empty((wanted, *_SHAPE), np.float32)  # 0 at a cell's centre, and 1 at its edge
    for depth, centre, kind in zip(depths, centres, kinds, strict=True):
        squeeze = (np.eye(2) + rng.uniform(-0.18, 0.18, (2, 2))) / (rng.uniform(11, 14) if kind == LIVE else 9.5)
        depth[:] = np.hypot(*squeeze @ (places - centre[:, None])).reshape(_SHAPE)
    owners, (nearest, second) = depths.argmin(0), np.partition(depths, 1, 0)[:2]
    grain = ndimage.gaussian_filter(rng.normal(0, 0.3, _SHAPE), 1)
    light = (0.75 - 0.25 * nearest**2 + grain) * (1 - 0.55 * np.exp(-9 * (second - nearest))) * (nearest < 1)
    stains = np.array([_STAINS[kind] for kind in kinds]) * rng.uniform(0.85, 1.3, (wanted, 1))
    nuclei = np.multiply.outer(np.exp(-((nearest / 0.36) ** 4)), (40, 15, 95))
    image = ndimage.gaussian_filter(light[..., None] * stains[owners] + nuclei, (0.7, 0.7, 0))
    image += rng.normal((10, 13, 22), 3, image.shape)
    cells = Instances.of_labels((owners + 1) * (nearest < 1), dict(enumerate(kinds, start=1)))
    return image.clip(0, 255).astype(np.uint8), cells
