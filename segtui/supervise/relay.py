"""USR1 and USR2: passed on to a command that handles them, and otherwise taken as a request to stop cleanly."""

from __future__ import annotations

import contextlib
import math
import time
from pathlib import Path

import psutil

from segtui.record.storage.identity import HAS_PROC, Identity
from segtui.record.storage.spec import Spec
from segtui.supervise import slurm
from segtui.supervise.process import Job, StartedJob
from segtui.supervise.signals import USER, Signals

ECHO_S = 3.0  # Slurm may signal both us and the launcher, which passes it on
SWEEP_S = 0.2  # for a sender that signals one process after another
LAST_GRACE_S = 10.0


def _in_mask(pid: int, number: int, *masks: str) -> bool:
    try:
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    except OSError:
        return False
    return any(int(line.split()[1], 16) >> (number - 1) & 1 for line in lines if line.startswith(masks))


def _outermost_handlers(job: StartedJob, number: int) -> list[Identity]:
    """A shell or torchrun above them would die of the signal, and their loader workers only inherited the handler."""
    if not HAS_PROC:
        return [job.tree.main]
    handlers = {member.pid: member for member in job.tree.members() if _in_mask(member.pid, number, "SigCgt", "SigIgn")}
    outermost = []
    for pid, member in handlers.items():
        with contextlib.suppress(psutil.Error):
            if not any(parent.pid in handlers for parent in psutil.Process(pid).parents()):
                outermost.append(member)
    return outermost


class Relay:
    def __init__(self, spec: Spec, signals: Signals) -> None:
        self._spec, self._signals = spec, signals
        self.passed: dict[int, float] = {}  # when each signal last reached the job
        self.warning: int | None = None  # the signal by which Slurm said that time is nearly up
        self.deadline = math.inf  # by the monotonic clock: the job must be gone by then

    def open(self) -> None:
        """As the job starts."""
        self._signals.held = [] if self._spec.runs_user_command else None

    def poll(self, job: Job) -> None:
        signals = self._signals
        while signals.held and isinstance(job, StartedJob):
            number = signals.held.pop(0)
            if time.monotonic() - self.passed.get(number, -math.inf) >= ECHO_S:
                self._pass_on(job, number)
        if self.warning and time.monotonic() >= self.deadline - LAST_GRACE_S:
            signals.stop = signals.stop or self.warning

    def close(self, job: Job) -> bool:
        """As the job ends or is to be ended. Says whether its time ran out, which makes even a clean exit a stop."""
        self.poll(job)
        signals = self._signals
        signals.held = None
        if signals.stop in USER and slurm.inside_job():
            self._time_is_up(signals.stop)
        signals.stop = signals.stop or self.warning
        return self.warning is not None

    def grace_s(self, usual_s: float) -> float:
        """After Slurm's warning, the job has all the time that is left."""
        return max(self.deadline - time.monotonic(), min(usual_s, LAST_GRACE_S)) if self.warning else usual_s

    def _pass_on(self, job: StartedJob, number: int) -> None:
        if not (handlers := _outermost_handlers(job, number)):
            self._signals.stop = self._signals.stop or number
            return
        time.sleep(SWEEP_S)
        # Some clusters signal every process of a task. The log writer blocks the signal, so there it shows as pending.
        if not _in_mask(job.log_writer.pid, number, "ShdPnd"):
            for handler in handlers:
                handler.signal(number)
        if slurm.inside_job() and number == slurm.asked_warning(self._spec)[0]:
            self._time_is_up(number)
        self.passed[number] = time.monotonic()

    def _time_is_up(self, number: int) -> None:
        if self.warning is None:
            self.warning, self.deadline = number, time.monotonic() + slurm.seconds_to_finish(self._spec)
