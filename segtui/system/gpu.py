"""The one door to NVML. Each field fails alone, to None with a reason."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

_NOT_AVAILABLE = 2**64 - 1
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


def known_sum(figures: list[Any]) -> Any:
    """None unless there are figures and all are known, since a partial sum would mislead."""
    return sum(figures) if figures and None not in figures else None


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    index: int  # NVML's, which need not be CUDA's
    handle: Any = field(repr=False, compare=False)
    instance: bool = False  # a MIG slice


@dataclass(frozen=True)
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
    reasons: dict[str, str] = field(default_factory=dict)  # for each figure that is None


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
        library, handle, figures, reasons = self._library, gpu.handle, {}, {}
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
                    reasons[name] = why
                else:
                    figures[name] = value
        return GpuReading(gpu.uuid, gpu.name, **figures, reasons=reasons)

    def _optional(self, query: str, gpu: Gpu) -> Any:
        try:
            return getattr(self._library, query)(gpu.handle)
        except Exception:
            return None

    def power_limit_w(self, gpu: Gpu) -> float | None:
        milliwatts = self._optional("nvmlDeviceGetEnforcedPowerLimit", gpu)
        return milliwatts / 1000 if milliwatts else None

    def capability(self, gpu: Gpu) -> int | None:
        """Its compute capability as torch writes it: 70 for 7.0."""
        found = self._optional("nvmlDeviceGetCudaComputeCapability", gpu)
        return 10 * found[0] + found[1] if found else None

    def processes(self, gpu: Gpu) -> dict[int, int | None] | None:
        """Memory by PID, or None if the driver won't list them. Clients of CUDA's MPS server are listed apart."""
        if (listed := self._optional("nvmlDeviceGetComputeRunningProcesses", gpu)) is None:
            return None
        clients = self._optional("nvmlDeviceGetMPSComputeRunningProcesses", gpu) or []
        found: dict[int, int | None] = {}
        for entry in (*listed, *clients):
            if found.get(entry.pid) is None:
                found[entry.pid] = None if entry.usedGpuMemory == _NOT_AVAILABLE else entry.usedGpuMemory
        return found
