"""Writes and scores a run's masks in a thread, so that the model does not wait for the disk."""

from __future__ import annotations

import math
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext

import numpy as np

from segtui.data.masks import write_id_png
from segtui.data.overlay import overlay, save_preview
from segtui.data.video_writer import VideoWriter
from segtui.record.storage.files import atomic_write
from segtui.tracking.clip import Clip
from segtui.tracking.score import Score
from segtui.worker.job import Job

_BACKLOG = 4
_PREVIEWS = 8  # spread over the video
_LIVE_PREVIEW_S = 2.0


class Recorder:
    def __init__(self, job: Job, clip: Clip, score: Score | None = None, *, video: bool = False) -> None:
        self._job, self._clip, self._score = job, clip, score
        self.folder = job.artifacts / "masks"
        self.count = 0
        self.found_anything = False
        self._previews = job.artifacts / "previews"
        self._preview_every = math.ceil(clip.length / _PREVIEWS) if clip.length else 250
        self._previewed = 0.0
        self.folder.mkdir(parents=True, exist_ok=True)
        self._stale = set(self.folder.glob("*.png"))  # of an earlier attempt, whose video may have had more frames
        job.report.artifact(self.folder)
        self._video_path = job.artifacts / "overlay.mp4"
        self._video = VideoWriter(self._video_path, clip.shape, clip.rate) if video else None
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._pending: deque[Future[tuple[float | None, str | None, str]]] = deque()

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        """A stopped or failed run too keeps the masks that were tracked, and a video that plays."""
        with self._job.uninterrupted(), closing(self._video) if self._video else nullcontext():
            self._thread.shutdown()
            if self._video and self.count:
                self._job.report.artifact(self._video_path)
            if error is None:
                self._collect(0)
                for path in self._stale:
                    path.unlink(missing_ok=True)

    def add(self, frame: np.ndarray, ids: np.ndarray, name: str | None = None) -> None:
        self._pending.append(self._thread.submit(self._record, self.count, name, frame, ids))
        self.count += 1
        self._collect(_BACKLOG)

    def flush(self) -> None:
        self._collect(0)

    def _collect(self, backlog: int) -> None:
        while len(self._pending) > backlog or (self._pending and self._pending[0].done()):
            iou, preview, caption = self._pending.popleft().result()
            if iou is not None:
                self._job.report.log(iou=iou)
            if preview:
                self._job.report.preview(self._previews / preview, caption)

    def _record(
        self, index: int, name: str | None, frame: np.ndarray, ids: np.ndarray
    ) -> tuple[float | None, str | None, str]:
        name = name or self._clip.name(index)
        path = self.folder / f"{name}.png"
        with atomic_write(path, sync=False) as file:
            write_id_png(file, ids)
        self._stale.discard(path)
        self.found_anything = self.found_anything or bool(ids.any())
        iou = self._score.add(index, ids) if self._score else None

        # Each stretch of the video has one preview, which follows the latest frame while that stretch is tracked.
        stretch, place = divmod(index, self._preview_every)
        preview = f"{stretch:03}.jpg" if place == 0 or time.monotonic() > self._previewed + _LIVE_PREVIEW_S else None
        if preview or self._video:
            drawn = overlay(frame, ids)
            if self._video:
                self._video.write(drawn)
            if preview:
                save_preview(self._previews / preview, drawn)
                self._previewed = time.monotonic()
        return iou, preview, f"frame {name}" + ("" if iou is None else f", IoU {iou:.3f}")
