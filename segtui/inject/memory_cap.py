"""Holds a trial of a batch size to its share of the GPU, and reads its peaks."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import sys
from pathlib import Path
from typing import Any


def cap_gpu_memory(device: Any, limit: float | None, margin: float) -> int | None:
    """Make torch's allocator refuse to go past the margin, and return the bytes that it may have.

    An allocator with a cap gives its cache back before it fails, so a failure then means that the batch does not fit.
    """
    torch = sys.modules["torch"]
    if device.type == "mps":
        total = torch.mps.recommended_max_memory()
        room = min(total, limit or total) * (1 - margin)
        torch.mps.set_per_process_memory_fraction(room / total)
        return round(room)
    if device.type != "cuda":
        return None
    free, total = torch.cuda.mem_get_info(device)
    held = torch.cuda.memory_reserved(device)  # a script has its model on the device by now
    free += held
    if limit is not None:  # --max-gpu counts the CUDA context too
        free = min(free, limit - max(_own_bytes(device) - held, 0))
    room = max(free * (1 - margin), 0)
    torch.cuda.set_per_process_memory_fraction(room / total, device)
    return round(room)


def _own_bytes(device: Any) -> int:
    """NVML's figure for this process. Where it has none, as in containers, --max-gpu counts torch's memory alone."""
    with contextlib.suppress(Exception):
        listed = sys.modules["torch"].cuda.list_gpu_processes(device)
        if mine := re.search(rf"process\s+{os.getpid()} uses\s+([\d.]+) MB", listed):
            return round(float(mine[1]) * 2**20)
    return 0


def gpu_peak(device: Any) -> int | None:
    torch = sys.modules["torch"]
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return torch.mps.driver_allocated_memory() if device.type == "mps" else None  # its cache keeps the peak


def peak_rss() -> int:
    with contextlib.suppress(OSError):  # Linux carries getrusage's figure over from the parent
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(peak[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
