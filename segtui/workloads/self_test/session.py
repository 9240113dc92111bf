"""What every part of the self-test is handed: the device, and the ways to state a check or a time.

No check depends on a time that we measure here, so a busy machine can make the self-test slow but not make it fail.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from segtui.models.precision import choose_precision, is_native
from segtui.system import machine
from segtui.worker.device import device_facts
from segtui.worker.job import Job
from segtui.worker.timing import timed

Model = TypeVar("Model", bound=nn.Module)

FP32_ERROR = 1e-3
# In 16 bits a fast path may stray from fp32 this many times as far as stock code does, or by the least error.
HALF_ERROR_RATIO, LEAST_HALF_ERROR = 2, 0.01
MOST_ROUNDS, RACE_S, USE_S = 10, 1.0, 3.0


class OutOfTime(Exception):
    pass


def error_of(found: Tensor, expected: Tensor) -> float:
    """The size of the difference as a share of the size of what was expected. NaN fails every comparison."""
    if found.shape != expected.shape:
        raise ValueError(f"The fast path gave the shape {list(found.shape)}, and the plain one {list(expected.shape)}.")
    found, expected = found.detach().cpu().double(), expected.detach().cpu().double()
    return float((found - expected).norm() / expected.norm())


@torch.no_grad()
def enlivened(build: Callable[[], Model]) -> Model:
    """A seeded model in which every weight matters. Fresh ones give logits near zero, and their biases are zero."""
    torch.manual_seed(0)
    model = build().eval()
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
        elif name.endswith("weight") or not parameter.any():
            parameter.normal_(std=parameter[0].numel() ** -0.5)
    return model


class Session:
    def __init__(self, job: Job, scratch: Path, deadline: float) -> None:
        self.job, self.scratch, self.device = job, scratch, job.device
        self.on_cpu = self.device.type == "cpu"
        self.usual = choose_precision("auto", self.device)  # what a workload takes here unless told otherwise
        halves = ("bf16",) if self.on_cpu else ("bf16", "fp16") if self.device.type == "cuda" else ("fp16",)
        self.half = next((precision for precision in halves if is_native(precision, self.device)), None)
        self.timed = self.half or "fp32"  # the precision in which paths are timed
        self.speeds: list[dict[str, Any]] = []
        self._deadline = deadline
        self._counts = {"passed": 0, "failed": 0, "skipped": 0}

    def require_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def record(self, name: str, passed: bool, message: str) -> None:
        self.job.report.check(name, passed, message)
        self._count("passed" if passed else "failed", name, message)

    def skip(self, name: str, reason: str) -> None:
        self.job.report.skip(name, reason)
        self._count("skipped", name, reason)

    def _count(self, outcome: str, name: str, message: str) -> None:
        self._counts[outcome] += 1
        self.job.report.results(**{f"checks_{each}": count for each, count in self._counts.items()})
        print(f"{outcome}: {name}: {message}", flush=True)

    def compare(
        self,
        part: str,
        what: str,
        ours: Callable[[str], Tensor],
        plain: Callable[[str], Tensor],
        allowed: float = FP32_ERROR,
    ) -> None:
        """Two checks of `ours` against `plain` in fp32: one in fp32 too, and one in 16 bits. Each takes a precision."""
        self.require_time()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 has only the precision of fp16
            expected = plain("fp32")
            error = error_of(ours("fp32"), expected)
        message = f"{what} differ from the plain path's by {error:.1e} ({allowed:.0e} allowed)."
        self.record(f"{part} in fp32", error <= allowed, message)
        if self.half is None:
            self.skip(f"{part} in bf16", "This CPU has no bf16 instructions.")
            return
        self.require_time()
        error, stock_error = (error_of(path(self.half), expected) for path in (ours, plain))
        message = f"{what} differ from fp32 by {error:.2%}, and the plain path's by {stock_error:.2%}."
        passed = error <= max(LEAST_HALF_ERROR, HALF_ERROR_RATIO * stock_error)
        self.record(f"{part} in {self.half}", passed, message)

    def gpu_use(self, work: Callable[[], object]) -> float | None:
        """The percentage of the time in which the GPU computes, while `work` is done again and again."""
        readings: list[float | None] = []
        uuid, began = device_facts(self.device).get("gpu_uuid"), time.monotonic()
        gpu = next((one for one in machine.nvml().gpus if one.uuid == uuid), None)
        while gpu and (passed_s := time.monotonic() - began) < USE_S:
            work()
            if passed_s > 1 + len(readings) / 4:  # the driver's figure covers up to the last second
                readings.append(machine.nvml().read(gpu).utilisation_percent)
        known = [one for one in readings if one is not None]
        return statistics.fmean(known) if known else None

    def race(
        self,
        path: str,
        each: str,
        ours: Callable[[], object],
        stock: Callable[[], object],
        precision: str | None,
        with_use: bool = False,
    ) -> None:
        """Times the two by turns and keeps the best of each, which neither warming up nor other work can improve."""
        times: list[list[float]] = []
        while len(times) < 2 or (len(times) < MOST_ROUNDS and sum(map(sum, times[1:])) < RACE_S):
            self.require_time()
            times.append([timed(call, self.device)[1] for call in (ours, stock)])
        our_s, stock_s = map(min, zip(*times, strict=True))
        row = {"path": path, "each": each, "segtui_ms": 1000 * our_s, "stock_ms": 1000 * stock_s}
        self.speeds.append(row | {"speed_up": stock_s / our_s, "precision": precision})
        if self.device.type == "cuda":
            self.speeds[-1]["gpu_use_percent"] = self.gpu_use(ours) if with_use else None
        self.job.report.results(speed=list(self.speeds))
