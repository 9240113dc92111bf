"""Which GPUs a run uses, and how much of their memory is its own."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from segtui.system.free_gpu import is_free
from segtui.system.gpu import Gpu, Nvml, known_sum

_HOST_PID_NAMESPACE = 0xEFFFFFFC
_UNUSED = "no process of this run uses a GPU"

Listed = Mapping[str, Mapping[int, int | None] | None]  # by UUID: what `Nvml.processes` gives


def in_container() -> bool:
    """Whether our PIDs may differ from those that the driver reports."""
    try:
        return Path("/proc/self/ns/pid").stat().st_ino != _HOST_PID_NAMESPACE
    except OSError:
        return False


def has_gpu_open(pid: int) -> bool:
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                if os.readlink(descriptor).startswith(("/dev/nvidia", "/dev/dxg")):  # noqa: PTH115 (much cheaper)
                    return True
    return False


@dataclass
class GpuWatch:
    nvml: Nvml
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    foreign_pids: bool = field(default_factory=in_container)
    is_open: Callable[[int], bool] = has_gpu_open
    _knows_our_pids: bool = field(default=False, init=False)  # the driver has given a figure for one
    _opened: set[int] = field(default_factory=set, init=False)
    _strangers: set[int] | None = field(default=None, init=False)  # listed while the run had no GPU open
    _arrivals: list[int] = field(default_factory=list, init=False)  # listed since, oldest first

    def sample(self, pids: Collection[int], uuid: str | None = None) -> tuple[dict[str, Any], dict[int, int]]:
        """A sample's GPU fields, and memory by PID. `uuid` is the GPU that the job itself says it chose."""
        if self.nvml.reason:
            return without_gpu(self.nvml.reason), {}
        # In a container a listed PID may be a stranger's on the host that happens to equal one of ours.
        users = self._with_gpu_open(pids) if self.foreign_pids else set(pids)
        listed = {gpu.uuid: self.nvml.processes(gpu) for gpu in self.nvml.gpus}
        own = {key: {pid: size for pid, size in (held or {}).items() if pid in users} for key, held in listed.items()}
        used = [gpu for gpu in self.nvml.gpus if own[gpu.uuid]]
        used = [gpu for gpu in used if gpu.instance] or used  # a MIG parent may list its slices' processes again
        sizes = [(pid, size) for gpu in used for pid, size in own[gpu.uuid].items()]
        if not used and self._knows_our_pids:
            return without_gpu(_UNUSED), {}
        if not used:
            used = [gpu for gpu in self.nvml.gpus if uuid and gpu.uuid[4:] == uuid[4:]]
        if not used:
            if not (visible := self.nvml.visible(self.environment)):
                return without_gpu("CUDA_VISIBLE_DEVICES hides every GPU"), {}
            unsure = [gpu for gpu in visible if self.foreign_pids or listed[gpu.uuid] is None]
            if not (used := unsure and self._likely(unsure, listed, users)):
                return without_gpu(_UNUSED), {}
        readings = [self.nvml.read(gpu) for gpu in used]
        by_pid: dict[int, int] = {}
        if sizes and all(size is not None for _, size in sizes):
            for pid, size in sizes:
                by_pid[pid] = by_pid.get(pid, 0) + (size or 0)
        elif self._knows_our_pids:
            return without_gpu("the driver gave no figure for this run's processes"), {}
        self._knows_our_pids = bool(by_pid)
        memory = sum(by_pid.values()) if by_pid else known_sum([reading.used_bytes for reading in readings])
        busy = known_sum([reading.utilisation_percent for reading in readings])
        fields = {
            "gpu_bytes": memory,
            "gpu_limit_bytes": known_sum([reading.total_bytes for reading in readings]),
            "gpu_percent": None if busy is None else busy / len(readings),
            "gpu_reason": next(r.reasons["used_bytes"] for r in readings if r.used_bytes is None)
            if memory is None
            else None,
            "gpus": [asdict(reading) for reading in readings],
        }
        return fields if memory is None else {**fields, "gpu_scope": "process" if by_pid else "device"}, by_pid

    def _with_gpu_open(self, pids: Collection[int]) -> set[int]:
        """A process keeps the driver open until it ends, so each is searched only until it has it."""
        self._opened = {pid for pid in pids if pid in self._opened or self.is_open(pid)}
        return self._opened

    def _likely(self, unsure: list[Gpu], listed: Listed, users: set[int]) -> list[Gpu]:
        """The run's GPUs, where the driver does not know its PIDs. Their figures are labelled device-wide.

        They are those on which processes first appeared once the run had opened the driver or, failing that, those in
        use at all. An idle GPU is never the run's: it would only dilute the figures of a full one.
        """
        present = dict.fromkeys(pid for gpu in unsure for pid in listed[gpu.uuid] or {})
        if not (opened := self._with_gpu_open(users)):
            self._strangers = set(present)
            return []
        if self._strangers is not None:
            seen = dict.fromkeys([*self._arrivals, *present])
            self._arrivals = [pid for pid in seen if pid in present and pid not in self._strangers]
            ours = set(self._arrivals[: len(opened)])
            if found := [gpu for gpu in unsure if not ours.isdisjoint(listed[gpu.uuid] or {})]:
                return found
        return [gpu for gpu in unsure if not is_free(self.nvml.read(gpu), listed[gpu.uuid])]


def without_gpu(reason: str) -> dict[str, Any]:
    return {"gpu_bytes": None, "gpu_percent": None, "gpu_reason": reason, "gpus": []}
