"""Starts a run's supervisors, detached from whoever asked."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from segtui.errors import SegtuiError
from segtui.launch import slurm
from segtui.launch.environment import remember_environment
from segtui.launch.secrets import without_secrets
from segtui.record.events import steady_time
from segtui.record.log import ATTEMPT_DIR_VARIABLE, RUN_DIR_VARIABLE
from segtui.record.storage.files import write_json
from segtui.record.storage.folder import Attempt, RunFolder, create_run
from segtui.record.storage.identity import Identity
from segtui.record.storage.spec import Spec
from segtui.supervise.process import module_command

SUPERVISOR = "segtui.supervise.supervisor"

# The shell exits at once and leaves an orphan in a session of its own, which outlives the terminal even where closing
# one kills its whole process tree. The orphan starts only when told to, so never without being on record.
# It is told through its output, a socket, as its input may be the user's.
_DETACH = 'exec 3<&0 4<&1; (read -r go <&4 && exec "$@" <&3 3<&- 4<&-) >&2 & echo $!'


def takes_input(spec: Spec) -> bool:
    """Whether the run is one command on this machine, which can be given what was piped to the launcher."""
    return spec.runs_user_command and spec.slurm is None and spec.ranks == 1 and not spec.is_sweep


def start_run(spec: Spec, stdin: int = subprocess.DEVNULL) -> RunFolder:
    if spec.slurm is not None:
        slurm.require()
    spec = without_secrets(spec)
    folder = create_run(spec, starter=Identity.of(os.getpid()) if spec.slurm is None else None)
    try:
        start_ranks(folder, spec, range(1 if spec.is_sweep else spec.ranks), stdin)
    except SegtuiError:
        shutil.rmtree(folder.path, ignore_errors=True)  # nothing was started, so it never was a run
        raise
    return folder


def start_ranks(
    folder: RunFolder,
    spec: Spec,
    ranks: Iterable[int],
    stdin: int = subprocess.DEVNULL,
    environment: dict[str, str] | None = None,
) -> None:
    """A new attempt for each of these ranks. The run reads as queued from here until its supervisors report."""
    environment = environment or own_environment()
    attempts = [folder.new_attempt(rank) for rank in ranks]
    try:
        remember_environment(folder, spec, environment)
        if spec.slurm is not None and not spec.is_sweep:
            slurm.submit(folder, spec, environment)
        else:
            _start_here(folder, spec, attempts, stdin, environment)
    except SegtuiError:
        for attempt in attempts:
            shutil.rmtree(attempt.path)
        raise


def own_environment() -> dict[str, str]:
    """Without the marks of a run that we may ourselves be part of."""
    absolute = (
        {"SEGTUI_HOME": str(Path(home).expanduser().absolute())} if (home := os.environ.get("SEGTUI_HOME")) else {}
    )
    marks = (RUN_DIR_VARIABLE, ATTEMPT_DIR_VARIABLE, steady_time.VARIABLE)
    return {name: value for name, value in os.environ.items() if name not in marks} | absolute


def _record_starter(attempt: Attempt, pid: int) -> None:
    """By this, readers know at once that an attempt died before its supervisor could report."""
    write_json(attempt.starter, asdict(Identity.even_if_gone(pid)))


def _start_here(
    folder: RunFolder, spec: Spec, attempts: list[Attempt], stdin: int, environment: dict[str, str]
) -> None:
    """Starts all ranks or none: each waits for a signal to go, which is sent once all are recorded."""
    with contextlib.ExitStack() as opened:
        waiting = []
        try:
            for attempt in attempts:
                _record_starter(attempt, os.getpid())
            for attempt in attempts:
                command = (
                    module_command("segtui.launch.sweep", folder.path)
                    if spec.is_sweep
                    else module_command(SUPERVISOR, folder.path, attempt.rank, attempt.rank)
                )
                waiting.append(opened.enter_context(_spawn(command, attempt, stdin, environment)))
        except OSError as error:
            raise SegtuiError(f"Can't start the run's supervisor: {error.strerror or error}.") from error
        for line in waiting:
            with contextlib.suppress(ConnectionError):  # it was killed, and reads as lost
                line.sendall(b"go\n")


@contextlib.contextmanager
def _spawn(command: list[str], attempt: Attempt, stdin: int, environment: dict[str, str]) -> Iterator[socket.socket]:
    """A detached process that runs `command` when it gets a line on this socket, and exits if the socket closes."""
    ours, theirs = socket.socketpair()
    log = attempt.path / "supervisor.log"
    with ours, ours.makefile("rb") as said:
        with theirs, log.open("ab") as errors:
            shell = ["/bin/sh", "-c", _DETACH, "sh", *command]
            code = subprocess.call(
                shell, stdin=stdin, stdout=theirs.fileno(), stderr=errors, env=environment, start_new_session=True
            )
        # If the shell was killed, its orphan holds the socket open, and a read would never end.
        if code or not (pid := said.readline().strip()):
            raise OSError(f"/bin/sh got signal {-code}" if code < 0 else log.read_text(errors="replace").strip())
        _record_starter(attempt, int(pid))
        yield ours
