"""Reader threads decode ahead, the main thread runs the model, and writer threads save behind it."""

from __future__ import annotations

import gc
import itertools
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from segtui.data.read_ahead import helper_threads
from segtui.errors import InputError, SegtuiError, full_disk_explained
from segtui.inference.items.ledger import Ledger
from segtui.inference.items.manifest import Entry
from segtui.inference.items.provenance import OtherSettings
from segtui.worker.job import Job

READ_AHEAD = 3
WRITE_BEHIND = 2
MOST_TOGETHER = 128  # frames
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


@runtime_checkable
class Batching(Protocol):
    """A model that may be quicker for being shown several frames before their tasks ask for them."""

    def share_of_batch(self, frame: Any) -> float | None: ...

    def foresee(self, frames: Sequence[Any]) -> None: ...


@dataclass
class _Progress:
    name: str
    task: Task
    frames: Generator[Any, None, None]
    first: Any  # frame, if a reader has decoded it
    failure: str | None = None
    written: int = 0
    masks: int = 0
    lane: int | None = None  # of the writers. One writer takes all of an item, in order.


@dataclass
class Pipeline:
    job: Job
    ledger: Ledger
    # An item's task, or else the ledger's count for it, such as "skipped". Several threads call it at once.
    plan: Callable[[Entry], Task | str]
    load_model: Callable[[], object]  # which a run with nothing to do never calls

    def __post_init__(self) -> None:
        self._loaded, self._model_failures = False, 0
        self._batching: Batching | None = None
        self._held: deque[tuple[_Progress, Any]] = deque()  # frames that wait for a batch, and None for an item's end
        self._held_share, self._batch_size = 0.0, 0
        self._writers = [ThreadPoolExecutor(1, "items-write") for _ in range(helper_threads())]
        self._lanes = itertools.cycle(range(len(self._writers)))
        self._writing: deque[Future[None]] = deque()

    def run(self, entries: Sequence[Entry]) -> None:
        coming, ahead = iter(entries), deque[tuple[Entry, Future[_Progress | Exception | str]]]()
        try:
            # On a stop, leaving the block waits for the writers, so masks that were found are saved.
            with ExitStack() as threads:
                readers = threads.enter_context(ThreadPoolExecutor(max(READ_AHEAD, helper_threads()), "items-read"))
                for writer in self._writers:
                    threads.enter_context(writer)
                threads.callback(self._drop_held)
                while True:
                    depth = READ_AHEAD + 1 + (2 * helper_threads() if self._held else 0)
                    ahead += (
                        (one, readers.submit(self._read, one))
                        for one in itertools.islice(coming, max(depth - len(ahead), 0))
                    )
                    if not ahead:
                        break
                    entry, read = ahead.popleft()
                    match read.result():
                        case _Progress() as item:
                            self._process(item)
                        case Exception() as error:
                            self.ledger.failed(entry.path, cause(error))
                        case outcome:
                            self.ledger.count(outcome)
                self._run_held()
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
                model = self.load_model()
            self._loaded, self._batching = True, model if isinstance(model, Batching) else None
        whole = False
        try:
            with closing(item.frames):
                while item.failure is None and (frame := self._next_frame(item)) is not None:
                    self._take(item, frame)
                    del frame  # a large one is not held while the next is read
            whole = True
        finally:
            if whole and self._held:
                self._held.append((item, None))
            else:
                self._behind(item, self._end, whole)
        self._wait(WRITE_BEHIND + 2 * self._batch_size)

    def _next_frame(self, item: _Progress) -> Any:
        try:
            frame, item.first = next(item.frames, None) if item.first is None else item.first, None
        except Exception as error:
            frame, item.failure = None, cause(error)
        return frame

    def _take(self, item: _Progress, frame: Any) -> None:
        if (share := self._batching.share_of_batch(frame) if self._batching else None) is None:
            self._run_held()
            self._batch_size = 0
            self._predict(item, frame, 0)
            return
        self._held.append((item, frame))
        self._held_share += max(share, 1 / MOST_TOGETHER)
        if self._held_share >= 1:
            self._run_held()

    def _run_held(self) -> None:
        frames, start = [frame for _, frame in self._held if frame is not None], time.perf_counter()
        if self._batching and len(frames) > 1:
            try:
                self._batching.foresee(frames)
            except Exception as error:  # which of them is at fault shows as each is tried alone
                print(f"A batch of {len(frames)} failed, so each is predicted alone: {cause(error)}", flush=True)
        self._held_share, self._batch_size, batch_s = 0, len(frames), time.perf_counter() - start
        while self._held:
            item, frame = self._held.popleft()
            if frame is None:
                self._behind(item, self._end, True)
            elif item.failure is None:
                self._predict(item, frame, batch_s / len(frames))

    def _drop_held(self) -> None:
        for item, frame in self._held:
            if frame is None:
                self._behind(item, self._end, False)

    def _predict(self, item: _Progress, frame: Any, spent_s: float) -> None:
        start = time.perf_counter()
        try:
            found = item.task.predict(frame)
        except Exception as error:
            item.failure = cause(error)
            self._model_failures += not isinstance(error, InputError)  # which is the item's own fault
            if self._model_failures >= MOST_MODEL_FAILURES:
                raise
            return
        self._model_failures, model_s = 0, spent_s + time.perf_counter() - start
        if item.task.pixels > LARGE_PIXELS:
            self._write(item, frame, found, model_s)
        else:
            self._behind(item, self._write, frame, found, model_s)
        self._wait(WRITE_BEHIND + 2 * self._batch_size)

    def _behind(self, item: _Progress, work: Callable[..., None], *arguments: Any) -> None:
        if item.lane is None:  # without batches, one writer keeps up, and items end in order
            item.lane = next(self._lanes) if self._batch_size else 0
        self._writing.append(self._writers[item.lane].submit(work, item, *arguments))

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
