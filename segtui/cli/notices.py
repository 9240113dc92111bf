"""Questions and remarks on standard error, where a run could do harm or does not behave as a plain command would."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import stat
import subprocess
import sys
import termios
from collections.abc import Callable, Iterable, Iterator

import click

from segtui.errors import InputError, Unconfirmed
from segtui.launch.start import takes_input
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.output import clean
from segtui.record.storage.spec import PROFILED, Spec
from segtui.supervise.leftovers import leftovers, named
from segtui.supervise.process import is_piped
from segtui.supervise.signals import USER


def say(text: str) -> None:
    click.echo(clean(f"segtui: {text}"), err=True)


def confirmed(risk: Unconfirmed, question: str) -> bool:
    """The user's answer. With no terminal there is nobody to ask, so the risk is raised as a refusal."""
    if not sys.stdin.isatty():
        raise risk
    return click.confirm(clean(f"{risk.message} {question}"), err=True)


def input_for(spec: Spec, *, in_slurm_task: bool = False) -> int:
    """The job's standard input: ours if it is piped and can be passed on."""
    if not (spec.workload in PROFILED and is_piped(0)):
        return subprocess.DEVNULL
    if takes_input(spec) and not in_slurm_task:
        return 0
    with contextlib.suppress(OSError):
        if any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):  # bytes are waiting: CI and ssh give an idle pipe anyway
            say("piped input can't reach a sweep, a probe, several ranks or Slurm. Use `sh -c 'COMMAND < FILE'`.")
    return subprocess.DEVNULL


def tell_of_leftovers(folder: RunFolder) -> None:
    """Before a `resume` or an `rm`, which end them and may have to wait out the grace period."""
    with contextlib.suppress(InputError):  # a damaged run can still be deleted
        state = read_run(folder)
        if not state.live and (left := named(member for tree in leftovers(state) for member in tree.members())):
            say(f"{folder.id} left {left} running, which must end first.")


def tell_of_redirect(folder: RunFolder) -> None:
    with contextlib.suppress(OSError):
        ours, errors = os.fstat(1), os.fstat(2)
        if stat.S_ISREG(ours.st_mode) and not os.path.samestat(ours, errors) and folder.spec().runs_user_command:
            say(f"standard output got the summary. For the command's own output, use `segtui logs {folder.id}`.")


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Only signals that nothing else has taken: nohup ignores HUP, and a Slurm task passes TERM to its supervisor."""
    ours = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in ours:
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def answering_signals(folder: RunFolder) -> Iterator[None]:
    """TERM and HUP end only the viewer, which says so. USR1 and USR2 go to the command, as they would without us."""

    def leave(number: int, frame: object) -> None:
        name = signal.Signals(number).name
        said = f"\nsegtui: got {name}, but the run goes on. `segtui stop {folder.id}` ends it.\n"
        with contextlib.suppress(OSError):
            os.write(sys.stderr.fileno(), said.encode())  # the stream itself may be in the middle of a write
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def pass_on(number: int, frame: object) -> None:
        for rank in read_run(folder).ranks:
            if rank.attempt.supervisor:
                rank.attempt.supervisor.signal(number)

    for_command = USER if takes_input(folder.spec()) else ()
    with _handling((signal.SIGTERM, signal.SIGHUP), leave), _handling(for_command, pass_on):
        yield
