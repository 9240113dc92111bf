"""One trial of the batch search, watched from outside. A fresh process has no cached or fragmented memory."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from segtui.errors import InputError, SegtuiError, UnavailableError
from segtui.record.api import ATTEMPT_DIR_VARIABLE, RUN_DIR_VARIABLE
from segtui.record.files import read_json
from segtui.worker.job import Job
from segtui.workloads.step_probe.options import StepProbeOptions

RAM, GPU, TIME, ERROR = "ram", "gpu", "time", "error"
POLL_S = 0.005
CHILDREN_POLL_S = 0.25  # their private memory is costly to read
ERRORS = {error.kind: error for error in (InputError, UnavailableError)}


@dataclass(frozen=True)
class Trial:
    batch_size: int
    stopped_by: str | None = None
    step_s: float | None = None
    ram_bytes: int | None = None
    gpu_bytes: int | None = None
    gpu_room_bytes: int | None = None
    error: SegtuiError | None = None

    @property
    def fits(self) -> bool:
        return self.stopped_by is None

    @property
    def samples_per_s(self) -> float | None:
        return self.batch_size / self.step_s if self.step_s else None


def run_trial(options: StepProbeOptions, job: Job, batch_size: int, ram_room: int, deadline: float) -> Trial:
    """A trial that outgrows `ram_room` is killed at once, before the run's own limit or the kernel would notice."""
    order = {
        "options": options.model_dump(mode="json"),
        "device": job.spec.device,
        "batch_size": batch_size,
        "gpu_limit": job.limits.get("gpu_bytes"),
    }
    # Outside the run's record, so that a step which calls segtui.log does not chart its trials.
    environment = {
        key: value for key, value in os.environ.items() if key not in (RUN_DIR_VARIABLE, ATTEMPT_DIR_VARIABLE)
    }
    with tempfile.TemporaryDirectory(dir=job.artifacts, prefix=".trial-") as folder:
        answer_file = Path(folder, "answer.json")
        command = [sys.executable, "-P", "-m", f"{__package__}.trial_process", str(answer_file)]
        with psutil.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
            family: set[psutil.Process] = set()
            try:
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(json.dumps(order).encode())
                stopped_by, peak, children_peak = _watch(process, family, ram_room, deadline)
            finally:
                _kill(process, family)
        answer = read_json(answer_file)
    if stopped_by:
        return Trial(batch_size, stopped_by)
    if answer is None:
        if process.returncode == -signal.SIGKILL:  # a trial offers itself to the kernel's out-of-memory killer
            return Trial(batch_size, RAM)
        error = SegtuiError(
            f"The trial of a batch of {batch_size} died with code {process.returncode}.", "See the log."
        )
        return Trial(batch_size, ERROR, error=error)
    if said := answer.get("error"):
        error = ERRORS.get(said["kind"], SegtuiError)(said["message"], said["advice"], kind=said["kind"])
        return Trial(batch_size, ERROR, error=error)
    if answer.get("stopped_by"):
        return Trial(batch_size, answer["stopped_by"])
    peak = max(peak, answer.pop("ram_bytes") + children_peak)  # its own high-water mark misses no spike
    return Trial(batch_size, RAM) if peak > ram_room else Trial(batch_size, ram_bytes=peak, **answer)


def _watch(
    process: psutil.Popen, family: set[psutil.Process], ram_room: int, deadline: float
) -> tuple[str | None, int, int]:
    """Why it must be killed, if it must; its peak RAM with its loader workers; and the peak of the workers alone."""
    peak = children = children_peak = 0
    children_due = 0.0
    while process.poll() is None:
        if (now := time.monotonic()) > deadline:
            return TIME, peak, children_peak
        with contextlib.suppress(psutil.Error):
            if now >= children_due:
                family.update(found := process.children(recursive=True))
                children = sum(map(_private_bytes, found))
                children_peak, children_due = max(children_peak, children), time.monotonic() + CHILDREN_POLL_S
            peak = max(peak, process.memory_info().rss + children)
        if peak > ram_room:
            return RAM, peak, children_peak
        time.sleep(POLL_S)
    return None, peak, children_peak


def _private_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().uss)
    except psutil.AccessDenied:  # macOS
        return int(process.memory_info().rss)
    except psutil.NoSuchProcess:
        return 0


def _kill(process: psutil.Popen, family: set[psutil.Process]) -> None:
    with contextlib.suppress(psutil.Error):
        process.suspend()  # it stops growing while its children are listed
        family.update(process.children(recursive=True))
    for member in (process, *family):
        with contextlib.suppress(psutil.Error):
            member.kill()
