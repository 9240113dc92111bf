"""The inside of a trial: `python -m ...trial_process ANSWER_FILE` takes a few steps of the order on its stdin."""

from __future__ import annotations

import contextlib
import json
import statistics
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

from segtui.errors import SegtuiError
from segtui.inject.memory_cap import cap_gpu_memory, gpu_peak, peak_rss
from segtui.profiling.trial import GPU, GPU_FULL, RAM, RAM_FULL
from segtui.record.storage.files import write_json
from segtui.worker import timing
from segtui.worker.device import select_device
from segtui.workloads.step_probe.options import StepProbeOptions
from segtui.workloads.step_probe.targets import build_target

STEPS = 30  # enough to drain what loader workers fetched ahead
TIME_LIMIT_S = 2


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
        "ram_bytes": peak_rss(),
        "gpu_bytes": gpu_peak(device),
        "gpu_room_bytes": gpu_room,
    }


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
