"""The processes of a job: finding all of them, and ending all of them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from segtui.record.log import ATTEMPT_DIR_VARIABLE
from segtui.record.storage.identity import Identity

_PR_SET_CHILD_SUBREAPER = 36
_KERNEL_LISTS_CHILDREN = Path(f"/proc/self/task/{os.getpid()}/children").exists()
KILL_WAIT_S = 10


def adopt_orphans() -> bool:
    """Have descendants whose parent dies become our children rather than init's. Only Linux can."""
    return sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def _children_finder() -> Callable[[int], list[int]]:
    if _KERNEL_LISTS_CHILDREN:
        return _listed_children
    children: dict[int, list[int]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process.pid)
    return lambda pid: children.get(pid, [])


def _listed_children(pid: int) -> list[int]:
    """Costs by the size of the tree, where a scan of /proc costs by the size of the machine."""
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", 0) as file:  # noqa: PTH123
                found += map(int, file.read().split())
    return found


class ProcessTree:
    """Once a process has been seen in the tree it stays there, whoever its parent becomes."""

    def __init__(self, main: Identity, *, adopter: int | None = None, attempt: Path | None = None) -> None:
        self.main = main
        self.excluded: set[int] = {os.getpid()}
        self._adopter, self._attempt = adopter, attempt
        self._members = {main.pid: main}

    def members(self) -> list[Identity]:
        """The live ones, the main process first."""
        children = _children_finder()
        self._members = {pid: member for pid, member in self._members.items() if member.alive()}
        unvisited = [*self._members, *([self._adopter] if self._adopter else [])]
        while unvisited:
            for pid in children(unvisited.pop()):
                if self._admit(pid):
                    unvisited.append(pid)
        return list(self._members.values())

    def _admit(self, pid: int) -> bool:
        if pid in self._members or pid in self.excluded or (member := Identity.of(pid)) is None:
            return False
        self._members[pid] = member
        return True

    def find_strays(self) -> None:
        """Where nobody adopted the orphans, they can still be known by the attempt that their environment names."""
        if self._adopter or not (attempt := self._attempt):
            return
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                mark = process.environ().get(ATTEMPT_DIR_VARIABLE, "")
                # The same folder may be reached through a link. Other runs' folders are not touched: a mount may hang.
                if Path(mark).parts[-3:] == attempt.parts[-3:] and Path(mark).resolve() == attempt.resolve():
                    self._admit(process.pid)

    def terminate(self, grace_s: float, pause: Callable[[float], object] = time.sleep) -> list[Identity]:
        """TERM, a grace period, KILL. `pause` passes the time, and ends the grace period early by returning True.

        The main process has half the time to itself, so that it can save a checkpoint with its workers still alive.
        Returns the processes that even KILL did not end, as happens to one stuck in a driver.
        """
        start, told = time.monotonic(), set()
        while (members := self.members()) and (waited := time.monotonic() - start) < max(grace_s, 0.05):
            for member in [self.main] if self.main in members and waited < grace_s / 2 else members:
                if member not in told:
                    told.add(member)
                    member.signal(signal.SIGTERM)
                    member.signal(signal.SIGCONT)  # a suspended process handles nothing
            if pause(0.05):
                break
        deadline = time.monotonic() + KILL_WAIT_S
        while (members := self.members()) and time.monotonic() < deadline:
            for member in members:
                member.signal(signal.SIGKILL)
            time.sleep(0.02)
        return members
