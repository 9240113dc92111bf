"""Stands in for the NVIDIA driver, with pynvml's own error classes."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml

from segtui.system.gpu import Nvml

GB = 10**9


@dataclass
class Card:
    uuid: str
    name: str = "A100"
    used: int = 10 * GB
    processes: dict = field(default_factory=dict)
    clients: dict = field(default_factory=dict)  # of the MPS server
    refuses: dict = field(default_factory=dict)
    slices: list = field(default_factory=list)
    total: int = 80 * GB
    busy: int = 80
    celsius: int = 61
    watts: int = 250
    capability: tuple = (8, 0)

    def answer(self, query, value):
        if query in self.refuses:
            raise pynvml.NVMLError(self.refuses[query])
        return value


def idle_cards(count, **fields):
    return [Card(f"GPU-{index}", used=0, busy=0, celsius=31, watts=62, **fields) for index in range(count)]


def _listed(sizes):
    return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in sizes.items()]


class FakeNvml:
    nvmlMemory_v2, NVML_TEMPERATURE_GPU = 2, 0

    def __init__(self, *cards, init_error=None, driver="580.1"):
        self.cards, self.init_error = cards, init_error
        self.nvmlDeviceGetCount = lambda: len(cards)
        self.nvmlSystemGetDriverVersion = driver.encode
        self.nvmlDeviceGetHandleByIndex = cards.__getitem__
        self.nvmlDeviceGetUUID = lambda card: card.uuid
        self.nvmlDeviceGetName = lambda card: card.name
        self.nvmlDeviceGetCudaComputeCapability = lambda card: card.capability
        self.nvmlDeviceGetMaxMigDeviceCount = lambda card: len(card.slices)
        self.nvmlDeviceGetMigDeviceHandleByIndex = lambda card, slot: card.slices[slot]
        self.nvmlDeviceGetUtilizationRates = lambda card: card.answer("busy", SimpleNamespace(gpu=card.busy))
        self.nvmlDeviceGetTemperature = lambda card, sensor: card.answer("temperature", card.celsius)
        self.nvmlDeviceGetPowerUsage = lambda card: card.answer("power", 1000 * card.watts)
        self.nvmlDeviceGetEnforcedPowerLimit = lambda card: card.answer("power", 400_000)
        self.nvmlDeviceGetComputeRunningProcesses = lambda card: card.answer("processes", _listed(card.processes))
        self.nvmlDeviceGetMPSComputeRunningProcesses = lambda card: card.answer("processes", _listed(card.clients))

    def nvmlInit(self):
        if self.init_error:
            raise pynvml.NVMLError(self.init_error)

    def nvmlDeviceGetMemoryInfo(self, card, version=None):
        used = card.answer("v2", card.used) if version else card.used + GB
        return card.answer("memory", SimpleNamespace(used=used, total=card.total, free=card.total - used))


def install(monkeypatch, *cards, **fake):
    """As this process's own driver, with no GPU hidden."""
    nvml = Nvml(FakeNvml(*cards, **fake))
    monkeypatch.setattr("segtui.system.machine.nvml", lambda: nvml)
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    return cards
