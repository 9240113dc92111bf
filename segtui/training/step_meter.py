"""Losses and speed, read from the device a few times a second and not at every step."""

from __future__ import annotations

import math
import time

import torch

from segtui.errors import SegtuiError
from segtui.training.progress import Progress
from segtui.worker.reporter import Reporter

READ_EVERY_S = 0.25
LOWER_THE_RATE = "Lower lr, or set precision=fp32, and start a new run."


class StepMeter:
    """Reading the losses waits for the device, so the time between two reads is that of finished work."""

    def __init__(self, progress: Progress, steps_per_epoch: int, report: Reporter, advance: int) -> None:
        self._progress, self._steps_per_epoch, self._report = progress, steps_per_epoch, report
        self._advance = advance  # how far a step moves the progress bar
        self._unread: list[tuple[int, torch.Tensor, int]] = []
        self._warm = False
        self.begin_epoch()

    def begin_epoch(self) -> None:
        self.seconds = self._loss_sum = 0.0
        self.samples = 0
        self.restart_clock()

    def restart_clock(self) -> None:
        """Call after work that is not training, such as a checkpoint."""
        self._since = time.perf_counter()

    @property
    def mean_loss(self) -> float:
        return self._loss_sum / self.samples

    def add(self, step: int, loss: torch.Tensor, samples: int) -> None:
        self._unread.append((step, loss, samples))

    def read_if_due(self) -> None:
        if not self._warm or time.perf_counter() - self._since >= READ_EVERY_S:
            self.read()

    def read(self) -> None:
        """Reports the steps since the last read. Raises on the first whose loss was not finite."""
        if not self._unread:
            return
        unread, self._unread = self._unread, []
        losses = torch.stack([loss for _, loss, _ in unread]).tolist()
        now, samples = time.perf_counter(), sum(count for _, _, count in unread)
        seconds, self._since = now - self._since, now
        for loss, (step, _, count) in zip(losses, unread, strict=True):
            self._report.position(step, step / self._steps_per_epoch)
            self._report.step(items=count, seconds=seconds * count / samples, advance=self._advance, loss=loss)
            if not math.isfinite(loss):
                message = f"The loss became {loss} at step {step}, in epoch {(step - 1) // self._steps_per_epoch + 1}."
                raise SegtuiError(message, LOWER_THE_RATE, kind="non-finite-loss")
            self._loss_sum += loss * count
        self.samples += samples
        self.seconds += seconds
        if self._warm:  # the first step of a process pays for allocation and for choosing kernels
            self._progress.timed_samples += samples
            self._progress.timed_s += seconds
        self._warm = True
