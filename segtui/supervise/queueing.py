"""Queueing behind other runs, since two benchmarks on one device spoil both."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence

import psutil

from segtui.errors import InputError
from segtui.record.events.writer import EventWriter
from segtui.record.state.attempt import Trust
from segtui.record.state.reader import RunReader
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder, runs_folder
from segtui.supervise.leftovers import abandoned_variants, leftovers

POLL_S = 0.5
HEARTBEAT_POLLS = 60
REAPING_S = 5  # a container may have nobody who reaps orphans


def _reason_to_wait(state: RunState, orphans: set[int]) -> str:
    """Adds the PIDs of the processes that it has left to `orphans`."""
    if state.live:
        return f"waiting for {state.id}"
    if state.spec.slurm is None and (variants := abandoned_variants(state)):
        return f"waiting for {variants[0].id}"
    left = [member.pid for tree in leftovers(state) for member in tree.members()]
    orphans.update(left)
    return f"waiting for processes left by {state.id}, which `segtui stop` ends" if left else ""


def _wait_until_reaped(pids: set[int]) -> None:
    """A process reads as ended while its other threads still give back memory, the GPU's too."""
    deadline = time.monotonic() + REAPING_S
    while any(map(psutil.pid_exists, pids)) and time.monotonic() < deadline:
        time.sleep(0.1)


def _first_in_the_way(after: Sequence[str]) -> RunReader | None:
    for run_id in after:
        with contextlib.suppress(InputError):  # it has been deleted
            reader = RunReader(RunFolder(runs_folder() / run_id))
            if _reason_to_wait(reader.poll(), set()):
                return reader
    return None


def wait_for_runs(after: Sequence[str], writer: EventWriter, cancelled: Callable[[], bool]) -> None:
    """Return when all these runs have ended or been deleted, or the wait is cancelled."""
    while reader := _first_in_the_way(after):  # all are looked at again, as one may have been resumed meanwhile
        polls, said, orphans = 0, "", set[int]()
        while reader.folder.spec_file.exists() and (phase := _reason_to_wait(reader.poll(), orphans)):
            if cancelled():
                return
            if polls % HEARTBEAT_POLLS == 0 or phase != said:
                writer.emit("phase", name=(said := phase), trust=Trust.LINES_COUNTED)
                writer.flush()
            polls += 1
            time.sleep(POLL_S)
        _wait_until_reaped(orphans)
