"""The job as its supervisor holds it: one that we start, or one that was already running."""

from __future__ import annotations

import contextlib
import json
import os
import pty
import stat
import subprocess
import sys
import termios
import tty
from dataclasses import dataclass
from pathlib import Path

from segtui.errors import InputError
from segtui.inject import FOLDER_VARIABLE, TENSORBOARD_FILE
from segtui.profiling.script.environment import PACKAGE, command_environment
from segtui.record.events import steady_time
from segtui.record.log import ATTEMPT_DIR_VARIABLE, RUN_DIR_VARIABLE
from segtui.record.log.samples import FOLDER as SAMPLES_FOLDER
from segtui.record.secrets.marks import OWN_PREFIX
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.record.storage.identity import Identity
from segtui.record.storage.output import Stamps
from segtui.record.storage.spec import Spec
from segtui.system.machine import usable_cores
from segtui.system.process_tree import ProcessTree, adopt_orphans

CONSOLE_SIZE = (50, 200)  # wide, so that bars are not cut before their loss
LOG_WRITER_WAIT_S = 5

_LOG_WRITER = (
    "import sys; sys.path.append(sys.argv[1]); from segtui.supervise.log_writer import *; copy_console(*sys.argv[2:])"
)
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "TOKENIZERS_PARALLELISM": "false"}


def module_command(module: str, *arguments: object) -> list[str]:
    """-P keeps the user's current folder, with its own `random.py` or `data/`, off our import path."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def start_log_writer(source: int, log: Path, stamps: Stamps | None = None) -> subprocess.Popen[bytes]:
    passed = [stamps.sink] if stamps else []
    command = [sys.executable, "-I", "-S", "-c", _LOG_WRITER, str(PACKAGE.parent), str(log), str([*passed, -1][0])]
    return subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, start_new_session=True, pass_fds=passed)


def is_piped(file: int) -> bool:
    """Whether this input comes from a pipe or a file. A keyboard is not passed on: a run outlives its terminal."""
    try:
        return stat.S_IFMT(os.fstat(file).st_mode) in (stat.S_IFIFO, stat.S_IFREG, stat.S_IFSOCK)
    except OSError:
        return False


def pmi_files() -> list[int]:
    """The open socket by which `srun --mpi=pmi2` lets an MPI program find its peers."""
    try:
        file = int(os.environ["PMI_FD"])
        return [file] if os.get_inheritable(file) else []  # or the number now belongs to a file of our own
    except (KeyError, ValueError, OverflowError, OSError):
        return []


def _environment(folder: RunFolder, spec: Spec, attempt: Attempt) -> dict[str, str]:
    environment = {"PYTHONUNBUFFERED": "1", **spec.environment, **os.environ}
    if spec.keeps_masks:
        with contextlib.suppress(OSError):
            (attempt.path / SAMPLES_FOLDER).mkdir()
    if spec.runs_user_command:
        if spec.is_hooked:
            with contextlib.suppress(OSError):  # on a full disk the job runs all the same
                attempt.hooks.mkdir()
                if spec.options.get("tensorboard"):
                    (attempt.hooks / TENSORBOARD_FILE).touch()
        environment = {name: value for name, value in environment.items() if not name.startswith(OWN_PREFIX)}
        environment = command_environment(environment, spec.device, attempt.hooks if spec.is_hooked else None)
    else:
        environment = {**_QUIET, **environment}
        environment.pop(FOLDER_VARIABLE, None)  # of a run that started this one
        if spec.ranks > 1 and not folder.slurm_file.exists() and spec.slurm is None:
            environment.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // spec.ranks, 1)))
    marks = {RUN_DIR_VARIABLE: str(folder.path), ATTEMPT_DIR_VARIABLE: str(attempt.path)}
    return environment | marks | steady_time.environment()


@dataclass(frozen=True)
class Unlogged:
    """Output that is not in the log."""

    capped: int = 0
    unwritten: int = 0
    last_words: str = ""


class StartedJob:
    def __init__(self, folder: RunFolder, spec: Spec, attempt: Attempt, local_rank: int) -> None:
        self.output: Path | None = attempt.output
        self.code: int | None = None
        self._attempt = attempt
        self.stamps = Stamps() if spec.is_hooked else None
        adopting = adopt_orphans()
        self._console, terminal = pty.openpty()
        tty.setraw(terminal)
        termios.tcsetwinsize(terminal, CONSOLE_SIZE)
        own = spec.runs_user_command
        command = spec.options["command"] if own else module_command("segtui.worker", local_rank)
        cwd = (spec.options.get("cwd") if own else None) or spec.cwd
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", command] if isinstance(command, str) else command,
                stdin=None if own and is_piped(0) else subprocess.DEVNULL,
                stdout=terminal,
                stderr=terminal,
                cwd=cwd if own or Path(cwd).is_dir() else None,
                env=_environment(folder, spec, attempt),
                start_new_session=True,
                pass_fds=pmi_files(),
            )
        except OSError as error:
            raise InputError(f"Can't start {error.filename or command[0]}: {error.strerror}.") from error
        else:
            main = Identity.even_if_gone(self._process.pid)
            self.tree = ProcessTree(main, adopter=os.getpid() if adopting else None, attempt=attempt.path)
            self._start_log_writer()
        finally:
            os.close(terminal)

    def _start_log_writer(self) -> None:
        self.log_writer = start_log_writer(self._console, self._attempt.output, self.stamps)
        self.tree.excluded.add(self.log_writer.pid)

    def running(self) -> bool:
        """Also reaps adopted orphans, and replaces a log writer that was killed."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in (self._process, self.log_writer):
                    if child.pid == ended[0]:
                        child.returncode = os.waitstatus_to_exitcode(ended[1])
        if (self.log_writer.returncode or 0) < 0:
            self._start_log_writer()
        self.code = self._process.returncode
        return self.code is None

    def close(self) -> Unlogged:
        """Once the tree is gone: wait until all its output is in the log."""
        self.running()
        try:
            return Unlogged(**json.loads(self.log_writer.communicate(timeout=LOG_WRITER_WAIT_S)[0]))
        except (subprocess.TimeoutExpired, ValueError):
            return Unlogged()


class WatchedJob:
    """Somebody else's process. Its exit status goes to its own parent, so we never learn it."""

    code = stamps = None

    def __init__(self, spec: Spec) -> None:
        main = Identity(**spec.options["process"])
        if not main.alive():
            raise InputError(f"Process {main.pid} is no longer running.")
        self.tree = ProcessTree(main)
        redirected = Path(f"/proc/{main.pid}/fd/1")
        self.output = redirected.resolve() if os.path.isfile(redirected) else None  # noqa: PTH113 (never raises)

    def running(self) -> bool:
        return bool(self.tree.main.alive())

    def close(self) -> Unlogged:
        return Unlogged()


Job = StartedJob | WatchedJob
