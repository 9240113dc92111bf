"""Watches and kills one trial of the batch search. Each is a fresh process, with no cached or fragmented memory."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from segtui.system.memory import read_held

RAM, GPU, TIME, ERROR = "ram", "gpu", "time", "error"
POLL_S = 0.005
CHILDREN_POLL_S = 0.25  # their private memory is costly to read
GPU_FULL = re.compile(r"(CUDA|HIP|MPS backend)( error:)? out of memory|_STATUS_ALLOC_FAILED|Invalid buffer size")
RAM_FULL = re.compile(r"DefaultCPUAllocator|Cannot allocate memory|bad_alloc")
CLEANERS = re.compile("resource_tracker|torch_shm_manager")  # they free shared memory once the rest are gone


@dataclass(frozen=True)
class Trial:
    batch_size: int
    stopped_by: str | None = None
    step_s: float | None = None
    ram_bytes: int | None = None
    gpu_bytes: int | None = None
    gpu_room_bytes: int | None = None
    error: BaseException | None = None
    dataset_size: int | None = None  # where only the trial could tell
    estimate_s: float | None = None  # of the whole plan at this size

    @property
    def fits(self) -> bool:
        return self.stopped_by is None

    @property
    def samples_per_s(self) -> float | None:
        return self.batch_size / self.step_s if self.step_s else None


def watch(
    process: psutil.Popen, family: set[psutil.Process], ram_room: int, deadline: float, done: Callable[[], bool]
) -> tuple[str | None, int]:
    """The limit that it broke, if it broke one, and its peak RAM with its loader workers."""
    peak = children = 0
    children_due = 0.0
    while process.poll() is None:
        if (now := time.monotonic()) > deadline:
            return TIME, peak
        with contextlib.suppress(psutil.Error):
            if now >= children_due:
                family.update(found := process.children(recursive=True))
                children, children_due = sum(map(_private_bytes, found)), time.monotonic() + CHILDREN_POLL_S
                if done():
                    break
            peak = max(peak, process.memory_info().rss + children)
        if peak > ram_room:
            return RAM, peak
        time.sleep(POLL_S)
    return None, peak


def _private_bytes(process: psutil.Process) -> int:
    try:
        held = read_held(process)
    except psutil.NoSuchProcess:
        return 0
    return held.rss if held.uss is None else held.uss


def kill(process: psutil.Popen, family: set[psutil.Process]) -> None:
    """All are frozen before any is killed, so that none grows meanwhile, or acts on the death of another."""
    with contextlib.suppress(psutil.Error):
        process.suspend()
        family.update(process.children(recursive=True))
    targets: list[psutil.Process] = [process]
    for member in family:
        with contextlib.suppress(psutil.Error):
            if not any(CLEANERS.search(word) for word in member.cmdline()):
                targets.append(member)
                member.suspend()
    for member in targets:
        with contextlib.suppress(psutil.Error):
            member.kill()
