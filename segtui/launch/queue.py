"""Puts a new run behind the others on its device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from segtui.errors import InputError
from segtui.launch.start import start_run
from segtui.record.schema.documents import Result
from segtui.record.state.reader import read_run
from segtui.record.state.result import list_results
from segtui.record.state.run import LIVE
from segtui.record.storage.claim import claim
from segtui.record.storage.folder import RunFolder, cannot_create_run, make_home, runs_folder
from segtui.record.storage.spec import Spec
from segtui.supervise.leftovers import abandoned_variants, leftovers, open_runs
from segtui.supervise.queueing import spare_gpus, takes_any_gpu
from segtui.system.machine import auto_device, devices, hardware

WAIT_S = 600  # each launch holds the queue only while it lists the runs and adds its own


def _device(name: str) -> tuple[str, str]:
    kind, _, index = (auto_device(devices()) if name == "auto" else name).partition(":")
    return kind, index or "0"


def _occupies_this_machine(result: Result, host: str) -> bool:
    folder = RunFolder(Path(result["dir"]))
    if result["status"] not in LIVE and folder.result_file.exists():  # its supervisors ended all its processes
        return False
    try:
        state = read_run(folder)
    except InputError:  # deleted since it was listed
        return False
    if not state.live:
        return bool(leftovers(state) or (state.spec.slurm is None and abandoned_variants(state)))
    if result["parent"] or (state.status == "queued" and folder.slurm_file.exists()):
        return False
    supervisors = [rank.attempt.supervisor for rank in state.ranks if rank.attempt.supervisor]
    return not supervisors or any(supervisor.local or supervisor.host == host for supervisor in supervisors)


def _on_this_machine() -> list[Result]:
    """Live runs, and lost ones with processes."""
    host = hardware()["host"]
    return [result for result in list_results()[0] if _occupies_this_machine(result, host)]


def ahead_of(spec: Spec) -> list[Result]:
    """Runs that it would queue behind. One that may take any GPU has none while a GPU is left for it."""
    if not takes_any_gpu(spec):
        return [result for result in _on_this_machine() if _device(result["device"]) == _device(spec.device)]
    on_gpus = [result for result in _on_this_machine() if _device(result["device"])[0] == "cuda"]
    states = [reader.poll() for reader in open_runs(RunFolder(Path(result["dir"])) for result in on_gpus)]
    return [] if spare_gpus(states) >= spec.ranks else on_gpus


@contextlib.contextmanager
def last_in_queue(spec: Spec) -> Iterator[Spec]:
    """The spec of a run that waits for all before it. Create the run inside the block, so that the next sees it."""
    with contextlib.ExitStack() as held:
        try:
            make_home()
            held.enter_context(claim(runs_folder() / ".queue", "another launch", wait_s=WAIT_S))
        except OSError as error:
            raise cannot_create_run(error) from error
        yield replace(spec, after=[result["id"] for result in ahead_of(spec)])


def start_queued(spec: Spec) -> RunFolder:
    with last_in_queue(spec) as queued:
        return start_run(queued)
