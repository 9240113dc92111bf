"""The worker processes and their ring, seen from the parent."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from segtui.data.ring.slots import SPARE_SLOTS, CudaSlots, LentSlots, Slots
from segtui.data.ring.worker import Assignment, serve
from segtui.errors import InputError, SegtuiError

EXIT_GRACE_S = 1.0
LIVENESS_POLL_S = 0.5
PICKLING_ERRORS = (pickle.PicklingError, AttributeError, TypeError)


class Pool:
    """Batch k of an epoch goes to worker k modulo their number, as in DataLoader, and comes back in order."""

    def __init__(self, assignment: Assignment, prefetch_factor: int, device: torch.device, timeout: float) -> None:
        self.slots: Slots | None = None
        self.epoch = 0  # how many have begun
        self.processes: list[Any] = []
        self._owner_pid: int | None = os.getpid()  # None once it is closed
        self._assignment = assignment
        self._depth = assignment.num_workers * prefetch_factor
        self._device = device
        self._timeout = timeout
        self._pipes: list[Connection] = []
        self._pending: deque[tuple[int, int, int]] = deque()  # worker, slot, samples
        self._order: Iterator[Sequence[Any]] = iter(())
        self._next_worker = 0

    @property
    def running(self) -> bool:
        """False in a forked child too, which must neither use nor stop its parent's workers."""
        return self._owner_pid == os.getpid()

    def start(self, context: Any) -> None:
        with self._closing_on_error():
            for worker in range(self._assignment.num_workers):
                self._start_worker(worker, context)
            for worker in range(len(self._pipes)):
                self._expect(worker, timeout=0)

    def begin_epoch(self, order: Iterator[Sequence[Any]]) -> None:
        self.epoch += 1
        with self._closing_on_error():
            # What an abandoned epoch asked for is still being written: wait for it, and drop it with its errors.
            while self._pending:
                worker, slot, _ = self._pending.popleft()
                self._receive(worker, self._timeout)
                self._ring().release(slot)
            self._order, self._next_worker = order, 0
            for _ in range(self._depth):
                self._request()

    def next_batch(self) -> Any:
        if not self._pending:
            raise StopIteration
        with self._closing_on_error():
            worker, slot, count = self._pending.popleft()
            answer = self._receive(worker, self._timeout)
            if isinstance(answer, Exception):
                self._ring().release(slot)
            else:
                answer = self._ring().deliver(slot, count)
            self._request()
        if isinstance(answer, Exception):
            raise answer  # the dataset's own error: the workers are well, and the epoch can go on
        return answer

    def close(self) -> None:
        if not self.running:
            return
        self._owner_pid = None
        for pipe in self._pipes:
            with contextlib.suppress(OSError):
                os.set_blocking(pipe.fileno(), False)
                pipe.send(None)
        deadline = time.monotonic() + EXIT_GRACE_S
        for process in self.processes:
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.join()
        for pipe in self._pipes:
            pipe.close()
        if self.slots is not None:
            self.slots.close()
        self._assignment.file.close()
        self.slots, self.processes = None, []

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """After a death, a time-out or Ctrl-C we cannot know who writes to which slot, so none is used again."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _start_worker(self, worker: int, context: Any) -> None:
        ours, theirs = context.Pipe()
        forked = context.get_start_method() == "fork"
        parcel = _Parcel(self._assignment)
        process = context.Process(
            target=serve,
            args=(worker, theirs, self._assignment if forked else parcel),
            name=f"RingLoader-{worker}",
            daemon=True,
        )
        self._pipes.append(ours)
        with theirs:
            process.start()
        self.processes.append(process)
        if not forked:
            self._send(worker, parcel.contents)

    def _ring(self) -> Slots:
        assert self.slots is not None
        return self.slots

    def _request(self) -> None:
        indices = next(self._order, None)
        if indices is None:
            return
        worker = self._next_worker
        self._next_worker = (worker + 1) % len(self._pipes)
        slot = 0 if self.slots is None else self.slots.take()
        self._send(worker, pickle.dumps((slot, indices)))
        if self.slots is None:
            self._build_ring(worker)
        self._pending.append((worker, slot, len(indices)))

    def _build_ring(self, worker: int) -> None:
        """Size the ring by the first sample, whose batch goes to slot 0.

        A worker reads that sample. Reading it here would move the caller's random state, come before
        `worker_init_fn`, and open files that every later fork then shares.
        """
        layout = self._expect(worker, self._timeout)
        file = self._assignment.file
        file.reserve(self._depth + SPARE_SLOTS, layout.slot_bytes)
        for each in range(len(self._pipes)):
            self._send(each, pickle.dumps(layout))
        kind = {"cpu": LentSlots, "cuda": CudaSlots}.get(self._device.type, Slots)
        self.slots = kind(file.map(layout.slot_bytes), layout, self._device)
        first = self.slots.take()
        assert first == 0

    def _send(self, worker: int, message: bytes | memoryview) -> None:
        try:
            self._pipes[worker].send_bytes(message)
        except ConnectionError:
            raise self._death(worker) from None

    def _expect(self, worker: int, timeout: float) -> Any:
        answer = self._receive(worker, timeout)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _receive(self, worker: int, timeout: float) -> Any:
        """The next answer of one worker. The death of any worker ends the wait."""
        pipe = self._pipes[worker]
        watched = select.poll()
        for descriptor in (pipe.fileno(), *(process.sentinel for process in self.processes)):
            watched.register(descriptor, select.POLLIN)
        deadline = time.monotonic() + timeout if timeout else float("inf")
        while (left := deadline - time.monotonic()) > 0:
            ready = dict(watched.poll(1000 * min(left, LIVENESS_POLL_S)))
            for each, process in enumerate(self.processes):
                # A process that the dataset forked can hold a dead worker's sentinel open, hence the second test.
                if process.sentinel in ready or (not ready and not process.is_alive()):
                    raise self._death(each)
            if ready:
                try:
                    return pipe.recv()
                except (EOFError, ConnectionError):
                    raise self._death(worker) from None
        raise TimeoutError(f"RingLoader worker {worker} delivered no batch within the timeout of {timeout:g} s.")

    def _death(self, worker: int) -> SegtuiError:
        process = self.processes[worker]
        process.join(EXIT_GRACE_S)
        code = process.exitcode
        who = f"RingLoader worker {worker} (pid {process.pid})"
        advice = "Run with no workers to see the cause in the main process."
        if code is None or code >= 0:
            return WorkerDiedError(f"{who} exited unexpectedly{'' if code is None else f' with code {code}'}.", advice)
        if -code == signal.SIGKILL:
            advice = "The system may have run out of RAM: try fewer workers, or look for copies with loader-probe."
        return WorkerDiedError(f"{who} was killed by signal {-code} ({signal.strsignal(-code)}).", advice)


class WorkerDiedError(SegtuiError, RuntimeError):
    """A RuntimeError too, because that is what code written for DataLoader catches."""

    kind = "worker-died"


class _Parcel:
    """Pickles an assignment while a process is spawned, but leaves the bytes behind to be sent down our own pipe.

    Only during spawning can file descriptors and locks be inherited. But `Process.start()` hangs for ever on a large
    argument when the child dies before reading it, as it does in a script without a `__main__` guard.
    """

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.contents: bytes | memoryview = b""

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.contents = ForkingPickler.dumps(self._assignment)
        except PICKLING_ERRORS as error:
            raise cannot_spawn(error) from error
        return type(None), ()


def cannot_spawn(error: Exception) -> InputError:
    return InputError(
        f"The dataset, or a function that goes with it, cannot be sent to a spawned worker: {error}.",
        "Define classes and functions at the top level of a file, and open files inside the worker.",
    )
