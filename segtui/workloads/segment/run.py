"""Reader threads decode ahead, the main thread runs the model, and a writer thread saves behind it."""

from __future__ import annotations

import errno
import gc
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from segtui.data.overlay import overlay, save_preview
from segtui.data.rle import RunMask, id_map
from segtui.data.video import first_frame
from segtui.errors import InputError, SegtuiError
from segtui.worker.job import Job
from segtui.workloads.segment.items import OVERLAY_SUFFIX, Items
from segtui.workloads.segment.ledger import Ledger
from segtui.workloads.segment.manifest import Entry
from segtui.workloads.segment.mask_files import MaskFiles
from segtui.workloads.segment.options import SegmentOptions, preflight
from segtui.workloads.segment.provenance import Provenance
from segtui.workloads.segment.track_file import TrackFile

if TYPE_CHECKING:
    from segtui.workloads.segment.segmenter import Segmenter

READ_AHEAD = 3
WRITE_BEHIND = 2
PREVIEWS = 6
# After this many in a row the fault is the model's or the device's, and every other item would fail too.
MOST_MODEL_FAILURES = 10


@dataclass(frozen=True)
class Task:
    """An item as a reader found it. It has a frame only if something is left to write."""

    name: str
    frame: np.ndarray | None = None
    targets: list[MaskFiles | TrackFile] = field(default_factory=list)
    difference: str = ""
    no_tracks: bool = False
    failure: str | None = None


def run(options: SegmentOptions, job: Job) -> dict[str, Any]:
    job.report.phase("listing items")
    preflight(options)
    with _collector_paused():
        items = Items(options, job.shard, job.num_shards)
    if items.repeated:
        job.report.warn("repeated", f"{items.repeated:,} entries of the manifest repeat another, and count once.")
    ledger = Ledger(job, len(items))
    try:
        Pipeline(options, job, items, ledger).run()
    finally:
        ledger.publish()
    ledger.conclude(job.folder.id)
    return ledger.results()


class Pipeline:
    def __init__(self, options: SegmentOptions, job: Job, items: Items, ledger: Ledger) -> None:
        self._options, self._job, self._items, self._ledger = options, job, items, ledger
        self._provenance = Provenance.of(options, job.folder.id)
        self._output = (options.output or job.artifacts / "masks") if options.writes_masks else None
        self._segmenter: Segmenter | None = None
        self._model_failures = self._previews = 0

    def run(self) -> None:
        if self._output is not None:
            self._make_output()
        writing: deque[Future[None]] = deque()
        # On a stop, leaving the block waits for the writer, so masks that were found are saved.
        with (
            ThreadPoolExecutor(READ_AHEAD, "segment-read") as readers,
            ThreadPoolExecutor(1, "segment-write") as writer,
        ):
            for task in self._tasks(readers):
                if task.difference:  # even of an item that has a part left to do
                    self._ledger.other_settings(task.name, task.difference)
                if task.failure is not None:
                    self._ledger.failed(task.name, task.failure)
                elif task.no_tracks:
                    self._ledger.no_tracks()
                elif task.frame is None:
                    self._ledger.skipped()
                elif found := self._segment(task.name, task.frame):
                    writing.append(writer.submit(self._write, task, *found))
                while writing and (len(writing) > WRITE_BEHIND or writing[0].done()):
                    writing.popleft().result()
            for write in writing:
                write.result()

    def _make_output(self) -> None:
        assert self._output is not None
        try:
            self._output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            advice = "Set output to a folder that you can write to."
            raise InputError(f"The output {self._output} cannot be made: {error.strerror}.", advice) from None
        self._job.report.artifact(self._output)
        self._job.report.results(output=str(self._output))

    def _tasks(self, readers: ThreadPoolExecutor) -> Iterator[Task]:
        ahead: deque[Future[Task]] = deque()
        for entry in self._items:
            ahead.append(readers.submit(self._read, entry))
            if len(ahead) > READ_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _read(self, entry: Entry) -> Task:
        try:
            item = self._items.locate(entry)
            targets: list[MaskFiles | TrackFile] = []
            if item.tracks is not None:
                if not item.tracks.exists():
                    return Task(entry.path, no_tracks=True)
                targets.append(TrackFile(item, self._provenance))
            if self._output is not None:
                targets.append(MaskFiles(item, self._output, self._provenance, self._options.overlays))
            earlier = {target: target.earlier(self._options.overwrite) for target in targets}
            kept = (provenance for provenance in earlier.values() if provenance is not None)
            difference = max(map(self._provenance.difference, kept), default="")
            if not (pending := [target for target, provenance in earlier.items() if provenance is None]):
                return Task(entry.path, difference=difference)
            if item.source.is_dir():
                raise InputError(f"{item.source} is a folder.", "List the images or clips in it.")
            frame = first_frame(item.source)
            for target in pending:
                target.prepare(frame)
            return Task(entry.path, frame, pending, difference)
        except Exception as error:  # whatever one item does, the rest go on
            return Task(entry.path, failure=_cause(error))

    def _segment(self, name: str, frame: np.ndarray) -> tuple[list[RunMask], float] | None:
        if self._segmenter is None:
            self._ledger.loading()
            with _collector_paused():
                from segtui.workloads.segment.segmenter import load

                self._segmenter = load(self._options, self._job.device)
            self._job.report.results(decoder=self._segmenter.decoder)
            self._ledger.loaded()
        start = time.perf_counter()
        try:
            masks = self._segmenter(frame)
        except Exception as error:
            self._ledger.failed(name, _cause(error))
            self._model_failures += 1
            if self._model_failures >= MOST_MODEL_FAILURES:
                raise
            return None
        self._model_failures = 0
        return _largest(masks, self._options), time.perf_counter() - start

    def _write(self, task: Task, masks: list[RunMask], model_s: float) -> None:
        try:
            for target in task.targets:
                target.write(masks)
        except Exception as error:
            # The item is not at fault, and the list of failures may be on the same disk.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                advice = f"Make room, then run `segtui resume {self._job.folder.id}`: what is done is kept."
                raise SegtuiError(f"{task.name} cannot be saved: {error.strerror}.", advice, kind="disk-full") from None
            self._ledger.failed(task.name, _cause(error))
            return
        self._ledger.done(len(masks), model_s)
        if self._job.shard == 0 and self._previews < PREVIEWS:
            self._preview(task, masks)

    def _preview(self, task: Task, masks: list[RunMask]) -> None:
        assert task.frame is not None
        self._previews += 1
        # Named like our other pictures, so that it is never taken for an input.
        path = self._job.artifacts / "previews" / f"{self._previews}.png{OVERLAY_SUFFIX}"
        save_preview(path, overlay(task.frame, id_map(masks, *task.frame.shape[:2])))
        self._job.report.preview(path, f"{task.name}: {len(masks)} masks")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """While a manifest or torch is loaded, each sweep would visit a million objects that are all there to stay."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _largest(masks: list[RunMask], options: SegmentOptions) -> list[RunMask]:
    """Those that `min_area_frac` and `max_masks` leave, still in order of score."""
    large = [mask for mask in masks if mask.area >= options.min_area_frac * mask.height * mask.width]
    kept = set(sorted(large, key=lambda mask: -mask.area)[: options.max_masks or None])
    return [mask for mask in large if mask in kept]


def _cause(error: Exception) -> str:
    if isinstance(error, SegtuiError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"{type(error).__name__}: {error}".splitlines()[0]
