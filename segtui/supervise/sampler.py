"""Samples a process tree from outside, within a small share of one core.

PSS is the true figure, but costs up to 20 ms a process; RSS is nearly free. So RSS is read at every tick, and PSS as
often as a CPU budget allows: sooner when RSS has jumped, and whatever it costs when a limit is near.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any

import psutil

from segtui.record.identity import Identity
from segtui.system.gpu import GpuWatch, Nvml, without_gpu
from segtui.system.memory import Cgroup, Held, read_held, shared_memory
from segtui.system.process_tree import ProcessTree

INTERVAL_S = 1.0
CPU_SHARE = 0.007
BURST_S = 0.25  # CPU time that may be spent ahead of the budget, as a job starts or its memory jumps
TABLE_S = 5.0
MOST_ROWS = 64
LONGEST_GAP_S = 30.0
JUMP_BYTES, JUMP_SHARE = 8_000_000, 0.05


class Sampler:
    def __init__(self, tree: ProcessTree, ram_limit: float | None = None, every_s: float | None = None) -> None:
        self.cgroup = Cgroup.of(tree.main.pid)
        self._tree = tree
        self._every_s = every_s
        self._limit = ram_limit
        self._gpus: GpuWatch | None = None
        self._processes: dict[Identity, psutil.Process] = {}
        self._roles: dict[Identity, tuple[str, str]] = {}
        self._cpu_s: dict[Identity, float] = {}
        self._sent: dict[str, Any] = {}
        self._started = self._sampled = self._tabled = time.monotonic()
        self._credit_s = BURST_S
        self._cost_s = 0.0
        self._ram = self._rss = 0

    def sample(self, info: Mapping[str, Any]) -> dict[str, Any] | None:
        """The fields of a `sample` event, if one is due. `info` is what the job has said of its device."""
        members = self._tree.members()
        changed = members != list(self._processes)
        known, self._processes, rss = self._processes, {}, 0
        for member in members:
            with contextlib.suppress(psutil.Error):
                process = known.get(member) or psutil.Process(member.pid)
                rss += process.memory_info().rss
                self._processes[member] = process
        now = time.monotonic()
        credit = min(self._credit_s + (now - self._sampled) * CPU_SHARE, BURST_S)
        if not rss or not self._due(now - self._sampled, rss, credit):
            return None
        began = time.process_time()
        fields = self._measure(now, info, changed)
        self._cost_s = time.process_time() - began
        self._credit_s, self._sampled, self._rss = max(credit - self._cost_s, 0), now, rss
        return fields

    def _due(self, waited: float, rss: int, credit: float) -> bool:
        if not self._ram or waited >= (self._every_s or LONGEST_GAP_S):
            return True
        if self._limit and self._ram + rss - self._rss > self._limit:
            return True
        if self._limit and rss > self._limit and waited >= max(INTERVAL_S / 2, 10 * self._cost_s):
            return True  # copy-on-write raises PSS and leaves RSS alone
        if abs(rss - self._rss) > max(JUMP_BYTES, JUMP_SHARE * self._rss):
            return credit >= min(self._cost_s, BURST_S)
        # A week of samples need not be a second apart. Routine ones leave half the credit for jumps.
        interval = min(max(INTERVAL_S, (self._sampled - self._started) / 7200), 10)
        return waited >= interval * 0.95 and (credit - self._cost_s >= BURST_S / 2 or credit >= BURST_S)

    def _measure(self, now: float, info: Mapping[str, Any], changed: bool) -> dict[str, Any] | None:
        held: dict[Identity, Held] = {}
        cpu_s: dict[Identity, float] = {}
        for member, process in self._processes.items():
            with contextlib.suppress(psutil.Error):
                cpu_s[member] = sum(process.cpu_times()[:2])
                held[member] = read_held(process)
        # A process that is exiting has given its pages back, which is no reading of the job.
        held = {member: sizes for member, sizes in held.items() if sizes.rss}
        if not held:
            return None
        has_pss = all(sizes.pss is not None for sizes in held.values())
        first, self._ram = not self._ram, sum((sizes.pss or 0) if has_pss else sizes.rss for sizes in held.values())
        waited = now - self._sampled
        timed = not first and waited >= 0.2  # CPU time comes in ticks of 10 ms
        cpu = {
            member: round(100 * (cpu_s[member] - self._cpu_s.get(member, 0)) / waited, 1) for member in held if timed
        }
        self._cpu_s = cpu_s
        gpu_fields, gpu_by_pid = self._gpu([member.pid for member in held], info)
        shm, shm_total = shared_memory()
        fields = {"ram_bytes": self._ram, "shm_bytes": shm, **gpu_fields}
        if timed:
            fields["cpu_percent"] = round(sum(cpu.values()), 1)
        steady = {"ram_kind": "pss" if has_pss else "rss", "shm_total_bytes": shm_total}
        if first or changed or now - self._tabled >= min(max(now - self._started, 1) / 10, TABLE_S * max(waited, 1)):
            self._tabled = now
            steady["ram_limit_bytes"], steady["ram_limit_kind"] = self.cgroup.ceiling()
            self._roles = {member: self._describe(member) for member in held}
            largest = sorted(held, key=lambda member: (member != self._tree.main, -held[member].rss))[:MOST_ROWS]
            fields["processes"] = [
                {
                    "pid": member.pid,
                    "role": self._roles[member][0],
                    "name": self._roles[member][1],
                    "pss_bytes": held[member].pss,
                    "uss_bytes": held[member].uss,
                    "rss_bytes": held[member].rss,
                    "cpu_percent": cpu.get(member),
                    "gpu_bytes": gpu_by_pid.get(member.pid),
                }
                for member in sorted(largest, key=lambda member: (member != self._tree.main, member.pid))
            ]
        # Readers keep a field until it is sent again, so only figures for charts are repeated.
        charted = {
            key
            for key in ("ram_bytes", "shm_bytes", "cpu_percent", "gpu_bytes", "gpu_percent")
            if fields.get(key) is not None
        }
        news = {
            key: value
            for key, value in (fields | steady).items()
            if key in charted or self._sent.get(key, ...) != value
        }
        self._sent |= news
        return news

    def _gpu(self, pids: list[int], info: Mapping[str, Any]) -> tuple[dict[str, Any], dict[int, int]]:
        device = info.get("device")
        if device == "mps":
            return without_gpu("only the job itself can see MPS memory, and it has reported none yet"), {}
        if self._gpus is None:
            self._gpus = GpuWatch(Nvml())
            with contextlib.suppress(psutil.Error, KeyError):
                self._gpus.environment = self._processes[self._tree.main].environ() or self._gpus.environment
        if device == "cpu":
            reason = self._gpus.nvml.reason
            return without_gpu(f"this run is on the CPU, and {reason}" if reason else "this run is on the CPU"), {}
        return self._gpus.sample(pids, info.get("hardware", {}).get("gpu_uuid"))

    def _describe(self, member: Identity) -> tuple[str, str]:
        """Its role and name. Never its arguments, which may hold secrets."""
        process = self._processes[member]
        try:
            name = process.name()
            if member == self._tree.main:
                return "main", name
            if member in self._roles and self._roles[member][1] == name:
                return self._roles[member]
            command, parent = process.cmdline(), process.parent()
            if any("resource_tracker" in word or "torch_shm_manager" in word for word in command):
                return "helper", name
            if (parent and parent.cmdline() == command) or any("multiprocessing" in word for word in command):
                return "worker", name
            rank = process.environ().get("RANK", "")
            return f"rank {rank}" if rank.isdecimal() else "child", name
        except (psutil.Error, OSError):
            return "child", "?"
