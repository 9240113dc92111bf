"""Queueing behind other runs, since two benchmarks on one device spoil both."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from segtui.errors import InputError
from segtui.record.attempt import Trust
from segtui.record.folder import RunFolder, runs_folder
from segtui.record.reader import RunReader
from segtui.record.writer import EventWriter

POLL_S = 0.5
HEARTBEAT_POLLS = 60


def wait_for_runs(after: Sequence[str], writer: EventWriter, cancelled: Callable[[], bool]) -> None:
    """Return when all these runs have ended or been deleted, or the wait is cancelled."""
    for run_id in after:
        try:
            reader = RunReader(RunFolder(runs_folder() / run_id))
        except InputError:
            continue
        polls = 0
        while reader.folder.spec_file.exists() and reader.poll().live and not cancelled():
            if polls % HEARTBEAT_POLLS == 0:
                writer.emit("phase", name=f"waiting for {run_id}", trust=Trust.LINES_COUNTED)
                writer.flush()
            polls += 1
            time.sleep(POLL_S)
