"""What being watched costs: a job's speed, the supervisor's CPU and RAM, `segtui.log`, and the command line's start."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import Figure, finish
from segtui.launch import control
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import find_run

SEGTUI = [sys.executable, "-m", "segtui"]
PAIRS = 3

# Keeps every core busy and reports wall time over CPU time: how much longer its work took than with the cores to
# itself. Plain wall times on a shared virtual machine differ by tens of per cent, which would hide a 2% cost.
BUSY = """
import os, sys, time
time.sleep(2)
cores, began = os.sched_getaffinity(0), time.perf_counter()
for core in cores:
    if not os.fork():
        os.sched_setaffinity(0, {core})
        while time.perf_counter() - began < 6:
            sum(range(10_000))
        os._exit(0)
used = sum(sum(os.wait3(0)[2][:2]) for _ in cores)
open(sys.argv[1], "w").write(str((time.perf_counter() - began) * len(cores) / used))
"""
TREE = """
import os, time
held = b"x" * 500_000_000
for _ in range(7):
    if not os.fork():
        time.sleep(999)
for step in range(9999):
    print(f"step {step}/9999 loss={1 / (step + 1)}")
    time.sleep(0.1)
"""
LOGGING = """
import sys, time
began = time.perf_counter()
import segtui
imported = time.perf_counter()
segtui.log(loss=1.0)
looping = time.perf_counter()
for step in range(1_000_000):
    segtui.log(loss=0.5, lr=1e-3, items=8)
open(sys.argv[1], "w").write(str([(imported - began) * 1e3, time.perf_counter() - looping]))
"""


def reported(prefix: list[str], code: str, scratch: Path):
    subprocess.run([*prefix, sys.executable, "-c", code, scratch / "out"], check=True, capture_output=True)
    return json.loads((scratch / "out").read_text())


def slowdowns(scratch: Path) -> list[float]:
    """Per cent, for pairs in alternating order. The watched arm includes the headless viewer."""
    found = []
    for pair in range(PAIRS):
        arms = [("bare", []), ("watched", [*SEGTUI, "run", "--"])][:: -1 if pair % 2 else 1]
        stretch = {name: reported(prefix, BUSY, scratch) for name, prefix in arms}
        found.append(100 * (stretch["watched"] / stretch["bare"] - 1))
    return found


def supervisor_cost(seconds: float = 30) -> tuple[float, float]:
    """Per cent of a core and MB of RSS, for the supervisor and the log writer together."""
    run_id = subprocess.check_output([*SEGTUI, "run", "--detach", "--", sys.executable, "-c", TREE], text=True)
    folder = find_run(run_id.strip())
    try:
        time.sleep(5)
        attempt = read_run(folder).ranks[0].attempt
        supervisor = psutil.Process(attempt.supervisor.pid)
        ours = [supervisor, *(child for child in supervisor.children() if child.pid != attempt.job.pid)]
        before = sum(sum(process.cpu_times()[:2]) for process in ours)
        time.sleep(seconds)
        used = sum(sum(process.cpu_times()[:2]) for process in ours) - before
        assert len(read_run(folder).sample["processes"]) == 8
        return 100 * used / seconds, sum(process.memory_info().rss for process in ours) / 1e6
    finally:
        control.stop(folder)


def answer_s(*arguments: str) -> float:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        subprocess.run([*SEGTUI, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEGTUI_HOME"] = folder
        slower = slowdowns(Path(folder))
        cpu_percent, rss_mb = supervisor_cost()
        import_ms, call_us = reported([*SEGTUI, "run", "--"], LOGGING, Path(folder))
        finish(
            "overhead",
            Figure("job slowed, % (median of pairs)", statistics.median(slower), at_most=2),
            Figure("supervisor, % of a core", cpu_percent, at_most=2),
            Figure("supervisor, MB", rss_mb, at_most=50),
            Figure("segtui.log, microseconds a call", call_us, at_most=5),
            Figure("import segtui, ms", import_ms, at_most=30),
            Figure("segtui --help, s", answer_s("--help"), at_most=0.3),
            Figure("segtui list, s", answer_s("list"), at_most=0.3),
            slowed_by_pair=[round(value, 2) for value in sorted(slower)],
        )
