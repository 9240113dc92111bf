"""A supervisor as a Slurm task: how it starts, and how it asks for more time."""

from __future__ import annotations

import os

from segtui.record.identity import ask
from segtui.record.spec import Spec
from segtui.supervise.process import module_command


def inside_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def _become_supervisor(run: str) -> None:
    """Each task's callable. The supervisor takes over the process, and with it the handling of Slurm's signals.

    Queued jobs hold a pickle of this function's module and name, so neither may change.
    """
    command = module_command(
        "segtui.supervise.supervisor", run, os.environ["SLURM_PROCID"], os.environ["SLURM_LOCALID"]
    )
    os.execv(command[0], command)


def requeue(spec: Spec) -> bool:
    """After the warning that time is up. False if it has no tries left. On a preemption Slurm requeues it itself."""
    if spec.slurm is None or int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= spec.slurm["requeues"]:
        return False
    ask("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
    return True
