"""Starts a run's supervisors, detached from whoever asked."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from segtui.errors import SegtuiError
from segtui.launch import slurm
from segtui.record.api import ATTEMPT_DIR_VARIABLE, RUN_DIR_VARIABLE
from segtui.record.folder import RunFolder, create_run
from segtui.record.spec import Spec
from segtui.supervise.process import module_command

SUPERVISOR = "segtui.supervise.supervisor"


def start_run(spec: Spec) -> RunFolder:
    if spec.slurm is not None:
        slurm.require()
    folder = create_run(spec)
    try:
        start_ranks(folder, spec, range(1 if spec.is_sweep else spec.ranks))
    except SegtuiError:
        shutil.rmtree(folder.path, ignore_errors=True)  # Slurm refused it, so it never was a run
        raise
    return folder


def start_ranks(folder: RunFolder, spec: Spec, ranks: Iterable[int]) -> None:
    """A new attempt for each of these ranks. The run reads as queued from here until its supervisors report."""
    attempts = [folder.new_attempt(rank) for rank in ranks]
    if spec.is_sweep:
        _spawn(module_command("segtui.launch.sweep", folder.path), attempts[0].path)
    elif spec.slurm is not None:
        try:
            slurm.submit(folder, spec)
        except SegtuiError:
            for attempt in attempts:
                attempt.path.rmdir()
            raise
    else:
        for attempt in attempts:
            _spawn(module_command(SUPERVISOR, folder.path, attempt.rank, attempt.rank), attempt.path)


def own_environment() -> dict[str, str]:
    """Without the marks of a run that we may ourselves be part of."""
    absolute = (
        {"SEGTUI_HOME": str(Path(home).expanduser().absolute())} if (home := os.environ.get("SEGTUI_HOME")) else {}
    )
    marks = (RUN_DIR_VARIABLE, ATTEMPT_DIR_VARIABLE)
    return {name: value for name, value in os.environ.items() if name not in marks} | absolute


def _spawn(command: list[str], attempt: Path) -> None:
    # The shell exits at once and leaves an orphan in a session of its own, which outlives the terminal even where
    # closing one kills its whole process tree.
    with (attempt / "supervisor.log").open("ab") as log:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=own_environment(),
            start_new_session=True,
            check=True,
        )
