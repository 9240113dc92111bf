"""When each moment of a loop happened: on the host, or on the GPU that the host runs ahead of."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any


class HostClock:
    def mark(self, moment: Callable[[float, Any], None], subject: Any = None) -> None:
        moment(time.perf_counter(), subject)

    def drain(self) -> None:
        """The host's moments are booked at once, so none is ever pending."""


class LaterClock:
    """Only notes the host's moments. The reporter's thread books several steps' worth at once, which is far cheaper."""

    def __init__(self) -> None:
        self._pending: deque[tuple[Callable[[float, Any], None], float, Any]] = deque()
        self._booking = threading.RLock()

    def mark(self, moment: Callable[[float, Any], None], subject: Any = None) -> None:
        self._pending.append((moment, time.perf_counter(), subject))

    def drain(self) -> None:
        """Any thread may call it."""
        with self._booking:
            for _ in range(len(self._pending)):
                moment, now, subject = self._pending.popleft()
                moment(now, subject)


class CudaClock:
    """Puts an event in the stream at each moment, and reads it only once the GPU has passed it by itself.

    On this clock a data wait is time for which the GPU stood idle, and `loss.item()` costs nothing.
    """

    def __init__(self, cuda: Any, device: Any) -> None:
        self._cuda, self._device = cuda, device
        self._spare: list[Any] = []
        self._pending: deque[tuple[Any, Callable[[float, Any], None], Any]] = deque()
        self._now, self._event = time.perf_counter(), self._record()

    def _record(self) -> Any:
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        event.record(self._cuda.current_stream(self._device))
        return event

    def mark(self, moment: Callable[[float, Any], None], subject: Any = None) -> None:
        if not self._cuda.is_current_stream_capturing():  # an event would become part of the job's graph
            self._pending.append((self._record(), moment, subject))
            self.drain()

    def drain(self) -> None:
        while self._pending and self._pending[0][0].query() and self._event.query():
            event, moment, subject = self._pending.popleft()
            self._now += max(self._event.elapsed_time(event), 0) / 1000
            self._spare.append(self._event)
            self._event = event
            moment(self._now, subject)
