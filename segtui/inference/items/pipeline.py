"""Reader threads decode ahead, the main thread runs the model, and a writer thread saves behind it."""

from __future__ import annotations

import errno
import gc
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from segtui.errors import InputError, SegtuiError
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

    @property
    def pixels(self) -> int:
        """Of one frame. A large item is read, run and written while no other large one is in memory."""

    def frames(self) -> Generator[Any, None, None]: ...

    def write(self, frame: Any, found: Any) -> int:
        """Saves what the model found in a frame, and returns the number of masks."""

    def finish(self) -> None:
        """Every frame has been written."""

    def close(self) -> None:
        """Frees what it holds, whether it was finished or not."""


@dataclass(frozen=True)
class Plan:
    """What a reader found of an item."""

    task: Task | None = None
    outcome: str = "skipped"  # the ledger's count for an item without a task


class Work(Protocol):
    def plan(self, entry: Entry) -> Plan:
        """Called by several threads at once."""

    def load(self) -> Callable[[Any], Any]:
        """The model, from a frame to what `Task.write` takes. A run with nothing to do never asks for it."""


@dataclass
class _Progress:
    name: str
    plan: Plan = field(default_factory=Plan)
    frames: Generator[Any, None, None] | None = None
    first: Any = None  # frame, if a reader has decoded it
    failure: str | None = None
    written: int = 0
    masks: int = 0


class Pipeline:
    def __init__(self, job: Job, work: Work, ledger: Ledger) -> None:
        self._job, self._work, self._ledger = job, work, ledger
        self._model: Callable[[Any], Any] | None = None
        self._model_failures = 0
        self._writer = ThreadPoolExecutor(1, "items-write")
        self._writing: deque[Future[None]] = deque()

    def run(self, entries: Sequence[Entry]) -> None:
        try:
            # On a stop, leaving the block waits for the writer, so masks that were found are saved.
            with ThreadPoolExecutor(READ_AHEAD, "items-read") as readers, self._writer:
                for item in self._read_ahead(entries, readers):
                    if item.failure is not None:
                        self._ledger.failed(item.name, item.failure)
                    elif item.plan.task is None:
                        self._ledger.count(item.plan.outcome)
                    else:
                        self._process(item, item.plan.task)
                self._wait(0)
        finally:
            self._ledger.publish()
        self._ledger.conclude()

    def _read_ahead(self, entries: Sequence[Entry], readers: ThreadPoolExecutor) -> Iterator[_Progress]:
        ahead: deque[Future[_Progress]] = deque()
        for entry in entries:
            ahead.append(readers.submit(self._read, entry))
            if len(ahead) > READ_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _read(self, entry: Entry) -> _Progress:
        try:
            item = _Progress(entry.path, self._work.plan(entry))
            if (task := item.plan.task) is not None:
                item.frames = task.frames()
                item.first = next(item.frames) if task.pixels <= LARGE_PIXELS else None
            return item
        except OtherSettings:
            raise
        except Exception as error:  # whatever one item does, the rest go on
            return _Progress(entry.path, failure=cause(error))

    def _process(self, item: _Progress, task: Task) -> None:
        assert item.frames is not None
        model, whole = self._model or self._load(), False
        try:
            with closing(item.frames):
                while item.failure is None and self._next_frame(item, task, model):
                    self._wait(WRITE_BEHIND)
            whole = True
        finally:
            self._writing.append(self._writer.submit(self._end, item, task, whole))
        self._wait(WRITE_BEHIND)

    def _next_frame(self, item: _Progress, task: Task, model: Callable[[Any], Any]) -> bool:
        assert item.frames is not None
        try:
            frame, item.first = next(item.frames, None) if item.first is None else item.first, None
        except Exception as error:
            frame, item.failure = None, cause(error)
        if frame is None:
            return False
        start = time.perf_counter()
        try:
            found = model(frame)
        except Exception as error:
            item.failure = cause(error)
            self._model_failures += not isinstance(error, InputError)  # which is the item's own fault
            if self._model_failures >= MOST_MODEL_FAILURES:
                raise
            return False
        self._model_failures, model_s = 0, time.perf_counter() - start
        if task.pixels > LARGE_PIXELS:
            self._write(item, task, frame, found, model_s)
        else:
            self._writing.append(self._writer.submit(self._write, item, task, frame, found, model_s))
        return True

    def _load(self) -> Callable[[Any], Any]:
        self._ledger.loading()
        with collector_paused():
            self._model = self._work.load()
        self._ledger.loaded()
        return self._model

    def _wait(self, allowed: int) -> None:
        while self._writing and (len(self._writing) > allowed or self._writing[0].done()):
            self._writing.popleft().result()

    def _write(self, item: _Progress, task: Task, frame: Any, found: Any, model_s: float) -> None:
        if item.failure is None:
            with self._saving(item):
                masks = task.write(frame, found)
                item.written, item.masks = item.written + 1, item.masks + masks
                self._ledger.frame(masks, model_s)

    def _end(self, item: _Progress, task: Task, whole: bool) -> None:
        with closing(task):
            if whole and item.failure is None:
                with self._saving(item):
                    task.finish()
                    self._ledger.done(item.written, item.masks)
        if item.failure:
            self._ledger.failed(item.name, item.failure)

    @contextmanager
    def _saving(self, item: _Progress) -> Iterator[None]:
        try:
            with full_disk_explained(item.name, self._job):
                yield
        except Exception as error:
            if isinstance(error, SegtuiError) and error.kind == "disk-full":
                item.failure = ""  # the item is not at fault, and the list of failures may be on the same disk
                raise
            item.failure = cause(error)


@contextmanager
def full_disk_explained(name: str, job: Job) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        advice = f"Make room, then run `segtui resume {job.folder.id}`: what is done is kept."
        raise SegtuiError(f"{name} cannot be saved: {error.strerror}.", advice, kind="disk-full") from None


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
