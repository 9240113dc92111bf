"""What `train` shows while it learns, and what it leaves: the best and the last checkpoint, overlays and a review."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from segtui.data.dataset import Slice
from segtui.data.overlay import PREVIEW_SIDE, class_overlay, save_preview
from segtui.models.semantic.checkpoint import save_checkpoint
from segtui.models.semantic.model import SemanticModel
from segtui.review.writer import ReviewWriter, Source
from segtui.training.checkpoints import CHECKPOINT, whole_folder
from segtui.training.progress import Progress
from segtui.training.ranks import Ranks
from segtui.training.semantic.crops import Crops, CropSampler
from segtui.training.semantic.scoring import Scored, score
from segtui.training.semantic.steps import SemanticSteps
from segtui.worker.job import Job
from segtui.worker.shared_cores import use_free_cores
from segtui.workloads.train.options import TrainOptions

OPTIMISTIC = "miou chose the checkpoint, so it is a little optimistic. last_miou chose nothing."


class TrainTask(SemanticSteps):
    def __init__(
        self,
        model: SemanticModel,
        sampler: CropSampler,
        held_out: Sequence[Slice],
        options: TrainOptions,
        job: Job,
        ranks: Ranks,
        *,
        steps_per_epoch: int,
        lr: float,
        precision: str,
    ) -> None:
        super().__init__(
            model.network,
            sampler,
            ranks,
            steps_per_epoch=steps_per_epoch,
            lr=lr,
            precision=precision,
            seed=options.seed,
        )
        self._model, self._held_out, self._options, self._job = model, held_out, options, job
        self._threads = torch.get_num_threads()

    def batches(self, epoch: int, skip: int) -> Iterator[Crops]:
        for batch in super().batches(epoch, skip):
            if not self._options.epochs:  # a run with epochs must repeat exactly
                use_free_cores(self._threads)
            yield batch

    def validate(self, progress: Progress, last: bool) -> None:
        if not self._held_out:
            return

        def draw_first(scored: Scored) -> None:
            if scored.sample is self._held_out[0] and self._options.overlays:
                self._draw(scored, 0, "predicted", f"step {progress.steps}")

        scores = score(self._model, self._held_out, draw_first)
        miou, per_class = scores.confusion.miou, scores.confusion.per_class()
        ious = {f"val_iou/{each['name']}": each["iou"] for each in per_class if each["iou"] is not None}
        if miou is not None:
            self._job.report.log(val_loss=scores.loss, val_miou=miou, **ious)
        latest = {"miou": miou, "per_class": per_class, "steps": progress.steps}
        best = progress.scores.get("best")
        improved = not best or (miou or 0) >= (best["miou"] or 0)
        with self._job.uninterrupted():
            progress.scores["last"] = latest
            if improved:
                progress.scores["best"] = latest
                self.keep_as_best()
        shown = "n/a" if miou is None else f"{miou:.3f}, loss {scores.loss:.3f}{' (best)' * improved}"
        print(f"step {progress.steps}: held-out mIoU {shown}", flush=True)

    def save_model(self, progress: Progress) -> None:
        best, last = self._scores(progress)
        self._save("last", last)
        with contextlib.nullcontext() if best is last else self.best_weights():
            self._save(CHECKPOINT, best)
        self._job.report.results(**self._results(progress))

    def rescue_best(self, progress: Progress) -> None:
        """For a run that fails. One that has diverged would do so again on a resume, and never leave a model."""
        if best := progress.scores.get("best"):
            with self._job.uninterrupted(), self.best_weights():
                self._save(CHECKPOINT, best)
            kept = {
                key: self._results(progress)[key] for key in ("miou", "per_class", "checkpoint", "best_step", "note")
            }
            self._job.report.results(**kept, steps=progress.steps)
            print(f"the best weights, of step {best['steps']}, are saved in {kept['checkpoint']}", flush=True)

    def conclude(self, progress: Progress) -> dict[str, Any]:
        """Records the best checkpoint's masks for review, and gives the run's results."""
        if self._held_out:
            self._job.report.phase("review", len(self._held_out), "images")
            with self.best_weights():
                self._review(f"step {progress.scores['best']['steps']}")
        return self._results(progress)

    def _scores(self, progress: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
        """Of the best weights and of the latest. After a stop, the latest may have no score, and none be best yet."""
        last = progress.scores.get("last")
        if not last or last["steps"] != progress.steps:
            last = {"miou": None, "per_class": None, "steps": progress.steps}
        return progress.scores.get("best", last), last

    def _results(self, progress: Progress) -> dict[str, Any]:
        best, last = self._scores(progress)
        return {
            "miou": best["miou"],
            "per_class": best["per_class"],
            "checkpoint": str(self._job.artifacts / CHECKPOINT),
            "best_step": best["steps"],
            "last_miou": last["miou"],
            "last_checkpoint": str(self._job.artifacts / "last"),
            "steps": progress.steps,
            "samples_per_s": progress.samples_per_s,
            "note": None if best["miou"] is None else OPTIMISTIC,
        }

    def _save(self, name: str, scores: dict[str, Any]) -> None:
        options = self._options
        facts = {
            "training": {"model": options.model, "weights": options.weights, "seed": options.seed, **scores},
            "labels": options.model_dump(mode="json", include={"classes", "ignore", "bands", "mask_values"}),
        }
        with whole_folder(self._job.artifacts / name) as staging:
            save_checkpoint(self._model, staging, facts)
        self._job.report.artifact(self._job.artifacts / name)

    def _review(self, caption: str) -> None:
        model, count = self._model, min(self._options.overlays, len(self._held_out))
        drawn = {self._held_out[place * len(self._held_out) // count].name: place for place in range(count)}

        def record(scored: Scored) -> None:
            sample = scored.sample
            review.add(sample.name, Source.of(sample.raster, sample.index), scored.truth, scored.predicted, scored.miou)
            if sample.name in drawn:
                self._draw(scored, drawn[sample.name], "labels", "labels")
                self._draw(scored, drawn[sample.name], "predicted", caption)
            self._job.report.step()

        with ReviewWriter(self._job.artifacts, model.classes, model.intensity, caption=caption) as review:
            score(model, self._held_out, record)

    def _draw(self, scored: Scored, place: int, kind: str, caption: str) -> None:
        sample = scored.sample
        every = np.s_[:: max(max(sample.shape) // PREVIEW_SIDE, 1)]
        photo = self._model.intensity.to_rgb(sample.read_raw()[every, every])
        labels = scored.truth if kind == "labels" else scored.predicted
        path = self._job.artifacts / "overlays" / f"{place + 1:02}.{kind}.jpg"
        save_preview(path, class_overlay(photo, labels[every, every], self._model.classes))
        scores = f", mIoU {scored.miou:.2f}" if kind != "labels" and scored.miou is not None else ""
        self._job.report.artifact(path.parent)
        self._job.report.preview(path, f"{sample.name}: {caption}{scores}")
