"""Counts what became of each item, and keeps the run's progress, results and previews up to date."""

from __future__ import annotations

import json
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from segtui.data.overlay import save_preview
from segtui.inference.items.listing import OVERLAY_SUFFIX
from segtui.record.storage.files import atomic_write
from segtui.worker.job import Job

LISTED_FAILURES = 20
PREVIEWS = 6
PUBLISH_EVERY_S = 1.0


class Ledger:
    """Safe to call from the main thread and the writers'."""

    def __init__(self, job: Job, total: int, phase: str, lacking: str) -> None:
        """`lacking` names the count of items that have nothing to go by, such as no tracks."""
        self._report, self._run, self._total, self._working = job.report, job.folder.id, total, phase
        self._lock = threading.RLock()
        self.counts = dict.fromkeys(("done", "skipped", lacking, "failed"), 0)
        self.masks = self.frames = 0
        self._objects: Counter[str] | None = None  # by class, in the items that were done or skipped
        self._all_counted = True
        self.foreign: list[str] = []  # items that keep a result of another program, whose settings are unknown
        self._failures: list[dict[str, str]] = []
        self._failures_path = job.artifacts / (
            "failures.jsonl" if job.num_shards == 1 else f"failures.{job.shard}.jsonl"
        )
        self._previews = job.artifacts / "previews"
        self.previews_wanted = PREVIEWS if job.shard == 0 else 0
        self._published = 0.0
        self._began = self._last_frame = self._last_done = 0.0
        self._settled_before = 0
        if self._failures_path.exists():  # of an earlier attempt, and about to be tried again
            with atomic_write(self._failures_path):
                pass
        self._phase(phase)

    @property
    def _settled(self) -> int:
        return sum(self.counts.values())

    def _phase(self, name: str) -> None:
        self._report.phase(name, total=self._total, unit="items", done=self._settled)

    @contextmanager
    def loading(self) -> Iterator[None]:
        self._phase("loading the model")
        yield
        self._phase(self._working)
        self._began = self._last_frame = time.perf_counter()
        self._settled_before = self._settled

    def frame(self, masks: int, model_s: float) -> None:
        with self._lock:
            now = time.perf_counter()
            self._report.step(items=1, seconds=now - self._last_frame, advance=0, masks=masks, model_s=model_s)
            self._last_frame = now

    def preview(self, drawn: np.ndarray, caption: str) -> None:
        with self._lock:
            if not self.previews_wanted:  # another writer has just made the last
                return
            self.previews_wanted -= 1
            # Named like our other pictures, so that it is never taken for an input.
            path = self._previews / f"{PREVIEWS - self.previews_wanted}.png{OVERLAY_SUFFIX}"
            save_preview(path, drawn)
            self._report.preview(path, caption)

    def done(self, frames: int, masks: int) -> None:
        with self._lock:
            self._last_done = time.perf_counter()
            self.frames += frames
            self.masks += masks
            self.count("done")

    def objects(self, counts: Mapping[str, int] | None) -> None:
        """Those of one item by class, or None if they were never counted. The total is then unknown."""
        with self._lock:
            if counts is None:
                self._all_counted = False
            else:
                self._objects = (self._objects or Counter()) + Counter(counts)

    def failed(self, name: str, cause: str) -> None:
        failure = {"item": name, "cause": cause}
        with self._lock:
            if len(self._failures) < LISTED_FAILURES:
                self._failures.append(failure)
                # A name that is not valid Unicode must not end the run.
                print(f"failed: {name}: {cause}".encode(errors="backslashreplace").decode(), flush=True)
            self._failures_path.parent.mkdir(exist_ok=True)
            with self._failures_path.open("a") as file:
                file.write(json.dumps(failure) + "\n")
            if not self.counts["failed"]:
                self._report.artifact(self._failures_path)
            self.count("failed")

    def count(self, outcome: str) -> None:
        with self._lock:
            self.counts[outcome] += 1
            self.advance(0)
            first_done = outcome == "done" and self.counts["done"] == 1
            if first_done or time.monotonic() - self._published > PUBLISH_EVERY_S:
                self.publish()

    def advance(self, share: float) -> None:
        """The item in hand has come this far, so that a long clip or a huge image does not look stalled."""
        with self._lock:
            reached, eta_s = self._settled + share if share else self._settled, None
            if self._began and (self.counts["done"] or share):
                # From the first item that needed the model: the skipping before it says nothing about what is left.
                pace_s = (time.perf_counter() - self._began) / (reached - self._settled_before)
                eta_s = pace_s * (self._total - reached)
            self._report.progress(reached, eta_s=eta_s)

    def publish(self) -> None:
        with self._lock:
            self._published = time.monotonic()
            self._report.results(**self.results())

    def results(self) -> dict[str, Any]:
        done = self.counts["done"]
        objects: dict[str, Any] = {}
        if self._objects is not None:
            objects = {"objects": self._objects.total(), "objects_by_class": dict(self._objects.most_common())}
        return {
            **(objects if self._all_counted else dict.fromkeys(objects)),
            "items": self._total,
            **self.counts,
            "other_settings": len(self.foreign),
            "masks": self.masks,
            "items_per_s": done / (self._last_done - self._began) if done else None,
        }

    def conclude(self) -> None:
        if not (failed := self.counts["failed"]):
            self._report.check("items", True, "No item failed.")
            return
        self._report.results(failures=self._failures)
        first = self._failures[0]
        self._report.check(
            "items",
            False,
            f"{failed:,} of {self._total:,} items failed, the first being {first['item']}: {first['cause']} "
            f"{self._failures_path.name} lists them all, and `segtui resume {self._run}` tries them again.",
        )
