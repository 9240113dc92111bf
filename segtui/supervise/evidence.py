"""Watches a job's surroundings for what may explain its death. Such signs pass, so they are dated as they appear."""

from __future__ import annotations

import math
import shutil
import time
from dataclasses import replace
from pathlib import Path

from segtui.record.events import steady_time
from segtui.record.events.writer import EventWriter
from segtui.record.state.attempt import AttemptState
from segtui.record.state.endings import OOM_RECENT_S
from segtui.record.storage.output import OutputTail, clean
from segtui.record.storage.spec import Spec
from segtui.supervise.cause.diagnosis import Evidence
from segtui.system.memory import Cgroup, shared_memory

NEARLY_FULL_BYTES = 1_000_000
LAST_OUTPUT_BYTES, LAST_LINES = 2_000_000, 10_000  # many ranks, or every thread of a failed kernel, print at once
SHM_RECENT_S = 10


def is_full(folder: Path) -> bool:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return False
    return usage.free < min(NEARLY_FULL_BYTES, usage.total / 20)


class EvidenceCollector:
    def __init__(self, cgroup: Cgroup, folder: Path, writer: EventWriter) -> None:
        """`writer` records what explains a run whose supervisor is killed along with it."""
        self._cgroup, self._folder, self._writer = cgroup, folder, writer
        if cgroup.dies_together():
            writer.emit("info", oom_kills_group=True)
        self._kills = cgroup.oom_kills()
        self._killed_at = self._shm_full_at = -math.inf

    def poll(self, now: float) -> None:
        used, total = shared_memory()
        if used is not None and total and used > 0.95 * total:
            self._shm_full_at = now
        if self._kills is not None and (kills := self._cgroup.oom_kills() or 0) > self._kills:
            self._kills, self._killed_at = kills, now
            self._writer.emit("info", oom_killed_at=steady_time.now())

    def collect(self, code: int | None) -> Evidence:
        """The surroundings as the main process ends, before the rest of its tree goes and frees what was full."""
        self.poll(now := time.monotonic())
        return Evidence(
            code,
            oom_kills=None if self._kills is None else int(now - self._killed_at < OOM_RECENT_S),
            shm_full=now - self._shm_full_at < SHM_RECENT_S,
            disk_full=is_full(self._folder),
        )


def with_final_output(at_exit: Evidence, state: AttemptState, output: Path, unlogged: str, spec: Spec) -> Evidence:
    """Add what the job itself said."""
    tail = OutputTail(output, most_bytes=LAST_OUTPUT_BYTES)
    lines = [text for text, whole in tail.pieces() if whole] if at_exit.code or spec.runs_user_command else []
    lines = [*lines, tail.partial, *clean(unlogged).splitlines()][-LAST_LINES:]
    return replace(at_exit, lines=lines, reported=state.reported, loss=state.last_loss)
