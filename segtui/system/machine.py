"""What this machine has, found without torch."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import segtui
from segtui.record.storage.identity import ask
from segtui.system.gpu import Nvml
from segtui.system.memory import Cgroup


@dataclass(frozen=True)
class Device:
    name: str  # as --device takes it
    label: str
    available: bool
    reason: str | None = None  # why not
    free_bytes: int | None = None
    total_bytes: int | None = None


@functools.cache
def nvml() -> Nvml:
    return Nvml()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu_name() -> str:
    if sys.platform == "darwin":
        return ask("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def hardware() -> dict[str, Any]:
    facts = {
        "host": os.uname().nodename,
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "ram_bytes": psutil.virtual_memory().total,
    }
    if visible := nvml().visible(os.environ):
        facts |= {"gpus": [gpu.name for gpu in visible], "driver": nvml().driver}
    return facts


def versions() -> dict[str, str]:
    """Ours. The worker adds those of the libraries that it loaded."""
    return {"segtui": segtui.__version__, "python": platform.python_version()}


def cuda_names() -> dict[str, str]:
    """What `--device` calls each visible GPU, by UUID. Empty among unlike GPUs, whose order only CUDA knows."""
    by_uuid = os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith(("GPU-", "MIG-"))
    visible = nvml().visible(os.environ) if by_uuid or nvml().ordered(os.environ) else []
    return {gpu.uuid: f"cuda:{index}" for index, gpu in enumerate(visible)}


def _cuda_devices() -> list[Device]:
    library = nvml()
    if not (visible := library.visible(os.environ)):
        return [Device("cuda", "NVIDIA GPU", False, library.reason or "CUDA_VISIBLE_DEVICES hides every GPU")]
    if not cuda_names():
        label = "one of several unlike GPUs (set CUDA_DEVICE_ORDER=PCI_BUS_ID to tell which)"
        count = len(library.visible({**os.environ, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}))
        return [Device(f"cuda:{index}", label, True) for index in range(count)]
    readings = enumerate(map(library.read, visible))
    return [Device(f"cuda:{index}", gpu.name, True, None, gpu.free_bytes, gpu.total_bytes) for index, gpu in readings]


def devices() -> list[Device]:
    cgroup = Cgroup.of()
    cpu = Device("cpu", f"{_cpu_name()}, {usable_cores()} cores", True, None, cgroup.free(), cgroup.ceiling()[0])
    if sys.platform == "darwin" and platform.machine() == "arm64":
        mps = Device("mps", "Apple GPU, sharing the RAM", True, None, cpu.free_bytes, cpu.total_bytes)
    else:
        mps = Device("mps", "Apple GPU", False, "MPS needs a Mac with Apple silicon")
    return [cpu, *_cuda_devices(), mps]


def auto_device(found: Sequence[Device]) -> str:
    """The first device that torch is likely to offer. Among several GPUs, a workload goes on to choose a free one."""
    return next((device.name for device in found[1:] if device.available), "cpu")
