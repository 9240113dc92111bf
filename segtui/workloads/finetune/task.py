"""SAM2's prompts and embeddings as a task for the training loop, and the scores before and after it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from segtui.data import RingLoader
from segtui.models.hub import quiet_transformers
from segtui.models.sam2.image import normalise, sam2_processor
from segtui.models.sam2.training import TrainingStep, keep_first_mask
from segtui.training.checkpoints import CHECKPOINT, ResumeFile, whole_folder
from segtui.training.loop import Trainer
from segtui.training.progress import Progress, StepSchedule
from segtui.worker.job import Job
from segtui.worker.timing import summarize
from segtui.workloads.finetune.embeddings import Embeddings
from segtui.workloads.finetune.format_1 import stored_digest
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.samples import EpochOrder, ObjectSamples
from segtui.workloads.finetune.splits import Splits
from segtui.workloads.finetune.validation import Validation

Batch = tuple[list[int], dict[str, torch.Tensor]]  # the samples' indices, and their tensors


class PromptedTask:
    forward_changes_state = False

    def __init__(
        self,
        step: TrainingStep,
        splits: Splits,
        samples: ObjectSamples,
        loader: RingLoader,
        options: FinetuneOptions,
        job: Job,
        after_epoch: Callable[[int], None],
    ) -> None:
        self.steps_per_epoch = math.ceil(len(samples) / options.batch_size)
        self._step, self._splits, self._samples, self._loader = step, splits, samples, loader
        self._options, self._job, self._report, self._after_epoch = options, job, job.report, after_epoch
        self._embeddings = Embeddings(step, options, job)
        self._validation = Validation(splits.val, step, self._embeddings, options, job)
        self._results: dict[str, Any] = {}

    def run(self) -> dict[str, Any]:
        step, options, held_out = self._step, self._options, self._splits.val
        resume_file = ResumeFile(self._job.artifacts, step.model, step.parameters, step.optimizer, step.scaler)
        progress = resume_file.restore(self._splits.digest(), lambda: stored_digest(self._splits, options.void))
        if options.caches:
            self._embeddings.fill(self._splits.train + held_out, self._loader.num_workers)
        if "iou_before" not in progress.scores:
            progress.scores["iou_before"] = self._validation.before() if held_out else None
            self._log_iou("before training", progress.scores["iou_before"])
        self._report.results(iou_before=progress.scores["iou_before"])
        keep_first_mask(step.model)

        schedule = StepSchedule(options.epochs * self.steps_per_epoch, self.steps_per_epoch)
        Trainer(self, schedule, progress, resume_file, self._job, save_every_s=options.checkpoint_every).run()

        iou_after = self._validation.after() if held_out else None
        self._log_iou("after training", iou_after)
        results = {**self._results, "iou_before": progress.scores["iou_before"], "iou_after": iou_after}
        resume_file.finish(self._splits.counts() | results)
        return results

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        order = self._loader.sampler
        assert isinstance(order, EpochOrder)
        order.begin(epoch, skip=skip * self._options.batch_size)
        return zip(self._loader.batch_sampler, self._loader, strict=True)

    def backward(self, batch: Batch) -> tuple[torch.Tensor, int]:
        indices, tensors = batch
        if "pixels" in tensors:
            images = normalise(tensors["pixels"])
        else:
            images = self._embeddings.batch([self._samples.image_of(index) for index in indices])
        return self._step.backward(images, tensors["prompt"], tensors["target"]), len(indices)

    def update(self, share: float) -> None:
        self._step.update()

    def validate(self, progress: Progress, last: bool) -> None:
        epoch, every = progress.steps // self.steps_per_epoch, self._options.validate_every
        if every and epoch % every == 0 and self._splits.val and not last:  # the last epoch's score is iou_after
            self._log_iou(f"after epoch {epoch}", self._validation.during(epoch))
        self._after_epoch(epoch)

    def save_model(self, progress: Progress) -> None:
        options, model, folder = self._options, self._step.model, self._job.artifacts / CHECKPOINT
        facts = {"model": options.model, "weights": options.weights, "prompt": options.prompt, "steps": progress.steps}
        with whole_folder(folder) as staging, quiet_transformers():
            model.save_pretrained(staging)
            sam2_processor(model.config).save_pretrained(staging)
            (staging / "training.json").write_text(json.dumps(facts, indent=1) + "\n", encoding="utf-8")
        self._results = {
            "samples_per_s": progress.samples_per_s,
            "epoch_s": summarize(progress.epoch_s).interval() if progress.epoch_s else None,
            "steps": progress.steps,
            "checkpoint": str(folder),
        }
        self._report.artifact(folder)
        self._report.results(**self._results)

    def _log_iou(self, when: str, iou: float | None) -> None:
        if iou is not None:
            self._report.log(val_iou=iou)
            print(f"held-out IoU {when}: {iou:.3f}", flush=True)
