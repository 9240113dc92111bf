"""The one door to NVML. Each field fails alone, to None with a reason."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

_NOT_AVAILABLE = 2**64 - 1
_HOST_PID_NAMESPACE = 0xEFFFFFFC
_UNUSED = "no process of this run uses a GPU"
_REASONS = {
    "NVMLError_NotSupported": "this GPU does not report it",
    "NVMLError_NoPermission": "the driver refuses it, as it does for a GPU split with MIG",
    "NVMLError_GpuIsLost": "the GPU has fallen off the bus",
    "NVMLError_LibraryNotFound": "no NVIDIA driver is installed",
    "NVMLError_DriverNotLoaded": "the NVIDIA driver is not loaded",
    "NVMLError_LibRmVersionMismatch": "the NVIDIA driver and its library differ in version, which a reboot mends",
}


def _reason(error: Exception) -> str:
    return _REASONS.get(type(error).__name__, f"NVML says: {error}")


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    index: int  # NVML's, which need not be CUDA's
    handle: Any = field(repr=False)
    instance: bool = False  # a MIG slice


@dataclass
class GpuReading:
    """Figures for the whole device, whoever uses it."""

    uuid: str
    name: str
    used_bytes: int | None = None
    total_bytes: int | None = None
    free_bytes: int | None = None
    utilisation_percent: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    reasons: dict[str, str] = field(default_factory=dict)


class Nvml:
    def __init__(self, library: Any = None) -> None:
        self.gpus: list[Gpu] = []
        self.driver: str | None = None
        self.reason: str | None = None  # why there are no GPUs
        try:
            if library is None:
                import pynvml as library  # type: ignore[no-redef]
            self._library = library
            library.nvmlInit()
            count = library.nvmlDeviceGetCount()
        except Exception as error:
            self.reason = "Macs have no NVIDIA GPU" if sys.platform == "darwin" else _reason(error)
            return
        with contextlib.suppress(Exception):
            self.driver = _text(library.nvmlSystemGetDriverVersion())
        for index in range(count):
            try:
                self._add(index, library.nvmlDeviceGetHandleByIndex(index))
            except Exception as error:
                self.reason = _reason(error)
        self.reason = None if self.gpus else self.reason or "the NVIDIA driver finds no GPU"

    def _add(self, index: int, handle: Any, instance: bool = False) -> None:
        library = self._library
        uuid, name = _text(library.nvmlDeviceGetUUID(handle)), _text(library.nvmlDeviceGetName(handle))
        self.gpus.append(Gpu(uuid, name, index, handle, instance))
        with contextlib.suppress(Exception):  # most GPUs have no MIG
            for slot in range(0 if instance else library.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with contextlib.suppress(Exception):  # an empty slot
                    self._add(index, library.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot), instance=True)

    def visible(self, environment: Mapping[str, str]) -> list[Gpu]:
        """The GPUs that CUDA would show, in its order if `ordered`, and otherwise all that an index might mean."""
        whole = [gpu for gpu in self.gpus if not gpu.instance]
        if (listed := environment.get("CUDA_VISIBLE_DEVICES")) is None:
            return whole
        found: list[Gpu] = []
        for entry in (entry.strip() for entry in listed.split(",")):
            if entry.isdecimal():
                matches = [gpu for gpu in whole if gpu.index == int(entry)]
                if matches and not self.ordered(environment):
                    return whole
            else:
                matches = [gpu for gpu in self.gpus if entry and gpu.uuid.startswith(entry)]
            if len(matches) != 1 or matches[0] in found:
                break  # as CUDA does, at the first entry that it can't use
            found += matches
        return found

    def ordered(self, environment: Mapping[str, str]) -> bool:
        """CUDA numbers GPUs fastest first and NVML by bus, so the two agree only on equal GPUs or on request."""
        names = {gpu.name for gpu in self.gpus if not gpu.instance}
        return len(names) <= 1 or environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"

    def _memory(self, handle: Any) -> Any:
        try:
            return self._library.nvmlDeviceGetMemoryInfo(handle, version=self._library.nvmlMemory_v2)
        except Exception:  # an older driver, whose `used` includes what the driver reserves
            return self._library.nvmlDeviceGetMemoryInfo(handle)

    def read(self, gpu: Gpu) -> GpuReading:
        library, handle, reading = self._library, gpu.handle, GpuReading(gpu.uuid, gpu.name)
        queries: dict[tuple[str, ...], Callable[[], tuple[Any, ...]]] = {
            ("used_bytes", "total_bytes", "free_bytes"): lambda: ((m := self._memory(handle)).used, m.total, m.free),
            ("utilisation_percent",): lambda: (library.nvmlDeviceGetUtilizationRates(handle).gpu,),
            ("temperature_c",): lambda: (library.nvmlDeviceGetTemperature(handle, library.NVML_TEMPERATURE_GPU),),
            ("power_w",): lambda: (library.nvmlDeviceGetPowerUsage(handle) / 1000,),
        }
        for names, query in queries.items():
            why = "the driver gave no value"
            try:
                values = query()
            except Exception as error:
                unified = "used_bytes" in names and type(error).__name__ == "NVMLError_NotSupported"
                values, why = (None,) * len(names), "this GPU shares the machine's RAM" if unified else _reason(error)
            for name, value in zip(names, values, strict=True):
                if value in (None, _NOT_AVAILABLE):
                    reading.reasons[name] = why
                else:
                    setattr(reading, name, value)
        return reading

    def processes(self, gpu: Gpu) -> dict[int, int | None] | None:
        """Memory by PID, or None if the driver won't list them."""
        try:
            listed = self._library.nvmlDeviceGetComputeRunningProcesses(gpu.handle)
        except Exception:
            return None
        return {entry.pid: None if entry.usedGpuMemory == _NOT_AVAILABLE else entry.usedGpuMemory for entry in listed}


def in_container() -> bool:
    """Whether our PIDs may differ from those that the driver reports."""
    try:
        return Path("/proc/self/ns/pid").stat().st_ino != _HOST_PID_NAMESPACE
    except OSError:
        return False


def has_gpu_open(pid: int) -> bool:
    with contextlib.suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if str(descriptor.readlink()).startswith(("/dev/nvidia", "/dev/dxg")):
                    return True
    return False


@dataclass
class GpuWatch:
    """Works out which GPUs a run uses, and how much of their memory is its own."""

    nvml: Nvml
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)
    foreign_pids: bool = field(default_factory=in_container)
    is_open: Callable[[int], bool] = has_gpu_open
    _attributes: bool = field(default=False, init=False)  # the driver has shown that it knows our PIDs

    def sample(self, pids: Collection[int], uuid: str | None = None) -> tuple[dict[str, Any], dict[int, int]]:
        """A sample's GPU fields, and memory by PID. `uuid` is the GPU that the job itself says it chose."""
        if self.nvml.reason:
            return without_gpu(self.nvml.reason), {}
        # In a container a listed PID may be a stranger's on the host that happens to equal one of ours.
        users = {pid for pid in pids if self.is_open(pid)} if self.foreign_pids else set(pids)
        listed = {gpu.uuid: self.nvml.processes(gpu) for gpu in self.nvml.gpus}
        own = {key: {pid: size for pid, size in (held or {}).items() if pid in users} for key, held in listed.items()}
        used = [gpu for gpu in self.nvml.gpus if own[gpu.uuid]]
        used = [gpu for gpu in used if gpu.instance] or used  # a MIG parent may list its slices' processes again
        sizes = [(pid, size) for gpu in used for pid, size in own[gpu.uuid].items()]
        if not used and self._attributes:
            return without_gpu(_UNUSED), {}
        if not used:
            used = [gpu for gpu in self.nvml.gpus if uuid and gpu.uuid[4:] == uuid[4:]]
        if not used:
            if not (visible := self.nvml.visible(self.environment)):
                return without_gpu("CUDA_VISIBLE_DEVICES hides every GPU"), {}
            unsure = [gpu for gpu in visible if self.foreign_pids or listed[gpu.uuid] is None]
            if not (used := unsure if unsure and any(map(self.is_open, users)) else []):
                return without_gpu(_UNUSED), {}
        readings = [self.nvml.read(gpu) for gpu in used]
        by_pid: dict[int, int] = {}
        if sizes and all(size is not None for _, size in sizes):
            for pid, size in sizes:
                by_pid[pid] = by_pid.get(pid, 0) + (size or 0)
        elif self._attributes:
            return without_gpu("the driver gave no figure for this run's processes"), {}
        self._attributes = bool(by_pid)
        memory = sum(by_pid.values()) if by_pid else _total([reading.used_bytes for reading in readings])
        busy = _total([reading.utilisation_percent for reading in readings])
        fields = {
            "gpu_bytes": memory,
            "gpu_limit_bytes": _total([reading.total_bytes for reading in readings]),
            "gpu_percent": None if busy is None else busy / len(readings),
            "gpu_reason": next(r.reasons["used_bytes"] for r in readings if r.used_bytes is None)
            if memory is None
            else None,
            "gpus": [asdict(reading) for reading in readings],
        }
        return fields if memory is None else {**fields, "gpu_scope": "process" if by_pid else "device"}, by_pid


def _total(values: list[Any]) -> Any:
    return None if None in values else sum(values)


def without_gpu(reason: str) -> dict[str, Any]:
    return {"gpu_bytes": None, "gpu_percent": None, "gpu_reason": reason, "gpus": []}
