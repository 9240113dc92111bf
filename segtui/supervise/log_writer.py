"""The small process that copies a job's console to `output.log`.

The job writes to a pseudo-terminal, so every language flushes by the line and progress bars draw. If it wrote to the
file itself, a full disk would kill it and a flood could not be capped. The log writer is a process of its own, so that
the job can still print after its supervisor has died.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import time
from pathlib import Path

from segtui.record.secrets.marks import secrets
from segtui.record.storage.output import SEGMENT_BYTES, Stamps, segments

BACKLOG_BYTES = 1_000_000
LAST_WORDS_BYTES = 8000
RETRY_S = 0.5
GAP = b"\n[segtui: output was dropped here, to cap the log]\n"


class Redactor:
    """Replaces secrets in a stream, even one that a read has cut in two."""

    def __init__(self) -> None:
        self._marks = {os.fsencode(secret): mark.encode() for secret, mark in secrets().items()}
        self.held = b""

    def feed(self, data: bytes) -> bytes:
        data = self.held + data
        for secret, mark in self._marks.items():
            data = data.replace(secret, mark)
        cut = len(data)
        for secret in self._marks:
            start = data.find(secret[:1], max(len(data) - len(secret), 0))
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1)
            cut = min(cut, start) if start >= 0 else cut
        self.held = data[cut:]
        return data[:cut]


class RotatingLog:
    """At most three segments on disk. What can't be written waits in a bounded backlog."""

    def __init__(self, path: Path, stamps: int = -1) -> None:
        self._stamps, self._inode = stamps, 0
        self._first, self._previous, self._path = segments(path)
        self._file: int | None = None
        self._size = 0
        self.backlog = b""
        self.rotated_away = self.unwritten = 0

    def write(self, data: bytes) -> None:
        self.backlog += data
        with contextlib.suppress(OSError):
            while self.backlog:
                now, file = time.time(), self._current()
                if self._stamps >= 0:  # first, so that a reader of the bytes has their time
                    with contextlib.suppress(OSError):
                        os.write(self._stamps, Stamps.ENTRY.pack(self._inode, self._size + len(self.backlog), now))
                written = os.write(file, self.backlog)
                self._size, self.backlog = self._size + written, self.backlog[written:]
        if len(self.backlog) > BACKLOG_BYTES:
            self.unwritten += len(self.backlog) - BACKLOG_BYTES // 2
            self.backlog = self.backlog[-BACKLOG_BYTES // 2 :]

    def _current(self) -> int:
        if self._file is not None and self._size >= SEGMENT_BYTES:
            if self._previous.exists():
                if not self.rotated_away:
                    with contextlib.suppress(OSError), self._first.open("ab") as first:
                        first.write(GAP)
                self.rotated_away += self._previous.stat().st_size
            self._path.replace(self._previous if self._first.exists() else self._first)
            os.close(self._file)
            self._file = None
        if self._file is None:
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            self._size, self._inode = (status := os.fstat(self._file)).st_size, status.st_ino
        return self._file


def copy_console(output: str, stamps: str) -> None:
    """Copy standard input until the last process of the job has closed its console."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # a scheduler signals every process, and the job still prints as it ends
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGUSR1, signal.SIGUSR2))  # see Relay
    log, redactor = RotatingLog(Path(output), int(stamps)), Redactor()
    while True:
        if log.backlog and not select.select([0], [], [], RETRY_S)[0]:
            log.write(b"")
            continue
        try:
            data = os.read(0, 1 << 16)
        except OSError:  # how Linux reports the end of a pseudo-terminal
            data = b""
        if not data:
            break
        log.write(redactor.feed(data))
    log.write(redactor.held)
    # This goes to the supervisor and not to a file, since a full disk may be the very problem.
    report = {
        "capped": log.rotated_away,
        "unwritten": log.unwritten + len(log.backlog),
        "last_words": log.backlog[-LAST_WORDS_BYTES:].decode(errors="replace"),
    }
    with contextlib.suppress(OSError):
        os.write(1, json.dumps(report).encode())
