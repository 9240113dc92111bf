"""Scores SAM2 on held-out objects, each prompted from its label, at full size, and records what it saw."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from segtui.data.classes import Class, default_colour
from segtui.data.instances import Instances
from segtui.data.overlay import overlay
from segtui.data.rle import RunMask
from segtui.metrics.overlap import mask_iou
from segtui.models.precision import autocast
from segtui.models.sam2.image import input_size
from segtui.models.sam2.training import TrainingStep, mask_logits
from segtui.record.storage.files import atomic_write
from segtui.review.index import Origin
from segtui.review.writer import ReviewWriter, object_maps
from segtui.worker.job import Job
from segtui.workloads.finetune.embeddings import Embeddings
from segtui.workloads.finetune.images import ObjectImage
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.samples import prompt_for

_OBJECTS_AT_ONCE = 4
_OVERLAY_SIDE = 1024
_CLASSES = (Class(0, "background", default_colour(0)), Class(1, "object", default_colour(1)))


@dataclass(frozen=True)
class Validation:
    images: Sequence[ObjectImage]
    step: TrainingStep
    embeddings: Embeddings
    options: FinetuneOptions
    job: Job

    def before(self) -> float:
        """The stock model, as transformers runs it."""
        self.job.report.phase("score before", len(self.images), "images")
        return self._score("before", "before", self.options.overlays, advance=1)

    def during(self, epoch: int) -> float:
        return self._score("after", f"after epoch {epoch}", min(self.options.overlays, 1), advance=0)

    def after(self) -> float:
        self.job.report.phase("score after", len(self.images), "images")
        intensity = self.images[0].intensity
        with ReviewWriter(self.job.artifacts, _CLASSES, intensity, score_name="IoU", caption="after") as review:
            return self._score("after", "after", self.options.overlays, advance=1, review=review)

    def _score(self, kind: str, caption: str, drawn: int, advance: int, review: ReviewWriter | None = None) -> float:
        ious: list[float] = []
        for place, image in enumerate(self.images):
            shape, masks = image.slice.shape, []
            ignored = np.zeros(shape, bool)
            for truth, predicted in self._predict(image):
                scored = predicted & (truth >= 0)
                ious.append(mask_iou(truth, scored))
                if review or place < drawn:
                    masks += [RunMask.from_array(truth > 0), RunMask.from_array(scored)]
                    ignored |= truth < 0
            own = ious[-image.count :]
            if review or place < drawn:
                true, found = Instances.of_masks(masks[::2], shape), Instances.of_masks(masks[1::2], shape)
                true_ids, found_ids = maps = object_maps(true, found, ignored)
            if place < drawn:
                if kind == "before":
                    self._draw(place, "labels", true_ids, "labels")
                self._draw(place, kind, found_ids, f"{caption}, IoU {statistics.fmean(own):.2f}")
            if review:
                photo = Origin.of(image.slice.raster, image.slice.index)
                review.add_objects(image.slice.name, photo, maps, true.class_ids, own)
            self.job.report.step(advance=advance)
        return statistics.fmean(ious)

    def _predict(self, image: ObjectImage) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each object's true and predicted mask."""
        model, size, kind = self.step.model.eval(), input_size(self.step.model.config), self.options.prompt
        embeddings, masks = self.embeddings.of(image), image.masks()
        while truths := list(itertools.islice(masks, _OBJECTS_AT_ONCE)):
            prompts = torch.stack([prompt_for(RunMask.from_array(mask > 0), kind, size) for mask in truths])
            with torch.no_grad(), autocast(self.step.precision, model.device):
                logits = mask_logits(model, embeddings, prompts[None].to(model.device))
            for truth, small in zip(truths, logits.float().split(1, dim=1), strict=True):
                yield truth, (functional.interpolate(small, image.slice.shape, mode="bilinear")[0, 0] > 0).cpu().numpy()

    def _draw(self, place: int, kind: str, ids: np.ndarray, caption: str) -> None:
        image = self.images[place]
        picture = Image.fromarray(image.read_rgb())
        picture.thumbnail((_OVERLAY_SIDE, _OVERLAY_SIDE))
        ids = np.asarray(Image.fromarray(ids).resize(picture.size, Image.Resampling.NEAREST))
        path = self.job.artifacts / "overlays" / f"{place + 1:02}-{image.slice.path.stem[:48]}.{kind}.png"
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path, sync=False) as file:
            Image.fromarray(overlay(np.asarray(picture), ids)).save(file, format="PNG", compress_level=1)
        self.job.report.artifact(path.parent)
        label = " (random weights)" if self.options.weights == "random" else ""
        self.job.report.preview(path, f"{image.slice.name}: {caption}{label}")
