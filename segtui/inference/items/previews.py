"""The first few overlays of a run, for the dashboard and reports."""

from __future__ import annotations

import numpy as np

from segtui.data.overlay import save_preview
from segtui.inference.items.listing import OVERLAY_SUFFIX
from segtui.worker.job import Job

PREVIEWS = 6


class Previews:
    def __init__(self, job: Job) -> None:
        self._job, self._count = job, 0

    @property
    def wanted(self) -> bool:
        return self._job.shard == 0 and self._count < PREVIEWS

    def add(self, drawn: np.ndarray, caption: str) -> None:
        self._count += 1
        # Named like our other pictures, so that it is never taken for an input.
        path = self._job.artifacts / "previews" / f"{self._count}.png{OVERLAY_SUFFIX}"
        save_preview(path, drawn)
        self._job.report.preview(path, caption)
