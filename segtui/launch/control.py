"""Stopping, resuming and deleting runs."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence

from segtui.errors import InputError, SegtuiError
from segtui.launch import slurm
from segtui.launch.resumption import plan_resume
from segtui.launch.secrets import require_secrets
from segtui.launch.start import start_ranks
from segtui.record.secrets.marks import move_to_environment
from segtui.record.state.reader import RunReader
from segtui.record.state.run import RunState
from segtui.record.storage.claim import Taken, claim
from segtui.record.storage.files import write_json
from segtui.record.storage.folder import RunFolder, list_runs
from segtui.supervise.leftovers import leftovers, open_runs, tree_of
from segtui.system.process_tree import KILL_WAIT_S

SLACK_S = 20


def stop(folder: RunFolder, wait: bool = True) -> RunState:
    """Ask a run to stop. The request is a file, so it reaches supervisors on other hosts too."""
    reader = RunReader(folder)
    if not (state := reader.poll()).live:
        return state
    supervisors = [rank.attempt.supervisor for rank in state.ranks if rank.attempt.supervisor]
    signalled = [supervisor.signal(signal.SIGCONT) for supervisor in supervisors]
    try:
        folder.stop_file.touch()
    except OSError as error:
        if not any(signalled):
            raise SegtuiError(f"Can't write the stop request {folder.stop_file}: {error.strerror}.") from error
        for supervisor in supervisors:
            supervisor.signal(signal.SIGTERM)
    slurm.cancel(folder)
    grace_s = state.spec.limits.get("grace_s", 10)
    _end_unsupervised(state, grace_s)
    end_leftovers(state)  # of a rank that was lost while the others went on
    deadline = time.monotonic() + grace_s + KILL_WAIT_S + SLACK_S
    while (state := reader.poll()).live and wait and time.monotonic() < deadline:
        time.sleep(0.1)
    return state


def _end_unsupervised(state: RunState, grace_s: float) -> None:
    for rank in state.ranks:
        job = rank.attempt.job
        if rank.status != "unsupervised" or job is None or state.spec.only_watches:
            continue
        if not job.local:
            raise SegtuiError(f"{state.id} has lost its supervisor and runs on {job.host}.", "Stop it from that host.")
        if tree := tree_of(state, rank):
            tree.terminate(grace_s)


def end_leftovers(state: RunState) -> int:
    """End what outlived both the supervisor and the job of a rank, and say how many processes that was."""
    grace_s = state.spec.limits.get("grace_s", 10)
    return sum(len(tree.members()) - len(tree.terminate(grace_s)) for tree in leftovers(state))


@contextlib.contextmanager
def _claimed(folder: RunFolder) -> Iterator[None]:
    """Keeps a second `resume` or `rm` out, from the look at the run's state until the act."""
    try:
        with claim(folder.path / ".claim", "a resume or rm"):
            yield
    except Taken as taken:
        process = taken.owner.process
        raise InputError(
            f"{folder.id} is being resumed or deleted by process {process.pid} on {process.host}."
        ) from None
    except OSError as error:
        raise InputError(f"Can't write to {folder.path}: {error.strerror}.") from error


def resume(
    folder: RunFolder, stdin: int = subprocess.DEVNULL, *, arguments: Sequence[str] = (), current_env: bool = False
) -> None:
    """A new attempt for every rank that did not end well. `arguments` are added to its command from now on."""
    spec = folder.spec()
    marked = move_to_environment(list(arguments))
    with _claimed(folder):
        plan = plan_resume(folder, current_env, arguments)
        if arguments:
            write_json(folder.resume_file, {"arguments": marked}, sync=True)
        require_secrets(folder.spec_of(0))
        end_leftovers(plan.state)  # they may still hold the GPU, or write where the new attempt does
        folder.stop_file.unlink(missing_ok=True)
        ranks = [rank.attempt.rank for rank in plan.state.ranks if rank.status != "ok"]
        start_ranks(folder, spec, ranks, stdin, plan.environment)


def remove(folder: RunFolder) -> list[str]:
    """Delete a finished run, and a sweep's variants with it. Returns their ids."""
    doomed = [folder, *(other.folder for other in open_runs(list_runs()) if other.spec.parent == folder.id)]
    if folder not in list_runs():
        folder.spec()  # outside our own folder, only what is surely a run may be deleted
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(_claimed(folder))
        except InputError as error:
            if not isinstance(error.__cause__, OSError):  # deleting must work on a full disk
                raise
        states = [reader.poll() for reader in open_runs(doomed)]  # a damaged run can't be live
        if live := next((state for state in states if state.live), None):
            raise SegtuiError(f"{live.id} is still {live.status}.", f"Stop it first: `segtui stop {folder.id}`.")
        for state in states:
            end_leftovers(state)  # the folder is the only way to find them
        for run in reversed(doomed):
            try:
                shutil.rmtree(run.path)
            except OSError as error:
                raise SegtuiError(f"Can't delete {error.filename or run.path}: {error.strerror or error}.") from error
    return [run.id for run in doomed]


def request_trace(folder: RunFolder) -> None:
    """Have a live script take its next few steps under torch.profiler. Its profile then lists their operators."""
    write_json(folder.trace_request_file, {"id": os.urandom(8).hex()})
