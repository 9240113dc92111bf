"""Stopping, resuming and deleting runs."""

from __future__ import annotations

import contextlib
import shutil
import signal
import time
from pathlib import Path

from segtui.errors import InputError, SegtuiError
from segtui.launch import slurm
from segtui.launch.start import start_ranks
from segtui.record.documents import Result
from segtui.record.folder import RunFolder, list_runs
from segtui.record.identity import Identity
from segtui.record.reader import RunReader, read_run
from segtui.record.result import list_results
from segtui.record.state import Rank, RunState
from segtui.system.machine import auto_device, hardware
from segtui.system.process_tree import KILL_WAIT_S, ProcessTree

SLACK_S = 20


def stop(folder: RunFolder, wait: bool = True) -> RunState:
    """Ask a run to stop. The request is a file, so it reaches supervisors on other hosts too."""
    reader = RunReader(folder)
    if not (state := reader.poll()).live:
        return state
    signalled = [rank.attempt.supervisor.signal(signal.SIGCONT) for rank in state.ranks if rank.attempt.supervisor]
    try:
        folder.stop_file.touch()
    except OSError as error:
        if not any(signalled):
            raise SegtuiError(f"Can't write the stop request {folder.stop_file}: {error.strerror}.") from error
        for supervisor in filter(None, (rank.attempt.supervisor for rank in state.ranks)):
            supervisor.signal(signal.SIGTERM)
    slurm.cancel(folder)
    grace_s = state.spec.limits.get("grace_s", 10)
    _end_unsupervised(state, grace_s)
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
        _find_tree(state, rank, job).terminate(grace_s)


def _find_tree(state: RunState, rank: Rank, job: Identity) -> ProcessTree:
    tree = ProcessTree(job)
    tree.find_strays(state.folder.path / "ranks" / f"{rank.attempt.rank}.{rank.attempt.number}")
    return tree


def end_leftovers(state: RunState) -> int:
    """End what outlived both the supervisor and the job of a lost rank, and say how many processes that was."""
    count = 0
    for rank in state.ranks:
        if rank.status == "lost" and (job := rank.attempt.job) and job.local and not state.spec.only_watches:
            tree = _find_tree(state, rank, job)
            count += len(tree.members()) - len(tree.terminate(state.spec.limits.get("grace_s", 10)))
    return count


def resume(folder: RunFolder) -> None:
    """A new attempt for every rank that did not end well."""
    state = read_run(folder)
    spec = state.spec
    if state.live:
        raise InputError(f"{folder.id} is still {state.status}.", f"`segtui attach {folder.id}` shows it.")
    if state.status == "ok":
        raise InputError(f"{folder.id} ended well, so there is nothing to resume.")
    if spec.only_watches:
        raise InputError(f"{folder.id} only watched a process.", "Use `segtui watch PID` again.")
    if spec.slurm is None and folder.slurm_file.exists():
        advice = "Submit that script again: finished items are skipped."
        raise InputError(f"{folder.id} ran inside a Slurm job of your own.", advice)
    if spec.slurm is not None:
        slurm.require()
    end_leftovers(state)  # they may still hold the GPU, or write where the new attempt does
    try:
        folder.stop_file.unlink(missing_ok=True)
        start_ranks(folder, spec, [rank.attempt.rank for rank in state.ranks if rank.status != "ok"])
    except OSError as error:
        raise InputError(f"Can't write to {folder.path}: {error.strerror}.") from error


def remove(folder: RunFolder) -> list[str]:
    """Delete a finished run, and a sweep's variants with it. Returns their ids."""
    doomed = [folder]
    for other in list_runs():
        with contextlib.suppress(InputError):
            doomed += [other] if other.spec().parent == folder.id else []
    if folder not in list_runs():
        folder.spec()  # outside our own folder, only what is surely a run may be deleted
    for run in doomed:
        with contextlib.suppress(InputError):  # a damaged run can't be live
            if (state := read_run(run)).live:
                raise SegtuiError(f"{run.id} is still {state.status}.", f"Stop it first: `segtui stop {folder.id}`.")
    for run in reversed(doomed):
        try:
            shutil.rmtree(run.path)
        except OSError as error:
            raise SegtuiError(f"Can't delete {error.filename or run.path}: {error.strerror or error}.") from error
    return [run.id for run in doomed]


def busy_with(device: str) -> list[Result]:
    """Live runs on this machine that a new run on `device` would compete with."""

    def competes(other: str) -> bool:
        (kind, _, index), (other_kind, _, other_index) = (
            (auto_device() if name == "auto" else name).partition(":") for name in (device, other)
        )
        return kind == other_kind and (index or "0") == (other_index or "0")

    host = hardware()["host"]
    live = [
        result for result in list_results()[0] if result["status"] in ("queued", "running") and not result["parent"]
    ]
    return [
        result
        for result in live
        if result["hardware"].get("host", host) == host
        and competes(result["device"])
        and not (result["status"] == "queued" and RunFolder(Path(result["dir"])).slurm_file.exists())
    ]
