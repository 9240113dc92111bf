"""Queueing behind other runs, since two benchmarks on one device spoil both.

A run that may take any GPU starts when one is free for it, without waiting for every run ahead.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence

import psutil

from segtui.record.events.trust import Trust
from segtui.record.events.writer import EventWriter
from segtui.record.state.reader import RunReader
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder, runs_folder
from segtui.record.storage.spec import Spec
from segtui.supervise.leftovers import abandoned_variants, leftovers, open_runs
from segtui.system import machine
from segtui.system.free_gpu import best_first

POLL_S = 0.5
GPU_POLLS, HEARTBEAT_POLLS = 4, 60
REAPING_S = 5  # a container may have nobody who reaps orphans


def takes_any_gpu(spec: Spec) -> bool:
    """A user's own command chooses its GPU itself, and Slurm hands out its own."""
    ours = not spec.is_scraped and spec.slurm is None and "device" not in spec.sweep
    return ours and spec.device == "auto" and len(machine.nvml().visible(os.environ)) > 1


def _gpus_of(state: RunState) -> set[str]:
    """The UUIDs that it was seen on, or says that it chose."""
    attempts = [rank.attempt for rank in state.ranks]
    seen = {gpu["uuid"] for attempt in attempts for gpu in attempt.sample.get("gpus") or []}
    return seen | {uuid for attempt in attempts if (uuid := attempt.info.get("hardware", {}).get("gpu_uuid"))}


def spare_gpus(ahead: Sequence[RunState]) -> int:
    """Free GPUs, less those that these runs have chosen or are about to."""
    nvml, wanted = machine.nvml(), 0
    free = {each.gpu.uuid for each in best_first(nvml, nvml.visible(os.environ)) if each.free}
    uuids = {name: uuid for uuid, name in machine.cuda_names().items()}
    for state in (state for state in ahead if state.live):
        if state.spec.is_sweep:  # it lets go of its GPU between its runs, and will want one again
            wanted += state.spec.ranks
        elif held := _gpus_of(state):
            free -= held
            wanted += max(state.spec.ranks - len(held), 0)
        elif not takes_any_gpu(state.spec) and (uuid := uuids.get(state.device if ":" in state.device else "cuda:0")):
            free.discard(uuid)
        else:
            wanted += state.spec.ranks
    return len(free) - wanted


def _runs_ahead(spec: Spec) -> Iterator[RunReader]:
    return open_runs(RunFolder(runs_folder() / run_id) for run_id in spec.after)


def _exists(run: RunReader) -> bool:
    return run.folder.spec_file.exists()


def watch_gpus(spec: Spec) -> Callable[[], bool]:
    """A function that says whether the runs ahead now leave enough GPUs for this one."""
    ahead = list(_runs_ahead(spec)) if spec.after and takes_any_gpu(spec) else []
    return lambda: bool(ahead) and spare_gpus([run.poll() for run in ahead if _exists(run)]) >= spec.ranks


def _reason_to_wait(state: RunState, orphans: set[int]) -> str:
    """Adds the PIDs of the processes that it has left to `orphans`."""
    if state.live:
        return f"waiting for {state.id}"
    if state.spec.slurm is None and (variants := abandoned_variants(state)):
        return f"waiting for {variants[0].id}"
    left = [member.pid for tree in leftovers(state) for member in tree.members()]
    orphans.update(left)
    return f"waiting for processes left by {state.id}, which `segtui stop` ends" if left else ""


def _wait_until_reaped(pids: set[int]) -> None:
    """A process reads as ended while its other threads still give back memory, the GPU's too."""
    deadline = time.monotonic() + REAPING_S
    while any(map(psutil.pid_exists, pids)) and time.monotonic() < deadline:
        time.sleep(0.1)


def wait_for_turn(spec: Spec, writer: EventWriter, cancelled: Callable[[], object]) -> None:
    """Return when the runs ahead have ended or been deleted, a GPU is free for this one, or the wait is cancelled."""
    gpu_is_free = watch_gpus(spec)
    # All are looked at again after each wait, as one may have been resumed meanwhile.
    while reader := next((run for run in _runs_ahead(spec) if _reason_to_wait(run.poll(), set())), None):
        polls, said, orphans = 0, "", set[int]()
        while _exists(reader) and (phase := _reason_to_wait(reader.poll(), orphans)):
            if cancelled() or (polls % GPU_POLLS == 0 and gpu_is_free()):
                return
            if polls % HEARTBEAT_POLLS == 0 or phase != said:
                writer.emit("phase", name=(said := phase), trust=Trust.LINES_COUNTED)
                writer.flush()
            polls += 1
            time.sleep(POLL_S)
        _wait_until_reaped(orphans)
