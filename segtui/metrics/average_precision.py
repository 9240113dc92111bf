"""COCO's mask AP, computed by pycocotools."""

from __future__ import annotations

import contextlib
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from segtui.data.instances import Instances
from segtui.metrics.overlap import known, known_mean


@dataclass(frozen=True)
class MaskAP:
    """None stands where there is no labelled object to find."""

    ap: float | None  # averaged over IoU thresholds from 0.5 to 0.95
    ap50: float | None
    ap75: float | None
    by_class: dict[int, float | None]


class AveragePrecision:
    """Gathers labelled and predicted objects an image at a time. A prediction with no score counts as certain."""

    def __init__(self) -> None:
        self._images = 0
        self._sides: tuple[list[dict[str, Any]], list[dict[str, Any]]] = [], []

    def add(self, true: Instances, predicted: Instances) -> None:
        self._images += 1
        for side, objects in zip(self._sides, (true, predicted), strict=True):
            for one in objects:
                about = {"id": len(side) + 1, "image_id": self._images, "category_id": one.class_id}
                score = 1.0 if one.score is None else one.score
                side.append(about | one.mask.to_coco() | {"score": score, "iscrowd": one.crowd})

    def average_precision(self, most_objects: int | None = None) -> MaskAP:
        """With `most_objects`, only that many of the best predictions of each class in each image count."""
        most_objects = most_objects or len(self._sides[1]) or 1
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(*map(self._as_coco, self._sides), "segm")
            params = evaluation.params
            params.maxDets, params.areaRng, params.areaRngLbl = [most_objects], params.areaRng[:1], ["all"]
            if not params.catIds:
                return MaskAP(None, None, None, {})
            evaluation.evaluate()
            evaluation.accumulate()
        precision = evaluation.eval["precision"][..., 0, 0].mean(axis=1)  # [thresholds, classes]
        precision[precision < 0] = np.nan
        by_class = precision.mean(axis=0)
        ap, ap50, ap75 = (known(known_mean(values)) for values in (by_class, precision[0], precision[5]))
        return MaskAP(ap, ap50, ap75, dict(zip(map(int, params.catIds), map(known, by_class), strict=True)))

    def _as_coco(self, annotations: list[dict[str, Any]]) -> COCO:
        coco = COCO()
        # The size of an image is read only to draw polygons, and these objects are all RLE.
        images = [{"id": number + 1, "height": 0, "width": 0} for number in range(self._images)]
        categories = [{"id": one} for one in {annotation["category_id"] for annotation in annotations}]
        coco.dataset = {"images": images, "categories": categories, "annotations": annotations}
        coco.createIndex()
        return coco
