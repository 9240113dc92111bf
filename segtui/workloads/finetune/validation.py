"""Scores the model on held-out objects, at the full size of their images, and draws what it saw."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from segtui.data.dataset.survey import CheckedImage
from segtui.data.images import read_image
from segtui.data.overlay import overlay
from segtui.metrics.overlap import mask_iou
from segtui.record.files import atomic_write
from segtui.worker.job import Job
from segtui.workloads.finetune.options import FinetuneOptions

Predictor = Callable[[CheckedImage], Iterator[tuple[np.ndarray, np.ndarray]]]  # each object's true and predicted mask

_OVERLAY_SIDE = 1024


class Validation:
    def __init__(
        self,
        images: Sequence[CheckedImage],
        predict: Predictor,
        options: FinetuneOptions,
        job: Job,
    ) -> None:
        self._images, self._predict = images, predict
        self._options, self._job = options, job

    def before(self) -> float | None:
        """The stock model, as transformers runs it."""
        self._job.report.phase("score before", len(self._images), "images")
        return self._score("before", "before", self._options.overlays, advance=1)

    def during(self, epoch: int) -> float | None:
        return self._score("after", f"after epoch {epoch}", min(self._options.overlays, 1), advance=0)

    def after(self) -> float | None:
        self._job.report.phase("score after", len(self._images), "images")
        return self._score("after", "after", self._options.overlays, advance=1)

    def _score(self, kind: str, caption: str, drawn: int, advance: int) -> float | None:
        ious: list[float] = []
        for place, image in enumerate(self._images):
            drawings = (_Drawing(image.shape), _Drawing(image.shape)) if place < drawn else None
            for truth, predicted in self._predict(image):
                ious.append(mask_iou(truth, predicted & (truth >= 0)))
                if drawings:
                    drawings[0].add(truth > 0)
                    drawings[1].add(predicted)
            if drawings:
                if kind == "before":
                    self._save(place, "labels", drawings[0], "labels")
                self._save(place, kind, drawings[1], f"{caption}, IoU {statistics.fmean(ious[-len(image.ids) :]):.2f}")
            self._job.report.step(advance=advance)
        return statistics.fmean(ious) if ious else None

    def _save(self, place: int, kind: str, drawing: _Drawing, caption: str) -> None:
        source = self._images[place].image
        picture = Image.fromarray(read_image(source))
        picture.thumbnail((_OVERLAY_SIDE, _OVERLAY_SIDE))
        ids = np.asarray(Image.fromarray(drawing.ids).resize(picture.size, Image.Resampling.NEAREST))
        path = self._job.artifacts / "overlays" / f"{place + 1:02}-{source.stem[:48]}.{kind}.png"
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path, sync=False) as file:
            Image.fromarray(overlay(np.asarray(picture), ids)).save(file, format="PNG", compress_level=1)
        self._job.report.artifact(path.parent)
        label = " (random weights)" if self._options.weights == "random" else ""
        self._job.report.preview(path, f"{source.name}: {caption}{label}")


class _Drawing:
    """One id map of objects that may overlap, where the smaller stays on top."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.ids = np.zeros(shape, np.int32)
        self._areas = [np.inf]

    def add(self, mask: np.ndarray) -> None:
        area, below = int(np.count_nonzero(mask)), self.ids[mask]
        self.ids[mask] = np.where(np.array(self._areas)[below] > area, len(self._areas), below)
        self._areas.append(area)
