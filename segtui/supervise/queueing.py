"""Queueing behind other runs, since two benchmarks on one device spoil both."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from segtui.errors import InputError
from segtui.record.attempt import Trust
from segtui.record.folder import RunFolder, runs_folder
from segtui.record.reader import RunReader
from segtui.record.state import RunState
from segtui.record.writer import EventWriter
from segtui.supervise.leftovers import leftovers

POLL_S = 0.5
HEARTBEAT_POLLS = 60


def _reason_to_wait(state: RunState) -> str:
    if state.live:
        return f"waiting for {state.id}"
    return f"waiting for processes left by {state.id}, which `segtui stop` ends" if leftovers(state) else ""


def wait_for_runs(after: Sequence[str], writer: EventWriter, cancelled: Callable[[], bool]) -> None:
    """Return when all these runs have ended or been deleted, or the wait is cancelled."""
    for run_id in after:
        try:
            reader = RunReader(RunFolder(runs_folder() / run_id))
        except InputError:
            continue
        polls, said = 0, ""
        while reader.folder.spec_file.exists() and (phase := _reason_to_wait(reader.poll())) and not cancelled():
            if polls % HEARTBEAT_POLLS == 0 or phase != said:
                writer.emit("phase", name=(said := phase), trust=Trust.LINES_COUNTED)
                writer.flush()
            polls += 1
            time.sleep(POLL_S)
