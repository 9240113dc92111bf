"""A queued run that may take any GPU starts when one is free for it, without waiting for every run ahead."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Sequence

from segtui.errors import InputError
from segtui.record.state.reader import RunReader
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder, runs_folder
from segtui.record.storage.spec import Spec
from segtui.system import machine
from segtui.system.free_gpu import best_first

LOOK_S = 2.0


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


class GpuTurn:
    def __init__(self, spec: Spec) -> None:
        self._needed = spec.ranks
        self._ahead: list[RunReader] = []
        self._due = 0.0
        for run_id in spec.after if spec.after and takes_any_gpu(spec) else ():
            with contextlib.suppress(InputError):
                self._ahead.append(RunReader(RunFolder(runs_folder() / run_id)))

    def has_come(self) -> bool:
        if not self._ahead or time.monotonic() < self._due:
            return False
        ahead = [reader.poll() for reader in self._ahead if reader.folder.spec_file.exists()]
        if spare_gpus(ahead) >= self._needed:
            return True
        self._due = time.monotonic() + LOOK_S
        return False
