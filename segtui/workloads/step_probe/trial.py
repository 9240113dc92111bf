"""One trial of the batch search, watched from outside. A fresh process has no cached or fragmented memory."""

from __future__ import annotations

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from segtui.errors import InputError, SegtuiError, UnavailableError
from segtui.profiling.trial import ERROR, RAM, Trial, kill, outside_the_run, watch
from segtui.record.storage.files import read_json
from segtui.worker.job import Job
from segtui.workloads.step_probe.options import StepProbeOptions

ERRORS = {error.kind: error for error in (InputError, UnavailableError)}


def run_trial(options: StepProbeOptions, job: Job, batch_size: int, ram_room: int, deadline: float) -> Trial:
    """A trial that outgrows `ram_room` is killed at once, before the run's own limit or the kernel would notice."""
    order = {
        "options": options.model_dump(mode="json"),
        "device": job.spec.device,
        "batch_size": batch_size,
        "gpu_limit": job.limits.get("gpu_bytes"),
    }
    with tempfile.TemporaryDirectory(dir=job.artifacts, prefix=".trial-") as folder:
        answer_file = Path(folder, "answer.json")
        command = [sys.executable, "-P", "-m", f"{__package__}.trial_process", str(answer_file)]
        with psutil.Popen(command, stdin=subprocess.PIPE, env=outside_the_run()) as process:
            family: set[psutil.Process] = set()
            try:
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(json.dumps(order).encode())
                stopped_by, peak, children_peak = watch(process, family, ram_room, deadline)
            finally:
                kill(process, family)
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
