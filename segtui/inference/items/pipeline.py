"""Reader threads decode ahead, the main thread runs the model, and a writer thread saves behind it."""

from __future__ import annotations

import gc
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from segtui.errors import InputError, SegtuiError, full_disk_explained
from segtui.inference.items.ledger import Ledger
from segtui.inference.items.manifest import Entry
from segtui.inference.items.provenance import OtherSettings
from segtui.worker.job import Job

READ_AHEAD = 3
WRITE_BEHIND = 2
LARGE_PIXELS = 1 << 24
# After this many in a row the fault is the model's or the device's, and every other item would fail too.
MOST_MODEL_FAILURES = 10


class Task(Protocol):
    """What is left to do for one item, which has one frame or many."""

    pixels: int  # of one frame. A large item is read, run and written while no other large one is in memory.

    def frames(self) -> Generator[Any, None, None]: ...

    def predict(self, frame: Any) -> Any: ...

    def write(self, frame: Any, found: Any) -> int:
        """Saves what the model found in a frame, and returns the number of masks."""

    def finish(self) -> None:
        """Every frame has been written."""

    def close(self) -> None:
        """Frees what it holds, whether it was finished or not."""


@dataclass
class _Progress:
    name: str
    task: Task
    frames: Generator[Any, None, None]
    first: Any  # frame, if a reader has decoded it
    failure: str | None = None
    written: int = 0
    masks: int = 0


@dataclass
class Pipeline:
    job: Job
    ledger: Ledger
    # An item's task, or else the ledger's count for it, such as "skipped". Several threads call it at once.
    plan: Callable[[Entry], Task | str]
    load_model: Callable[[], object]  # which a run with nothing to do never calls

    def __post_init__(self) -> None:
        self._loaded, self._model_failures = False, 0
        self._writer = ThreadPoolExecutor(1, "items-write")
        self._writing: deque[Future[None]] = deque()

    def run(self, entries: Sequence[Entry]) -> None:
        try:
            # On a stop, leaving the block waits for the writer, so masks that were found are saved.
            with ThreadPoolExecutor(READ_AHEAD, "items-read") as readers, self._writer:
                ahead = deque(readers.submit(self._read, entry) for entry in entries[:READ_AHEAD])
                for following, entry in enumerate(entries, READ_AHEAD):
                    if following < len(entries):
                        ahead.append(readers.submit(self._read, entries[following]))
                    match ahead.popleft().result():
                        case _Progress() as item:
                            self._process(item)
                        case Exception() as error:
                            self.ledger.failed(entry.path, cause(error))
                        case outcome:
                            self.ledger.count(outcome)
                self._wait(0)
        finally:
            self.ledger.publish()
        self.ledger.conclude()

    def _read(self, entry: Entry) -> _Progress | Exception | str:
        try:
            if isinstance(task := self.plan(entry), str):
                return task
            frames = task.frames()
            return _Progress(entry.path, task, frames, next(frames) if task.pixels <= LARGE_PIXELS else None)
        except OtherSettings:
            raise
        except Exception as error:  # whatever one item does, the rest go on
            return error

    def _process(self, item: _Progress) -> None:
        if not self._loaded:
            with self.ledger.loading(), collector_paused():
                self.load_model()
        self._loaded, whole = True, False
        try:
            with closing(item.frames):
                while item.failure is None and self._next_frame(item):
                    self._wait(WRITE_BEHIND)
            whole = True
        finally:
            self._writing.append(self._writer.submit(self._end, item, whole))
        self._wait(WRITE_BEHIND)

    def _next_frame(self, item: _Progress) -> bool:
        try:
            frame, item.first = next(item.frames, None) if item.first is None else item.first, None
        except Exception as error:
            frame, item.failure = None, cause(error)
        if frame is None:
            return False
        start = time.perf_counter()
        try:
            found = item.task.predict(frame)
        except Exception as error:
            item.failure = cause(error)
            self._model_failures += not isinstance(error, InputError)  # which is the item's own fault
            if self._model_failures >= MOST_MODEL_FAILURES:
                raise
            return False
        self._model_failures, model_s = 0, time.perf_counter() - start
        if item.task.pixels > LARGE_PIXELS:
            self._write(item, frame, found, model_s)
        else:
            self._writing.append(self._writer.submit(self._write, item, frame, found, model_s))
        return True

    def _wait(self, allowed: int) -> None:
        while self._writing and (len(self._writing) > allowed or self._writing[0].done()):
            self._writing.popleft().result()

    def _write(self, item: _Progress, frame: Any, found: Any, model_s: float) -> None:
        if item.failure is None:
            with self._saving(item):
                masks = item.task.write(frame, found)
                item.written, item.masks = item.written + 1, item.masks + masks
                self.ledger.frame(masks, model_s)

    def _end(self, item: _Progress, whole: bool) -> None:
        with closing(item.task):
            if whole and item.failure is None:
                with self._saving(item):
                    item.task.finish()
                    self.ledger.done(item.written, item.masks)
        if item.failure:
            self.ledger.failed(item.name, item.failure)

    @contextmanager
    def _saving(self, item: _Progress) -> Iterator[None]:
        try:
            with full_disk_explained(item.name, self.job.folder.id):
                yield
        except Exception as error:
            if isinstance(error, SegtuiError) and error.kind == "disk-full":
                item.failure = ""  # the item is not at fault, and the list of failures may be on the same disk
                raise
            item.failure = cause(error)


@contextmanager
def collector_paused() -> Iterator[None]:
    """While a manifest or torch is loaded, each sweep would visit a million objects that are all there to stay."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def cause(error: Exception) -> str:
    if isinstance(error, SegtuiError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"{type(error).__name__}: {error}".splitlines()[0]
