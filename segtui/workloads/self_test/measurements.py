"""What segtui measures from outside a job, against jobs whose answers are known. Most are real runs of their own."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from segtui.errors import SegtuiError
from segtui.record.state.reader import read_run
from segtui.record.state.result import build_result
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder
from segtui.units import format_bytes, format_duration
from segtui.workloads.self_test.session import Session

KNOWN_BYTES = 512 << 20
PYTHON_BYTES = 64 << 20  # at most, for the interpreter that holds the block
GPU_SLACK_BYTES = 64 << 20
SAMPLE_WAIT_S = 40  # a sample is taken every 30 s at the latest
HOOK_SLACK = 0.02  # of a step

HOLD_RAM = f"import time; block = b'x' * {KNOWN_BYTES}; print('held', flush=True); time.sleep(300)"
# More than the GPU has, in one request, so that no other user of the GPU is ever short of memory.
EXHAUST_GPU = (
    "import torch; torch.empty(2 * torch.cuda.get_device_properties(0).total_memory, dtype=torch.uint8, device='cuda')"
)


def _wait(session: Session, condition: Callable[[], Any], seconds: float = float("inf")) -> Any:
    began = time.monotonic()
    while not (found := condition()) and time.monotonic() - began < seconds:
        session.require_time()
        time.sleep(0.2)
    return found


@contextlib.contextmanager
def _run(session: Session, device: str, *arguments: object) -> Iterator[RunFolder]:
    """`segtui run` of this Python, in a home of its own. It is stopped when the block ends."""
    home = Path(tempfile.mkdtemp(dir=session.scratch))
    # Inside a Slurm step, it would otherwise take itself for one of the step's tasks.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    segtui = [sys.executable, "-m", "segtui"]

    def call(*words: object) -> subprocess.CompletedProcess[str]:
        options: dict[str, Any] = {"env": environment | {"SEGTUI_HOME": str(home)}, "stdin": subprocess.DEVNULL}
        return subprocess.run([*segtui, *map(str, words)], capture_output=True, text=True, check=False, **options)

    started = call("run", "--detach", "--device", device, "--", sys.executable, *arguments)
    if started.returncode:
        raise SegtuiError(f"`segtui run` did not start: {started.stderr.strip()}")
    folder = RunFolder(next((home / "runs").glob("*/spec.json")).parent)
    try:
        yield folder
    finally:
        if read_run(folder).live:
            call("stop", folder.path)


def _result(session: Session, device: str, *arguments: object) -> Any:
    with _run(session, device, *arguments) as folder:
        _wait(session, lambda: not read_run(folder).live)
        return build_result(read_run(folder))


def _said(folder: RunFolder, word: str) -> bool:
    return any(attempt.output.exists() and word in attempt.output.read_text() for attempt in folder.attempts())


def check_memory(session: Session) -> None:
    with _run(session, "cpu", "-c", HOLD_RAM) as folder:
        _wait(session, lambda: _said(folder, "held") or not read_run(folder).live)
        _wait(session, lambda: (read_run(folder).peak["ram_bytes"] or 0) >= KNOWN_BYTES, SAMPLE_WAIT_S)
        peak = read_run(folder).peak["ram_bytes"] or 0
    message = f"A Python that holds {format_bytes(KNOWN_BYTES)} is measured at {format_bytes(peak)}."
    session.record("RAM", KNOWN_BYTES <= peak <= KNOWN_BYTES + PYTHON_BYTES, message)
    if session.device.type == "cpu":
        session.skip("GPU memory", "This run is on the CPU.")
    else:
        _check_gpu_memory(session)


def _gpu_bytes(session: Session) -> tuple[float | None, str]:
    """This run's own figure and its scope, as the dashboard would show them, from readings that begin now."""

    def readings(state: RunState) -> int:
        return series.total.count if (series := state.gpu_memory[0]) else 0

    def fresh() -> bool:
        session.job.report.progress(0)  # torch's own figures travel with a job's news
        return readings(read_run(session.job.folder)) >= before + 3

    before = readings(read_run(session.job.folder))
    found = _wait(session, fresh, SAMPLE_WAIT_S)
    series, scope = read_run(session.job.folder).gpu_memory
    return series.total.last if found and series else None, scope


def _check_gpu_memory(session: Session) -> None:
    small = torch.ones(1, dtype=torch.uint8, device=session.device)  # the context and the kernel take memory too
    before, first_scope = _gpu_bytes(session)
    block = small.new_ones(KNOWN_BYTES)
    after, scope = _gpu_bytes(session)
    del block
    if before is None or after is None:
        session.record("GPU memory", False, "No figure for GPU memory was recorded. See `segtui doctor`.")
        return
    source = {"process": "NVML's figure for this process", "torch": "torch's own figure"}.get(scope, "the whole GPU")
    message = f"Taking {format_bytes(KNOWN_BYTES)} raises {source} by {format_bytes(after - before)}."
    right = abs(after - before - KNOWN_BYTES) <= GPU_SLACK_BYTES
    if not right and (scope == "device" or scope != first_scope):
        session.skip("GPU memory", f"{message} Other processes may have moved that figure, or its source changed.")
    else:
        session.record("GPU memory", right, message)


def check_out_of_memory(session: Session) -> None:
    if session.device.type != "cuda":
        session.skip("GPU out of memory", "It needs a CUDA device.")
        return
    cause = _result(session, str(session.device), "-c", EXHAUST_GPU)["cause"] or {"kind": "none", "message": ""}
    named = cause["kind"] == "gpu-oom"
    message = f"A script that asks for twice the GPU's memory is given the cause {cause['kind']}."
    session.record("GPU out of memory", named, message if named else f"{message} {cause['message']}")


def check_hooks(session: Session) -> None:
    """The script brackets each time between two of its own, and both ends move with the load on the machine."""
    bounds_file, script = session.scratch / "bounds.json", Path(__file__).with_name("known_loop.py")
    # -P, or this folder's modules would hide any of the same name.
    result = _result(session, str(session.device), "-P", script, session.device.type, bounds_file)
    if result["status"] != "ok" or not (profile := result["results"].get("profile")):
        why = result["cause"]["message"] if result["cause"] else " ".join(result["warnings"])
        session.record("hooks", False, f"A script that trains was given no profile. {why}".strip())
        return
    bounds = json.loads(bounds_file.read_text())
    steps, slack = bounds.pop("steps"), HOOK_SLACK * bounds["step"][1]
    found = {"step": profile["step_s"], **profile["parts_s"]}
    right = all(low - slack <= (found.get(name) or 0) <= high + slack for name, (low, high) in bounds.items())
    parts = [
        f"{name} {format_duration(found.get(name) or 0)} (known: {format_duration(low)} to {format_duration(high)})"
        for name, (low, high) in bounds.items()
    ]
    message = f"They count {profile['steps']} of {steps} steps, and time {', '.join(parts)}."
    session.record("hooks", right and profile["steps"] == steps, message)
