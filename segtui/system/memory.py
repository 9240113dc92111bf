"""RAM: what a process really holds, and the real ceiling above it."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

SHM = Path("/dev/shm")
THROTTLED_SHARE = 0.97
_NO_LIMIT = 1 << 60  # cgroup v1 writes "none" as a number near 2**63


@dataclass(frozen=True)
class Held:
    rss: int
    pss: int | None = None  # shared pages divided among their sharers, so a tree's sum is true
    uss: int | None = None  # pages that no other process maps


def read_held(process: psutil.Process) -> Held:
    try:
        full = process.memory_full_info()
    except psutil.AccessDenied:
        return Held(process.memory_info().rss)
    return Held(full.rss, getattr(full, "pss", None), full.uss)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    text = _read(path).strip()
    return int(text) if text.isdigit() and int(text) < _NO_LIMIT else None


def _least(sizes: Iterable[int | None]) -> int | None:
    return min((size for size in sizes if size is not None), default=None)


@dataclass(frozen=True)
class Cgroup:
    """A process's memory cgroup and its ancestors, nearest first."""

    folders: tuple[Path, ...] = ()
    version: int = 2

    @classmethod
    def of(cls, pid: int | str = "self", proc: Path = Path("/proc")) -> Cgroup:
        rows = [line.split(":", 2) for line in _read(proc / str(pid) / "cgroup").splitlines() if line.count(":") >= 2]
        first = [path for _, controllers, path in rows if "memory" in controllers.split(",")]
        paths, version = (first, 1) if first else ([path for number, _, path in rows if number == "0"], 2)
        for line in _read(proc / "self" / "mountinfo").splitlines() if paths else []:
            mount, _, source = (part.split() for part in line.partition(" - "))
            if source[0] == "cgroup2" if version == 2 else source[0] == "cgroup" and "memory" in source[-1].split(","):
                # A container mounts its own part of the hierarchy, so the path starts below the mount's root.
                path, root, point = Path(paths[0]), mount[3], Path(mount[4])
                inside = path.relative_to(root) if path.is_relative_to(root) and ".." not in path.parts else Path()
                return cls(tuple(point / part for part in (inside, *inside.parents)), version)
        return cls()

    def _limit_of(self, folder: Path) -> int | None:
        """Past `memory.max` the kernel kills. At `memory.high` it slows the job to a crawl, so that is a limit too."""
        names = ("memory.limit_in_bytes",) if self.version == 1 else ("memory.max", "memory.high")
        return _least(_number(folder / name) for name in names)

    def throttled_at(self) -> int | None:
        """A `memory.high` that is used up by more than page cache, which the kernel would simply give back."""
        highs = ((folder, _number(folder / "memory.high")) for folder in self.folders)
        return _least(high for folder, high in highs if high and (self._used(folder) or 0) >= THROTTLED_SHARE * high)

    def _used(self, folder: Path) -> int | None:
        """Without page cache."""
        if (used := _number(folder / ("memory.usage_in_bytes" if self.version == 1 else "memory.current"))) is None:
            return None
        cache = ("total_inactive_file", "total_active_file") if self.version == 1 else ("inactive_file", "active_file")
        rows = (line.partition(" ") for line in _read(folder / "memory.stat").splitlines())
        return used - sum(int(size) for key, _, size in rows if key in cache)

    def oom_kills(self) -> int | None:
        for folder in self.folders:
            for line in _read(folder / ("memory.oom_control" if self.version == 1 else "memory.events")).splitlines():
                if line.startswith("oom_kill "):
                    return int(line.split()[1])
        return None

    def dies_together(self) -> bool:
        """Whether an out-of-memory kill ends all its processes."""
        return any(_number(folder / "memory.oom.group") == 1 for folder in self.folders)

    def ceiling(self) -> tuple[int, str]:
        """The most RAM that the process can get, and whether its `cgroup` or the `machine` sets that."""
        machine, limit = psutil.virtual_memory().total, _least(map(self._limit_of, self.folders))
        return (limit, "cgroup") if limit is not None and limit < machine else (machine, "machine")

    def free(self) -> int:
        """RAM that a new job could take."""
        free = psutil.virtual_memory().available
        for folder in self.folders:
            if (limit := self._limit_of(folder)) is not None and (used := self._used(folder)) is not None:
                free = min(free, max(limit - used, 0))
        return free


def shared_memory() -> tuple[int, int] | tuple[None, None]:
    """Used and total bytes of /dev/shm, which every process that mounts it shares."""
    try:
        usage = shutil.disk_usage(SHM)
    except OSError:
        return None, None
    return usage.used, usage.total
