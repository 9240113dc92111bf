"""How much of this run's cores other programs used while it ran. A timing taken beside them is not the job's own."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass

import psutil

LEAST_CORES = 0.3  # a dashboard or a shell stays far below this
LARGE_SHARE = 0.25
LEAST_S = 0.5  # the kernel counts in hundredths of a second


@dataclass(frozen=True)
class CoreSeconds:
    """Counters since some earlier time, over the cores that this process may use."""

    clock: float
    cores: int
    idle: float
    own: float  # this process, and its descendants that have ended

    @classmethod
    def now(cls) -> CoreSeconds:
        times = psutil.cpu_times(percpu=True)
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
        # A container may list only its own cores, under new numbers.
        ours = [times[core] for core in allowed] if allowed and max(allowed) < len(times) else times
        # What a virtual machine's host steals is no program here, and it grows when our own threads sleep and wake.
        idle = sum(core.idle + getattr(core, "iowait", 0.0) + getattr(core, "steal", 0.0) for core in ours)
        return cls(time.monotonic(), len(ours), idle, sum(os.times()[:4]))


def other_cores(before: CoreSeconds, after: CoreSeconds) -> float:
    """Or 0 if they do not matter. They do when they took a large share of the cores, or when few were left idle."""
    seconds, cores = after.clock - before.clock, after.cores
    if seconds < LEAST_S:
        return 0.0
    idle = (after.idle - before.idle) / seconds
    others = cores - idle - (after.own - before.own) / seconds
    return 0.0 if others < LEAST_CORES or (others < LARGE_SHARE * cores <= idle) else others


def busy_warning(before: CoreSeconds, after: CoreSeconds) -> str | None:
    if not (others := other_cores(before, after)):
        return None
    return (
        f"The machine was busy: other programs used {others:.1f} of this run's {after.cores} cores. "
        "These timings may be slower than on a quiet machine."
    )
