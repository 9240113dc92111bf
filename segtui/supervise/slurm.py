"""A supervisor as a Slurm task: how it starts, and how it asks for more time."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from typing import TYPE_CHECKING

from segtui.errors import InputError
from segtui.record.state.attempt import Outcome
from segtui.record.state.reader import REQUEUED, RunReader
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.identity import ask
from segtui.record.storage.spec import Spec
from segtui.supervise.process import module_command
from segtui.supervise.signals import STOPPING, Signals

if TYPE_CHECKING:
    from segtui.supervise.cause.diagnosis import Evidence

WARNING_S = 90  # Slurm sends USR2 this long before the time limit of a job that we submit
EARLY_S = 60  # and up to this much sooner
LONGEST_WARNING_S = 3600  # of a job of the user's own
RECORDING_S = 5  # kept back, to record the end and ask for a requeue
UNSAVED = "Slurm ended it, and it did not stop to save. It is not requeued, as it might start from nothing."
UNSAVED_ADVICE = "If it resumes by itself, submit it with --set slurm.restart_unsaved=true."


def inside_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def _become_supervisor(run: str) -> None:
    """Each task's callable. The supervisor takes over the process, and with it the handling of Slurm's signals.

    Queued jobs hold a pickle of this function's module and name, so neither may change.
    """
    command = module_command(
        "segtui.supervise.supervisor", run, os.environ["SLURM_PROCID"], os.environ["SLURM_LOCALID"]
    )
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    os.execv(command[0], command)


def asked_warning(spec: Spec) -> tuple[int | None, int]:
    """The signal that we asked Slurm for, and how many seconds ahead. A job of the user's own has asked for itself."""
    if spec.slurm is None:
        return None, LONGEST_WARNING_S
    asked = str(spec.slurm.get("extra", {}).get("signal", f"USR2@{WARNING_S}")).upper()
    name, _, seconds = asked.rpartition(":")[2].removeprefix("SIG").partition("@")
    number = int(name) if name.isdecimal() else getattr(signal, f"SIG{name}", None)
    return number, int(seconds) if seconds.isdecimal() else 60  # sbatch's default


def seconds_to_finish(spec: Spec) -> float:
    """How long the job may take over saving its work, now that the warning has come."""
    job = os.environ["SLURM_JOB_ID"]
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):  # its last task has the id of the whole array
        job = f"{array}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    answer = ask("squeue", "--noheader", "--format=%L", f"--jobs={job}") or ""
    left_s = WARNING_S if spec.slurm is None else asked_warning(spec)[1]
    if clock := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", answer):
        left_s = sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    return min(left_s, asked_warning(spec)[1] + EARLY_S) - RECORDING_S


def must_save(spec: Spec) -> bool:
    """Whether it is a command that we submitted, and that is to start again only after it has saved its work."""
    return spec.runs_user_command and spec.slurm is not None and not spec.slurm.get("restart_unsaved")


def saved_on_term(evidence: Evidence) -> bool:
    """Lightning too exits with 0, after these words, and it has saved nothing."""
    return evidence.code == 0 and not any("Received SIGTERM: " in line for line in evidence.lines)


def is_requeued(outcome: Outcome | None) -> bool:
    return bool(outcome and outcome.cause and outcome.cause.kind == REQUEUED)


def requeue(folder: RunFolder, spec: Spec, signals: Signals, deadline: float) -> bool:
    """After the warning that time is up. False if it has no tries left. On a preemption Slurm requeues it itself."""
    if spec.slurm is None or int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= spec.slurm["requeues"]:
        return False
    with contextlib.suppress(InputError):
        reader = RunReader(folder)
        while not signals.terminated and (began := time.monotonic()) < deadline:
            if not any(rank.working for rank in reader.poll().ranks):  # a requeue would cut their saving short
                break
            signals.pause(min(max(0.2, 20 * (time.monotonic() - began)), 5))
    if not signals.terminated:  # or it has been requeued already, or cancelled, which a requeue would undo
        ask("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
    return True
