"""Scores a predictor on held-out objects, at the full size of their images, and records what it saw."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from segtui.data.classes import Class, default_colour
from segtui.data.instances import Instances
from segtui.data.overlay import overlay
from segtui.data.rle import RunMask
from segtui.metrics.overlap import mask_iou
from segtui.record.storage.files import atomic_write
from segtui.review.objects import object_maps
from segtui.review.writer import ReviewWriter, Source
from segtui.worker.job import Job
from segtui.workloads.finetune.images import ObjectImage
from segtui.workloads.finetune.options import FinetuneOptions

Predictor = Callable[[ObjectImage], Iterator[tuple[np.ndarray, np.ndarray]]]  # each object's true and predicted mask

_OVERLAY_SIDE = 1024
_CLASSES = (Class(0, "background", default_colour(0)), Class(1, "object", default_colour(1)))


class Validation:
    def __init__(self, images: Sequence[ObjectImage], predict: Predictor, options: FinetuneOptions, job: Job) -> None:
        self._images, self._predict = images, predict
        self._options, self._job = options, job

    def before(self) -> float:
        """The stock model, as transformers runs it."""
        self._job.report.phase("score before", len(self._images), "images")
        return self._score("before", "before", self._options.overlays, advance=1)

    def during(self, epoch: int) -> float:
        return self._score("after", f"after epoch {epoch}", min(self._options.overlays, 1), advance=0)

    def after(self) -> float:
        self._job.report.phase("score after", len(self._images), "images")
        intensity = self._images[0].intensity
        with ReviewWriter(self._job.artifacts, _CLASSES, intensity, score_name="IoU", caption="after") as review:
            return self._score("after", "after", self._options.overlays, advance=1, review=review)

    def _score(self, kind: str, caption: str, drawn: int, advance: int, review: ReviewWriter | None = None) -> float:
        ious: list[float] = []
        for place, image in enumerate(self._images):
            shape, masks = image.slice.shape, []
            ignored = np.zeros(shape, bool)
            for truth, predicted in self._predict(image):
                scored = predicted & (truth >= 0)
                ious.append(mask_iou(truth, scored))
                if review or place < drawn:
                    masks += [RunMask.from_array(truth > 0), RunMask.from_array(scored)]
                    ignored |= truth < 0
            iou = statistics.fmean(ious[-image.count :])
            true, found = Instances.of_masks(masks[::2], shape), Instances.of_masks(masks[1::2], shape)
            if place < drawn:
                true_ids, found_ids = object_maps(true, found, ignored)
                if kind == "before":
                    self._draw(place, "labels", true_ids, "labels")
                self._draw(place, kind, found_ids, f"{caption}, IoU {iou:.2f}")
            if review:
                photo = Source.of(image.slice.raster, image.slice.index)
                review.add_objects(image.slice.name, photo, true, found, ignored, iou)
            self._job.report.step(advance=advance)
        return statistics.fmean(ious)

    def _draw(self, place: int, kind: str, ids: np.ndarray, caption: str) -> None:
        image = self._images[place]
        picture = Image.fromarray(image.read_rgb())
        picture.thumbnail((_OVERLAY_SIDE, _OVERLAY_SIDE))
        ids = np.asarray(Image.fromarray(ids).resize(picture.size, Image.Resampling.NEAREST))
        path = self._job.artifacts / "overlays" / f"{place + 1:02}-{image.slice.path.stem[:48]}.{kind}.png"
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path, sync=False) as file:
            Image.fromarray(overlay(np.asarray(picture), ids)).save(file, format="PNG", compress_level=1)
        self._job.report.artifact(path.parent)
        label = " (random weights)" if self._options.weights == "random" else ""
        self._job.report.preview(path, f"{image.slice.name}: {caption}{label}")
