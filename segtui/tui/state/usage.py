"""The machine's figures for a screen, with their recent history."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from segtui.system.usage import Usage, UsageReader

CPU, RAM = "cpu", "ram"
KEPT = 240


@dataclass(frozen=True)
class UsageSnapshot:
    usage: Usage
    history: Mapping[str, tuple[float | None, ...]] = field(default_factory=dict)  # per cent, by CPU, RAM or a UUID


class UsageSource:
    def __init__(self, *, processes: bool = True) -> None:
        self._reader = UsageReader(processes=processes)
        self._history: dict[str, tuple[float | None, ...]] = {}

    def read(self) -> UsageSnapshot:
        usage = self._reader.read()
        latest = {CPU: usage.cpu.percent, RAM: 100 * usage.ram.used_bytes / usage.ram.total_bytes}
        latest |= {gpu.uuid: gpu.utilisation_percent for gpu in usage.gpus}
        self._history = {name: (*self._history.get(name, ())[-KEPT:], value) for name, value in latest.items()}
        return UsageSnapshot(usage, self._history)
