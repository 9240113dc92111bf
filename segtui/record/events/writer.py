"""The one writer of an event file. A slow or full disk costs events, which are counted, and never the job."""

from __future__ import annotations

import os
import threading
from collections import deque
from typing import Any

from segtui.record.events import steady_time
from segtui.record.events.lines import LONGEST_LINE, encode

QUEUE_LENGTH = 4096


class EventWriter:
    """`emit` queues an event and returns at once; `flush`, called from any thread, appends the queue to the file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        self.dropped = 0
        self._reported = 0
        self._lag_s = 0.0
        self._queue: deque[bytes] = deque()
        self._file: int | None = None
        self._flushing = threading.RLock()

    def emit(self, kind: str, /, **fields: Any) -> None:
        line = encode({"t": round(steady_time.now(), 3), "ev": kind, **fields})
        if len(line) > LONGEST_LINE or (len(self._queue) >= QUEUE_LENGTH and kind != "end"):
            self.dropped += 1
        else:
            self._queue.append(line)

    def warn(self, key: str, message: str) -> None:
        """It replaces the last warning with this key. An empty message withdraws that one."""
        self.emit("info", warning={"key": key, "message": message})

    def flush(self) -> bool:
        """Whether all that was queued is now in the file. What is not stays queued, for when there is room again."""
        with self._flushing:
            if self.dropped > self._reported and len(self._queue) < QUEUE_LENGTH:
                count, self._reported = self.dropped - self._reported, self.dropped
                self.emit("info", dropped=count)
            if abs((lag := steady_time.lag()) - self._lag_s) > 1:  # readers have only the wall clock
                self._lag_s = lag
                self.emit("info", clock_lag_s=round(lag, 3))
            try:
                if self._file is None:
                    self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
                while self._queue:
                    self._write(self._file)
            except OSError:
                return False
            return True

    def _write(self, file: int) -> None:
        lines = [self._queue[index] for index in range(min(len(self._queue), 256))]
        written = os.write(file, b"".join(lines))
        for line in lines:
            self._queue.popleft()
            if written < len(line):
                # The rest of a half-written line goes first next time, so that the line ends up whole.
                self._queue.appendleft(line[written:])
                return
            written -= len(line)

    def close(self) -> None:
        with self._flushing:
            self.flush()
            if self._file is not None:
                os.close(self._file)
                self._file = None
