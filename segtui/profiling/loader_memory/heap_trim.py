"""Ask loader workers to hand freed memory back to the system, so that what they still hold is really in use.

glibc keeps freed blocks for reuse. With samples of tens of megabytes that comes to several batches a worker.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

REQUEST = signal.SIGURG  # ignored by default, so it harms no process that has yet to listen
ANSWER_WAIT_S = 10.0


class HeapTrimmer:
    """Make it before the loader's workers start: it wraps the loader's `worker_init_fn`."""

    def __init__(self, loader: Any) -> None:
        self._answers, theirs = multiprocessing.Pipe(duplex=False)
        loader.worker_init_fn = _Listen(loader.worker_init_fn, theirs)

    def trim(self, pids: Sequence[int]) -> None:
        deadline = time.monotonic() + ANSWER_WAIT_S
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, REQUEST)
                if self._answers.poll(max(0.0, deadline - time.monotonic())):
                    self._answers.recv_bytes()


@dataclass(frozen=True)
class _Listen:
    then: Callable[[int], None] | None
    answers: Connection

    def __call__(self, worker_id: int) -> None:
        signal.signal(REQUEST, self._trim)
        if self.then is not None:
            self.then(worker_id)

    def _trim(self, *_: object) -> None:
        if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
            malloc_trim(ctypes.c_size_t(0))
        self.answers.send_bytes(b"")
