"""The training loop. It owns the step counter, and knows nothing of the model but the `Task` protocol."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

import torch

from segtui.errors import Stopped
from segtui.training.checkpoints import ResumeFile
from segtui.training.progress import Progress, Schedule
from segtui.training.ranks import Ranks
from segtui.training.step_meter import StepMeter
from segtui.worker.job import Job
from segtui.worker.shared_cores import use_free_cores

Batch = TypeVar("Batch")

_EPOCH_LINES_S = 5.0  # against a clock, epochs may be too short for a line each
_ONE_RANK = Ranks()


class Task(Protocol[Batch]):
    """A model with its data and its optimiser."""

    steps_per_epoch: int
    forward_changes_state: bool  # as batch norm does: then a stop must wait for a step that has begun

    def batches(self, epoch: int, skip: int) -> Iterator[Batch]:
        """The epoch's batches but for the first `skip`. They are the same whenever they are asked for."""

    def backward(self, batch: Batch) -> tuple[torch.Tensor, int]:
        """Computes gradients and changes no parameter. Returns the loss, still on its device, and the batch's size."""

    def update(self, share: float) -> None:
        """Applies the gradients, when this share of the training is done."""

    def validate(self, progress: Progress, last: bool) -> None:
        """Called at each milestone of the schedule, and at its end."""

    def save_model(self, progress: Progress) -> None:
        """Called at the end, and on a stop."""


class Trainer(Generic[Batch]):
    def __init__(
        self,
        task: Task[Batch],
        schedule: Schedule,
        progress: Progress,
        resume_file: ResumeFile,
        job: Job,
        *,
        save_every_s: float,
        ranks: Ranks = _ONE_RANK,
    ) -> None:
        self._task, self._schedule, self._progress, self._resume_file = task, schedule, progress, resume_file
        self._job, self._ranks, self._save_every_s = job, ranks, save_every_s
        self._meter = StepMeter(progress, task.steps_per_epoch, job.report, advance=schedule.total_steps is not None)
        self._saved = self._printed = time.monotonic()
        self._clock_start = time.monotonic() - progress.loop_s
        self._threads = torch.get_num_threads()

    def run(self) -> None:
        progress = self._progress
        if progress.steps:
            print(f"resuming after step {progress.steps}", flush=True)
        if (total := self._schedule.total_steps) is not None:
            self._job.report.phase("train", total, "steps", done=progress.steps)
        else:
            self._job.report.phase("train", 100, "%", done=self._percent)
        try:
            # Ranks must stop after the same step, so there a stop waits for them to agree on it.
            with self._job.uninterrupted() if self._ranks.count > 1 else contextlib.nullcontext():
                self._validate_if_due()
                while not self._done:
                    self._train_epoch()
        except Stopped:
            self._save_state()
            self._save_model()
            raise
        self._save_model()

    def _train_epoch(self) -> None:
        task, progress = self._task, self._progress
        epoch, skip = divmod(progress.steps, task.steps_per_epoch)
        self._meter.begin_epoch()
        for batch in task.batches(epoch, skip):
            if self._schedule.total_steps is None:  # a run that counts its steps must repeat exactly
                use_free_cores(self._threads)
            self._step(batch)
            if progress.steps % task.steps_per_epoch == 0:
                self._end_epoch(epoch + 1, whole=skip == 0)
            if progress.validation_due or time.monotonic() - self._saved >= self._save_every_s:
                self._save_state()
            self._validate_if_due()
            if self._done:
                return

    def _step(self, batch: Batch) -> None:
        task, job = self._task, self._job
        with job.uninterrupted() if task.forward_changes_state else contextlib.nullcontext():
            loss, samples = task.backward(batch)
            with job.uninterrupted():  # weights, the optimiser's state and the count of steps must agree
                task.update(self._schedule.share(self._progress))
                self._count_step(loss, samples)

    @property
    def _done(self) -> bool:
        return self._schedule.share(self._progress) >= 1

    @property
    def _percent(self) -> int:
        return int(100 * self._schedule.share(self._progress))

    def _count_step(self, loss: torch.Tensor, samples: int) -> None:
        progress, schedule = self._progress, self._schedule
        passed = schedule.milestones(progress)
        progress.steps += 1
        self._meter.add(progress.steps, loss, samples)
        try:
            progress.loop_s = self._ranks.agree(time.monotonic() - self._clock_start, self._job.stopping)
        finally:
            progress.validation_due = schedule.milestones(progress) > passed or self._done
        # Only now, as it waits for the GPU. That would wait for the gradients of a dead rank, which `agree` notices.
        self._meter.read_if_due()
        if schedule.total_steps is None:
            self._job.report.progress(self._percent)

    def _end_epoch(self, number: int, whole: bool) -> None:
        with self._job.uninterrupted():
            self._meter.read()
        if whole:  # not the remainder of an epoch, after a resume
            self._progress.epoch_s.append(self._meter.seconds)
        total = self._schedule.total_steps
        if total is not None or time.monotonic() - self._printed >= _EPOCH_LINES_S:
            of = f"/{total // self._task.steps_per_epoch}" if total else ""
            print(f"epoch {number}{of}: mean loss {self._meter.mean_loss:.4f}", flush=True)
            self._printed = time.monotonic()

    def _validate_if_due(self) -> None:
        """The state was saved with the validation still due, so one that is cut short is done again."""
        if self._progress.validation_due and self._ranks.leads:
            self._task.validate(self._progress, last=self._done)
            self._meter.restart_clock()
        self._progress.validation_due = False

    def _save_state(self) -> None:
        with self._job.uninterrupted():
            self._meter.read()
        if self._ranks.leads:
            self._resume_file.save(self._progress)
        self._meter.restart_clock()
        self._saved = time.monotonic()

    def _save_model(self) -> None:
        if self._ranks.leads:
            with self._job.uninterrupted():
                self._task.save_model(self._progress)
