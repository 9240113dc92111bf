"""The inside of a trial: `python -m ...trial_process ANSWER_FILE` takes a few steps of the order on its stdin."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import statistics
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

from segtui.errors import SegtuiError
from segtui.record.files import write_json
from segtui.worker import timing
from segtui.worker.device import select_device
from segtui.workloads.step_probe.options import StepProbeOptions
from segtui.workloads.step_probe.targets import build_target
from segtui.workloads.step_probe.trial import GPU, RAM

STEPS = 30  # enough to drain what loader workers fetched ahead
TIME_LIMIT_S = 2
GPU_FULL = re.compile(r"(CUDA|HIP|MPS backend)( error:)? out of memory|_STATUS_ALLOC_FAILED|Invalid buffer size")
RAM_FULL = re.compile(r"DefaultCPUAllocator|Cannot allocate memory|bad_alloc")


def measure(order: dict[str, Any]) -> dict[str, Any]:
    options = StepProbeOptions.model_validate(order["options"])
    device = select_device(order["device"])
    gpu_room = cap_gpu_memory(device, order["gpu_limit"], options.margin)
    step = build_target(options, device, order["batch_size"]).step
    # The optimiser's state exists only after the first step, so the true peak is in the second.
    timing.warm_up(step, device, 1)
    seconds = [seconds for _, seconds in timing.time_calls(step, device, STEPS, TIME_LIMIT_S)]
    return {
        "step_s": statistics.median(seconds),
        "ram_bytes": _peak_rss(),
        "gpu_bytes": _gpu_peak(device),
        "gpu_room_bytes": gpu_room,
    }


def cap_gpu_memory(device: torch.device, limit: float | None, margin: float) -> int | None:
    """Make torch's allocator refuse to go past the margin, and return the bytes that it may have.

    An allocator with a cap gives its cache back before it fails, so a failure then means that the batch does not fit.
    """
    if device.type == "mps":
        total = torch.mps.recommended_max_memory()
        room = min(total, limit or total) * (1 - margin)
        torch.mps.set_per_process_memory_fraction(room / total)
        return round(room)
    if device.type != "cuda":
        return None
    free, total = torch.cuda.mem_get_info(device)
    if limit is not None:  # --max-gpu counts the CUDA context too
        free = min(free, limit - _own_context_bytes(device))
    room = max(free * (1 - margin), 0)
    torch.cuda.set_per_process_memory_fraction(room / total, device)
    return round(room)


def _own_context_bytes(device: torch.device) -> int:
    """NVML's figure for this process. Where it has none, as in containers, --max-gpu counts torch's memory alone."""
    with contextlib.suppress(Exception):
        if mine := re.search(rf"process\s+{os.getpid()} uses\s+([\d.]+) MB", torch.cuda.list_gpu_processes(device)):
            return round(float(mine[1]) * 2**20)
    return 0


def _gpu_peak(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return torch.mps.driver_allocated_memory() if device.type == "mps" else None  # its cache keeps the peak


def _peak_rss() -> int:
    with contextlib.suppress(OSError):  # Linux carries getrusage's figure over from the parent
        if peak := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(peak[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def answer_for(error: Exception) -> dict[str, Any]:
    if isinstance(error, SegtuiError):
        return {"error": {"kind": error.kind, "message": error.message, "advice": error.advice}}
    if isinstance(error, MemoryError) or RAM_FULL.search(str(error)):
        return {"stopped_by": RAM}
    if isinstance(error, torch.OutOfMemoryError) or GPU_FULL.search(str(error)):
        return {"stopped_by": GPU}
    traceback.print_exception(error)
    message = f"{type(error).__name__}: {error}".splitlines()[0][:1000]
    return {"error": {"kind": "exception", "message": message, "advice": "The traceback is in the log: `segtui logs`."}}


def main(answer_file: str) -> None:
    with contextlib.suppress(OSError):  # should RAM run out after all, the kernel is to kill this and nothing else
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        answer = measure(json.load(sys.stdin))
    except Exception as error:
        answer = answer_for(error)
    write_json(Path(answer_file), answer)


if __name__ == "__main__":
    main(sys.argv[1])
