"""What a workload's `run` function is handed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from segtui.errors import Stopped
from segtui.record.storage.folder import Attempt, RunFolder, cache_folder
from segtui.record.storage.spec import Spec
from segtui.worker.reporter import Reporter

if TYPE_CHECKING:
    import torch


class Job:
    def __init__(self, folder: RunFolder, spec: Spec, attempt: Attempt, report: Reporter, local_rank: int = 0) -> None:
        self.folder = folder
        self.spec = spec
        self.report = report
        self.artifacts: Path = folder.artifacts  # shared by all ranks and attempts
        self.cache: Path = cache_folder()  # shared by all runs; it may not exist yet
        self.attempt = attempt.number  # above 0 after a resume or a requeue
        self.shard, self.num_shards = attempt.rank, spec.ranks
        self.limits = spec.limits  # ram_bytes, gpu_bytes and time_s, where set
        self.stopping = False
        self._local_rank = local_rank
        self._shielded = 0

    @cached_property
    def device(self) -> torch.device:
        """Chosen at first use, so that bad input and finished work are found before torch loads."""
        from segtui.worker.device import device_facts, select_device

        device = select_device(
            self.spec.device, self._local_rank, self.folder.path, partial(self.report.warn, "device")
        )
        self.report.info(device=str(device), hardware=device_facts(device))
        print(f"device: {device}" + (" (chosen by auto)" if self.spec.device == "auto" else ""), flush=True)
        return device

    def request_stop(self) -> None:
        """From the signal handler: raise `Stopped`, once, now or at the end of an `uninterrupted` block."""
        first, self.stopping = not self.stopping, True
        if first and not self._shielded:
            raise Stopped

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Hold a stop back until the block is done: an optimiser step, say, so that a checkpoint is consistent."""
        already = self.stopping
        self._shielded += 1
        try:
            yield
        finally:
            self._shielded -= 1
        if self.stopping and not already and not self._shielded:
            raise Stopped
