"""The training loop, with its scores and checkpoints."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from segtui.data import RingLoader
from segtui.errors import Stopped
from segtui.models.sam2.image import normalise
from segtui.models.sam2.training import TrainingStep, keep_first_mask
from segtui.worker.job import Job
from segtui.worker.timing import summarize
from segtui.workloads.finetune.checkpoint import Checkpoints, Progress
from segtui.workloads.finetune.embeddings import Embeddings, open_cache
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.pace import Pace
from segtui.workloads.finetune.samples import EpochOrder, ObjectSamples
from segtui.workloads.finetune.splits import Splits
from segtui.workloads.finetune.validation import Validation


class Training:
    def __init__(
        self,
        step: TrainingStep,
        splits: Splits,
        samples: ObjectSamples,
        loader: RingLoader,
        options: FinetuneOptions,
        job: Job,
    ) -> None:
        self._step, self._splits, self._samples, self._loader = step, splits, samples, loader
        self._options, self._job, self._report = options, job, job.report
        self._steps_per_epoch = math.ceil(len(samples) / options.batch_size)
        self._checkpoints = Checkpoints(job.artifacts, step)
        restored = self._checkpoints.restore_state(splits.digest())
        self._resumed, self._progress = restored is not None, restored or Progress(splits.digest())
        self._embeddings = Embeddings(step, open_cache(step, options, job) if options.caches else None)
        self._validation = Validation(splits.val, step, self._embeddings, options, job)
        self._pace = Pace(self._progress, self._steps_per_epoch, job.report)

    def run(self, after_epoch: Callable[[int], None]) -> dict[str, Any]:
        options, progress, report = self._options, self._progress, self._report
        if options.caches:
            images = self._splits.train + self._splits.val
            report.results(cache=self._embeddings.fill(images, self._loader.num_workers, report))
        if self._resumed:
            print(f"resuming after step {progress.steps}", flush=True)
        elif self._splits.val:
            progress.iou_before = self._validation.before()
            self._log_iou("before training", progress.iou_before)
        report.results(iou_before=progress.iou_before)
        keep_first_mask(self._step.model)

        try:
            report.phase("train", options.epochs * self._steps_per_epoch, "steps", done=progress.steps)
            for epoch in range(progress.steps // self._steps_per_epoch, options.epochs):
                self._train_epoch(epoch)
                self._end_epoch(epoch + 1)
                after_epoch(epoch + 1)
        except Stopped:
            self._pace.read()
            self._checkpoints.save_state(progress)
            self._save_model()
            raise
        self._save_model()
        iou_after = self._validation.after() if self._splits.val else None
        self._log_iou("after training", iou_after)
        self._checkpoints.state_file.unlink(missing_ok=True)
        return {"iou_after": iou_after}

    def _train_epoch(self, epoch: int) -> None:
        order, size = self._loader.sampler, self._options.batch_size
        assert isinstance(order, EpochOrder)
        order.begin(epoch, skip=self._progress.steps % self._steps_per_epoch * size)
        self._pace.begin_epoch()
        saved = time.monotonic()
        for indices, batch in zip(self._loader.batch_sampler, self._loader, strict=True):
            if "pixels" in batch:
                images = normalise(batch["pixels"])
            else:
                images = self._embeddings.batch([self._samples.image_of(index) for index in indices])
            loss = self._step.backward(images, batch["prompt"], batch["target"])
            with self._job.uninterrupted():  # weights, Adam's state and the count of steps must agree when saved
                self._step.update()
                self._pace.add(loss, len(indices))
            if time.monotonic() - saved >= self._options.checkpoint_every:
                self._save_state()
                saved = time.monotonic()

    def _end_epoch(self, number: int) -> None:
        options, pace = self._options, self._pace
        with self._job.uninterrupted():
            pace.read()
        if pace.samples == len(self._samples):  # not the remainder of an epoch, after a resume
            self._progress.epoch_s.append(pace.seconds)
        self._save_state()
        print(f"epoch {number}/{options.epochs}: mean loss {pace.mean_loss:.4f}", flush=True)
        due = options.validate_every and number % options.validate_every == 0
        if due and self._splits.val and number < options.epochs:  # the last epoch's score is iou_after
            self._log_iou(f"after epoch {number}", self._validation.during(number))

    def _save_state(self) -> None:
        with self._job.uninterrupted():
            self._pace.read()
        self._checkpoints.save_state(self._progress)
        self._pace.restart_clock()

    def _save_model(self) -> None:
        options, progress = self._options, self._progress
        facts = {"model": options.model, "weights": options.weights, "prompt": options.prompt, "steps": progress.steps}
        with self._job.uninterrupted():
            folder = self._checkpoints.save_model(facts)
            self._report.artifact(folder)
            self._report.results(
                samples_per_s=progress.timed_samples / progress.timed_s if progress.timed_s else None,
                epoch_s=summarize(progress.epoch_s).interval() if progress.epoch_s else None,
                steps=progress.steps,
                checkpoint=str(folder),
            )

    def _log_iou(self, when: str, iou: float | None) -> None:
        if iou is not None:
            self._report.log(val_iou=iou)
            print(f"held-out IoU {when}: {iou:.3f}", flush=True)
