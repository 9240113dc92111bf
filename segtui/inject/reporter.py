"""The hooks' one thread in a process. It samples the stack, answers requests and writes the process's report."""

from __future__ import annotations

import _thread
import contextlib
import faulthandler
import functools
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from segtui.inject import REQUEST_FILE
from segtui.inject.frames import LOADER, OTHER, TIMED, VALIDATION, Place, Reading, StackReader, current_frames, stack_of
from segtui.inject.timeline import Timeline
from segtui.record.events.lines import encode

REPORT_S = 1.0
EARLY_GAP_S, GAP_S, EARLY_SAMPLES = 0.06, 0.25, 24  # more often at first, so that a short job has samples enough
STILL_S, STILL_GAP_S = 5, 0.6  # a stack that stands still is sampled rarely, or many stalled workers would look busy
GOLDEN = 0.6180339887  # uneven gaps, so that the samples never fall in with the rhythm of the steps
MOST_LINES, MOST_REPORTED = 4096, 24
# Asks a process for its stack when it holds the GIL and so can't answer. By default a process ignores this signal.
STACK_SIGNAL = signal.SIGURG


@functools.lru_cache(None)
def this_machine() -> str:
    """Where a PID means the same process. A machine may be renamed, and containers number their own processes."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text() + str(Path("/proc/self/ns/pid").stat().st_ino)
    except OSError:
        return sys.platform  # macOS, where a run never spans several machines


class Samples:
    """Seconds by line and by kind of work. Waits for loader workers are kept apart, to charge to their lines."""

    def __init__(self) -> None:
        self.lines: dict[Place, float] = {}
        self.waits: dict[Place, float] = {}
        self.outside: dict[Place, float] = {}  # those of `lines` that are no part of the model's own work
        self.activities: dict[str, float] = {}
        self.count, self.began = 0, time.monotonic()
        self._held: list[tuple[Reading, bool, float]] = []
        self._sure = 0  # so many of them have been followed by a moment of the loop

    def hold(self, reading: Reading, in_forward: bool, seconds: float) -> None:
        """Samples count once the loop has gone on, as its times do. So a stall says nothing of the steps before it."""
        if len(self._held) - self._sure >= MOST_LINES:  # of a long pause
            seconds += self._held.pop()[2]
        self._held.append((reading, in_forward, seconds))

    @property
    def taken(self) -> int:
        return self.count + self._sure

    def confirm(self) -> None:
        self._sure = len(self._held)

    def _add_confirmed(self) -> None:
        sure, self._sure = self._held[: self._sure], 0
        del self._held[: len(sure)]
        for (place, activity, blocked, *_), in_forward, seconds in sure:
            self.count += 1
            self.activities[activity] = self.activities.get(activity, 0) + seconds
            tables = [self.waits if blocked and activity in (TIMED, LOADER) else self.lines]
            tables += [self.outside] * (activity == VALIDATION or (activity == OTHER and not in_forward))
            for table in tables:
                if place and (place in table or len(table) < MOST_LINES):
                    table[place] = table.get(place, 0) + seconds

    def dump(self) -> dict[str, Any]:
        def longest(table: dict[Place, float]) -> list[list[Any]]:
            ordered = sorted(dict(table).items(), key=lambda item: -item[1])
            return [[*place, round(seconds, 4)] for place, seconds in ordered[:MOST_REPORTED]]

        self._add_confirmed()
        tables = {"lines": longest(self.lines), "waits": longest(self.waits), "outside": longest(self.outside)}
        return {**tables, "activities": dict(self.activities), "stack_samples": self.count}


class Reporter:
    def __init__(
        self,
        folder: Path,
        timeline: Timeline,
        facts: Callable[[], dict[str, Any]],
        catch_up: Callable[[], None],
        chores: Callable[[], None],
    ) -> None:
        self.thread = threading.main_thread().ident  # the one that trains, as far as is known
        self.reader, self.samples = StackReader(), Samples()
        self.sampling = True
        self.requests: dict[str, int] = {}
        self.off: dict[str, str] = {}  # by hook, the error that turned it off
        self._folder, self._timeline, self._facts = folder, timeline, facts
        self._catch_up, self._chores, self._moment = catch_up, chores, timeline.last
        self.path = folder / f"{os.getpid()}-{os.urandom(3).hex()}.json"
        self._fixed = {"pid": os.getpid(), "parent": os.getppid(), "host": this_machine(), "began": time.time()}
        self._stacks: dict[str, Any] = {}
        self._child = self._closed = False
        self._reading: Reading | None = None
        self._still_s = 0.0
        self._dump_file: int | None = None
        self._written: dict[str, Any] = {}
        self._writing = threading.RLock()

    def start(self) -> None:
        if signal.getsignal(STACK_SIGNAL) == signal.SIG_DFL:
            with contextlib.suppress(OSError):
                self._dump_file = os.open(self.path.with_suffix(".stack"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
                faulthandler.register(STACK_SIGNAL, self._dump_file, all_threads=True)
        _thread.start_new_thread(self._run, ())  # unknown to `threading`, so a job that joins all threads can end

    def fail(self, hook: str, error: BaseException) -> None:
        self.off.setdefault(hook, f"{type(error).__name__}: {error}"[:300])

    def _run(self) -> None:
        sampled = time.monotonic()
        due = turn = 0.0
        while not self._closed:
            now = time.monotonic()
            self._catch_up()
            try:
                if self.sampling:
                    self._sample(now - sampled)
            except Exception as error:
                self.sampling = False
                self.fail("stack sampling", error)
            sampled = now
            if now >= due:
                due = now + REPORT_S
                with contextlib.suppress(Exception):
                    self._read_requests()
                with contextlib.suppress(Exception):
                    self._chores()
                self.write()
            turn = (turn + GOLDEN) % 1
            gap = EARLY_GAP_S if self.samples.taken < EARLY_SAMPLES else GAP_S
            _sleep((STILL_GAP_S if self._still_s > STILL_S else gap) * (0.5 + turn))

    def _sample(self, seconds: float) -> None:
        reading, timeline = self.reader.read(current_frames().get(self.thread or 0)), self._timeline
        child = reading.child
        if child and not self._child:  # a spawned worker has been importing the script, which is no part of loading
            self.samples = Samples()
        self._child, seconds = child, min(seconds, time.monotonic() - self.samples.began)
        self._reading, self._still_s = reading, self._still_s + seconds if reading == self._reading else 0.0
        if timeline.last != self._moment or not timeline.unit:
            self._moment = timeline.last
            self.samples.confirm()
        # A worker with none of the job's code on its stack is waiting for work.
        if not child or (reading.place and (timeline.unit or not reading.idle)):
            self.samples.hold(reading, timeline.in_forward, seconds)

    def _read_requests(self) -> None:
        self.requests = json.loads((self._folder / REQUEST_FILE).read_bytes())
        if self.requests.get("stacks") != self._stacks.get("request"):
            names = {thread.ident: thread.name for thread in threading.enumerate()}
            frames = current_frames()
            del frames[threading.get_ident()]
            threads = [
                {"name": names.get(ident, "unnamed"), "frames": stack_of(frames[ident])}
                for ident in sorted(frames, key=lambda ident: ident != self.thread)
            ]
            self._stacks = {"request": self.requests["stacks"], "threads": threads}

    def write(self, **more: Any) -> None:
        """If the disk is full or gone, the report is lost and the job goes on."""
        with self._writing, contextlib.suppress(Exception):
            if self._closed:
                return
            self._fixed.update(more)
            signalled = self._dump_file is not None and signal.getsignal(STACK_SIGNAL) == signal.SIG_DFL
            report = {**self._fixed, **self._facts(), **self.samples.dump(), "off": dict(self.off)}
            report.update(child=self._child, stacks=self._stacks, takes_signal=signalled)
            if report != self._written:
                draft = self.path.with_suffix(".tmp")
                with _open(draft, "wb") as file:
                    file.write(encode(report))
                _replace(draft, self.path)
                self._written = report

    def close(self) -> None:
        error = getattr(sys, "last_value", None)  # the exception that is ending the process, if one is
        with contextlib.suppress(Exception):
            self._fixed["error"] = error and f"{type(error).__name__}: {error}"[-2000:]
        if not error:
            self.samples.confirm()
        self.write(ended=True)
        self._closed = True

    def abandon(self) -> None:
        """For a forked child, which lacks the thread and must not write to its parent's files."""
        self._closed, self._writing = True, threading.RLock()
        if self._dump_file is not None and signal.getsignal(STACK_SIGNAL) == signal.SIG_DFL:
            faulthandler.unregister(STACK_SIGNAL)


# Bound now, because a job may replace them: tests mock `time.sleep`, and a probe redirects files.
_sleep, _open, _replace = time.sleep, open, os.replace
