"""Samples a process tree from outside, within a small share of one core.

RSS, CPU time and the GPU's figures are nearly free, and are read once a second. PSS is the true figure for RAM, but
costs up to 20 ms a process. So it is read as often as a CPU budget allows: sooner when RSS has jumped, and whatever it
costs when a limit is near.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any

import psutil

from segtui.record.state.attempt import SAMPLED
from segtui.record.storage.identity import Identity
from segtui.system.gpu import Nvml
from segtui.system.gpu_watch import GpuWatch, without_gpu
from segtui.system.memory import Cgroup, Held, read_held, shared_memory
from segtui.system.process_tree import ProcessTree
from segtui.units import format_bytes

INTERVAL_S = 1.0
CPU_SHARE = 0.007
BURST_S = 0.25  # CPU time that may be spent ahead of the budget, as a job starts or its memory jumps
TABLE_S = 5.0
MOST_ROWS = 64
LONGEST_GAP_S = 30.0
JUMP_BYTES, JUMP_SHARE = 8_000_000, 0.05
SHORTEST_TIMED_S = 0.2  # CPU time comes in ticks of 10 ms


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
        self._cpu_percent: dict[Identity, float] = {}
        self._gpu_by_pid: dict[int, int] = {}
        self._sent: dict[str, Any] = {}
        self._peaks: dict[str, float] = {}
        self._started = self._scanned = self._read = self._timed = self._tabled = self._reported = time.monotonic()
        self._credit_s = BURST_S
        self._cost_s = 0.0
        self._ram = self._rss = 0

    def sample(self, info: Mapping[str, Any]) -> dict[str, Any] | None:
        """The fields of a `sample` event, if one is due. `info` is what the job has said of its device.

        Only those that follow a PSS scan have `ram_bytes`.
        """
        known, self._processes, rss = self._processes, {}, 0
        for member in self._tree.members():
            with contextlib.suppress(psutil.Error):
                process = known.get(member) or psutil.Process(member.pid)
                rss += process.memory_info().rss
                self._processes[member] = process
        now = time.monotonic()
        credit = min(self._credit_s + (now - self._scanned) * CPU_SHARE, BURST_S)
        if not rss:
            return None
        if not (scan := self._scan_due(now - self._scanned, rss, credit)) and now - self._read < INTERVAL_S * 0.95:
            return None
        fields, self._read = {"rss_bytes": rss, **self._cheap_figures(now, info)}, now
        if scan:
            began = time.process_time()
            scanned = self._scan(now)
            self._cost_s = time.process_time() - began
            self._credit_s, self._scanned, self._rss = max(credit - self._cost_s, 0), now, rss
            return self._news(fields | scanned, now) if scanned else None
        if self._sent.get("ram_kind") == "rss":
            fields["ram_bytes"] = rss
        peak = any((fields.get(name) or 0) > self._peaks.get(name, 0) for name in ("gpu_bytes", "rss_bytes"))
        return self._news(fields, now) if peak or now - self._reported >= self._routine_s * 0.95 else None

    def warnings(self) -> dict[str, str]:
        """By key. An empty message means that there is none, or none any more."""
        high = self.cgroup.throttled_at()
        message = f"RAM is at the cgroup's memory.high of {format_bytes(high)}, where the kernel slows the job down."
        return {"memory-high": f"{message} Use less RAM, or raise MemoryHigh." if high else ""}

    @property
    def _routine_s(self) -> float:
        """A week of samples need not be recorded a second apart. A new peak is recorded at once."""
        return min(max(INTERVAL_S, (self._read - self._started) / 7200), 10)

    def _scan_due(self, waited: float, rss: int, credit: float) -> bool:
        if not self._ram or waited >= (self._every_s or LONGEST_GAP_S):
            return True
        if self._limit and self._ram + rss - self._rss > self._limit:
            return True
        if self._limit and rss > self._limit and waited >= max(INTERVAL_S / 2, 10 * self._cost_s):
            return True  # copy-on-write raises PSS and leaves RSS alone
        if abs(rss - self._rss) > max(JUMP_BYTES, JUMP_SHARE * self._rss):
            return credit >= min(self._cost_s, BURST_S)
        # Routine scans leave half the CPU budget, so that a jump in memory can be measured at once.
        return waited >= self._routine_s * 0.95 and (credit - self._cost_s >= BURST_S / 2 or credit >= BURST_S)

    def _cheap_figures(self, now: float, info: Mapping[str, Any]) -> dict[str, Any]:
        fields, self._gpu_by_pid = self._gpu([member.pid for member in self._processes], info)
        fields["shm_bytes"], fields["shm_total_bytes"] = shared_memory()
        if (waited := now - self._timed) >= SHORTEST_TIMED_S or not self._cpu_s:
            before, self._cpu_s, self._timed = self._cpu_s, {}, now
            for member, process in self._processes.items():
                with contextlib.suppress(psutil.Error):
                    self._cpu_s[member] = sum(process.cpu_times()[:2])
            if before:
                self._cpu_percent = {
                    member: round(100 * (used - before.get(member, 0)) / waited, 1)
                    for member, used in self._cpu_s.items()
                }
                fields["cpu_percent"] = round(sum(self._cpu_percent.values()), 1)
        return fields

    def _scan(self, now: float) -> dict[str, Any]:
        held: dict[Identity, Held] = {}
        for member, process in self._processes.items():
            with contextlib.suppress(psutil.Error):
                held[member] = read_held(process)
        # A process that is exiting has given its pages back, which is no reading of the job.
        if not (held := {member: sizes for member, sizes in held.items() if sizes.rss}):
            return {}
        has_pss = all(sizes.pss is not None for sizes in held.values())
        self._ram = sum((sizes.pss or 0) if has_pss else sizes.rss for sizes in held.values())
        fields: dict[str, Any] = {"ram_bytes": self._ram, "ram_kind": "pss" if has_pss else "rss"}
        every_s = min(max(now - self._started, 1) / 10, TABLE_S * max(now - self._scanned, 1))
        if held.keys() != self._roles.keys() or now - self._tabled >= every_s:
            self._tabled = now
            fields["ram_limit_bytes"], fields["ram_limit_kind"] = self.cgroup.ceiling()
            fields["processes"] = self._table(held)
        return fields

    def _table(self, held: Mapping[Identity, Held]) -> list[dict[str, Any]]:
        self._roles = {member: self._describe(member) for member in held}
        largest = sorted(held, key=lambda member: (member != self._tree.main, -held[member].rss))[:MOST_ROWS]
        return [
            {
                "pid": member.pid,
                "role": self._roles[member][0],
                "name": self._roles[member][1],
                "pss_bytes": held[member].pss,
                "uss_bytes": held[member].uss,
                "rss_bytes": held[member].rss,
                "cpu_percent": self._cpu_percent.get(member),
                "gpu_bytes": self._gpu_by_pid.get(member.pid),
            }
            for member in sorted(largest, key=lambda member: (member != self._tree.main, member.pid))
        ]

    def _news(self, fields: Mapping[str, Any], now: float) -> dict[str, Any]:
        """Readers keep a field until it is sent again, so only figures for charts are repeated."""
        charted = {name: fields[name] for name in SAMPLED if fields.get(name) is not None}
        news = {key: value for key, value in fields.items() if key in charted or self._sent.get(key, ...) != value}
        if news.get("gpu_scope"):  # a device-wide peak says nothing of the run's own
            self._peaks.pop("gpu_bytes", None)
        self._peaks |= {name: max(value, self._peaks.get(name, 0)) for name, value in charted.items()}
        self._sent, self._reported = self._sent | news, now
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
