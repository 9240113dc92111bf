"""The whole machine as it is now: what `segtui top` and the home screen show, and what `top --json` prints."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from socket import gethostname

import psutil

from segtui.record.storage.folder import runs_folder
from segtui.system import machine
from segtui.system.free_gpu import is_free
from segtui.system.gpu import Gpu, GpuReading, known_sum
from segtui.system.gpu_watch import has_gpu_open, in_container
from segtui.system.holders import Process, ProcessScanner
from segtui.system.memory import SHM, Cgroup


@dataclass(frozen=True, kw_only=True)
class GpuUsage(GpuReading):
    index: int  # as nvidia-smi numbers it
    device: str | None  # as --device takes it; None if it is hidden from us, or its number is not known
    visible: bool
    mig_slice: bool
    free: bool
    power_limit_w: float | None
    pids: list[int] | None  # None if the driver won't list them
    users: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cpu:
    percent: float | None  # of all its cores
    cores: int
    usable_cores: int
    load: float


@dataclass(frozen=True)
class Ram:
    used_bytes: int
    total_bytes: int
    free_bytes: int  # that a new job of ours could take, which a cgroup may lower
    limit_bytes: int | None  # a cgroup's


@dataclass(frozen=True)
class Disk:
    name: str
    path: str
    used_bytes: int
    total_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class Holder:
    """The sum of a user's or a run's processes."""

    name: str
    processes: int
    cpu_percent: float | None
    rss_bytes: int
    gpus: list[int]
    gpu_bytes: int | None


@dataclass(frozen=True)
class Usage:
    host: str
    cpu: Cpu
    ram: Ram
    disks: list[Disk]
    gpus: list[GpuUsage]
    gpu_reason: str | None  # why there are none
    driver: str | None
    free_gpu: str | None  # the free one that `auto` prefers
    users: list[Holder] = field(default_factory=list)
    runs: list[Holder] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)


def heaviest_first(holder: Process | Holder) -> tuple[float, ...]:
    return -bool(holder.gpus), -(holder.gpu_bytes or 0), -(holder.cpu_percent or 0), -(holder.rss_bytes or 0)


def _holders(processes: Iterable[Process], name_of: Callable[[Process], str | None]) -> list[Holder]:
    groups: dict[str, list[Process]] = {}
    for process in processes:
        if name := name_of(process):
            groups.setdefault(name, []).append(process)
    holders = []
    for name, group in groups.items():
        timed = [process.cpu_percent for process in group if process.cpu_percent is not None]
        holders.append(
            Holder(
                name,
                len(group),
                round(sum(timed), 1) if timed else None,
                sum(process.rss_bytes or 0 for process in group),
                sorted({index for process in group for index in process.gpus}),
                known_sum([process.gpu_bytes for process in group if process.gpus]),
            )
        )
    return sorted(holders, key=heaviest_first)


def _disks() -> list[Disk]:
    """The file systems that a job is likely to fill, each once."""
    places = {"runs": runs_folder(), "here": Path(), "tmp": Path(tempfile.gettempdir()), "shm": SHM}
    found: dict[int, Disk] = {}
    for name, path in places.items():
        with contextlib.suppress(OSError):
            if name == "runs":  # which is made with the first run
                path = next(folder for folder in (path, *path.parents) if folder.exists())
            if (device := path.stat().st_dev) not in found and (size := shutil.disk_usage(path)).total:
                found[device] = Disk(name, str(path.absolute()), size.used, size.total, size.free)
    return list(found.values())


class UsageReader:
    """CPU use is measured from one `read` to the next, so the first has none."""

    def __init__(self, *, processes: bool = True) -> None:
        self._scanner = ProcessScanner() if processes else None
        self._cgroup = Cgroup.of()
        self._cpu_s: tuple[float, float] | None = None

    def read(self) -> Usage:
        nvml = machine.nvml()
        listed = {gpu: nvml.processes(gpu) for gpu in nvml.gpus}
        gpus = [self._gpu(gpu, held) for gpu, held in listed.items()]
        free = [gpu for gpu in gpus if gpu.free and gpu.device]
        best = max(free, key=lambda gpu: (gpu.total_bytes or 0, -int(str(gpu.device)[5:])), default=None)
        free_gpu = best.device if best else None
        usage = Usage(gethostname(), self._cpu(), self._ram(), _disks(), gpus, nvml.reason, nvml.driver, free_gpu)
        return _with_holders(usage, self._scanner.scan(), listed) if self._scanner else usage

    def _cpu(self) -> Cpu:
        times = psutil.cpu_times()._asdict()
        # The kernel also counts a guest's time as user time.
        whole = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
        busy = whole - times["idle"] - times.get("iowait", 0)
        before, self._cpu_s = self._cpu_s, (busy, whole)
        percent = (
            round(100 * max(busy - before[0], 0) / (whole - before[1]), 1) if before and whole > before[1] else None
        )
        return Cpu(percent, os.cpu_count() or 1, machine.usable_cores(), round(os.getloadavg()[0], 2))

    def _ram(self) -> Ram:
        ram, (ceiling, kind) = psutil.virtual_memory(), self._cgroup.ceiling()
        limit = ceiling if kind == "cgroup" else None
        return Ram(ram.total - ram.available, ram.total, self._cgroup.free(), limit)

    @staticmethod
    def _gpu(gpu: Gpu, held: Mapping[int, int | None] | None) -> GpuUsage:
        nvml = machine.nvml()
        reading = nvml.read(gpu)
        split = not gpu.instance and any(other.instance and other.index == gpu.index for other in nvml.gpus)
        return GpuUsage(
            index=gpu.index,
            device=machine.cuda_names().get(gpu.uuid),
            visible=gpu in nvml.visible(os.environ),
            mig_slice=gpu.instance,
            free=not split and is_free(reading, held),
            power_limit_w=nvml.power_limit_w(gpu),
            pids=None if held is None else list(held),
            **asdict(reading),
        )


def _with_holders(
    usage: Usage, processes: dict[int, Process], listed: Mapping[Gpu, Mapping[int, int | None] | None]
) -> Usage:
    sliced = {gpu.index for gpu, held in listed.items() if gpu.instance and held}
    sizes: dict[int, dict[Gpu, int | None]] = {}
    for gpu, held in listed.items():
        if gpu.instance or gpu.index not in sliced:  # a MIG parent may list its slices' processes again
            for pid, size in (held or {}).items():
                sizes.setdefault(pid, {})[gpu] = size
    on_gpus: dict[int, Process] = {}
    for pid, by_gpu in sizes.items():
        # In a container the driver gives the host's PIDs, and one may happen to equal that of a process here.
        here = pid in processes and (not in_container() or has_gpu_open(pid))
        process = processes.pop(pid) if here else Process(pid, None, None)
        indices = sorted({gpu.index for gpu in by_gpu})
        on_gpus[pid] = replace(process, gpus=indices, gpu_bytes=known_sum(list(by_gpu.values())))
    everything = sorted([*on_gpus.values(), *processes.values()], key=heaviest_first)

    def held_by(gpu: GpuUsage) -> GpuUsage:
        own = [process for process in everything if process.gpus and process.pid in (gpu.pids or ())]
        users = dict.fromkeys(process.user for process in own if process.user)
        return replace(gpu, users=list(users), runs=list(dict.fromkeys(process.run for process in own if process.run)))

    return replace(
        usage,
        gpus=list(map(held_by, usage.gpus)),
        users=_holders(everything, lambda process: process.user),
        runs=_holders(everything, lambda process: process.run),
        processes=everything,
    )
