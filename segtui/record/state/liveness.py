"""Whether an attempt that has not recorded its end is still going."""

from __future__ import annotations

import time
from pathlib import Path

from segtui.record.schema.documents import RankStatus
from segtui.record.state.attempt import AttemptState
from segtui.record.storage.files import read_json
from segtui.record.storage.identity import Identity, ask

SILENCE_S = 120  # from another host silence is all there is to go by, and NFS may show a file a minute late
SLURM_ASK_S = 10


def liveness(attempt: AttemptState, now: float) -> RankStatus:
    """`running`, `unsupervised` (the job outlived its supervisor) or `lost`, for an attempt that has a supervisor."""
    now -= attempt.lag_s
    supervisor = attempt.supervisor.alive() if attempt.supervisor else False
    if supervisor or (supervisor is None and now - attempt.heartbeat < SILENCE_S):
        return "running" if attempt.started else "queued"
    job = attempt.job.alive() if attempt.job else False
    return "unsupervised" if job or (job is None and now - attempt.updated < SILENCE_S) else "lost"


def starter_alive(starter: Path) -> bool | None:
    """Whether an attempt that has no supervisor yet is still being started. None if that can't be seen from here."""
    named = read_json(starter)
    try:
        alive = Identity(**(named or {})).alive()
    except TypeError:
        return None
    # The launcher may have handed over to the supervisor, and exited, between the read and the look.
    return True if alive is False and read_json(starter) != named else alive


class SlurmQueue:
    """Asks Slurm, now and then, whether it still holds a run's job."""

    def __init__(self) -> None:
        self._asked = ("", -float(SLURM_ASK_S))
        self._held = True

    def holds(self, job: str) -> bool:
        """True as well where Slurm can't be asked, so that only an answer from Slurm ends the wait."""
        if self._asked[0] != job or time.monotonic() - self._asked[1] >= SLURM_ASK_S:
            answer = ask("squeue", "--noheader", "--format=%T", f"--jobs={job}")
            self._asked = (job, time.monotonic())
            self._held = answer is None or not (answer == "" or "Invalid job id" in answer)
        return self._held
