"""A process is its host, boot, PID and start time. A PID alone may by now be somebody else's."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

HAS_PROC = Path("/proc/self/stat").exists()


def ask(*command: str) -> str | None:
    """What a quick system command prints, whatever its exit code. None if it is missing or hangs."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=10, env={**os.environ, "LC_ALL": "C", "TZ": "UTC"}
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return (done.stdout or done.stderr).strip()


@functools.cache
def this_boot() -> str:
    """Names the PID space: containers share their host's boot but number their own processes."""
    if not HAS_PROC:
        return ask("sysctl", "-n", "kern.bootsessionuuid") or ""
    parts = []
    with contextlib.suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(str(Path("/proc/self/ns/pid").stat().st_ino))
    return "/".join(parts)


def start_time(pid: int) -> str | None:
    """When a live process started, in a form that clock changes leave alone. None if it is gone or a zombie."""
    if not HAS_PROC:
        return _start_time_by_psutil(pid)
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return fields[19].decode() if len(fields) > 19 and fields[0] not in (b"Z", b"X") else None


def _start_time_by_psutil(pid: int) -> str | None:
    """In the words of `ps -o lstart`, which runs of earlier releases hold."""
    import psutil

    from segtui.internals.psutil import unadjusted_start

    try:
        process = psutil.Process(pid)
        started = None if process.status() == psutil.STATUS_ZOMBIE else unadjusted_start(process)
    except psutil.Error:
        return None
    return None if started is None else time.asctime(time.gmtime(started))


@dataclass(frozen=True)
class Identity:
    host: str
    boot: str
    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> Identity | None:
        started = start_time(pid)
        return None if started is None else cls(os.uname().nodename, this_boot(), pid, started)

    @classmethod
    def even_if_gone(cls, pid: int) -> Identity:
        """One that has already exited has no start time left to read, and matches no process."""
        return cls(os.uname().nodename, this_boot(), pid, start_time(pid) or "")

    @property
    def named_as_here(self) -> bool:
        return self.host == os.uname().nodename

    @property
    def local(self) -> bool:
        """A machine may be renamed while it runs, so its name counts only where the boot is not known."""
        return self.boot == this_boot() and (bool(self.boot) or self.named_as_here)

    def alive(self) -> bool | None:
        """None when it can't be seen from here."""
        return start_time(self.pid) == self.started if self.local else None

    def signal(self, number: int) -> bool:
        """Signal the process if it is still the same one, and say whether it was."""
        if not self.alive():
            return False
        try:
            os.kill(self.pid, number)
        except OSError:
            return False
        return True
