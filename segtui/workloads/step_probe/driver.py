"""The script that the step probe runs: `python -m ...driver BATCH_SIZE FOLDER` builds the target and calls its step.

The hooks find a script's steps by its optimiser, but a target may call none, or several. So each call is timed here.
"""

from __future__ import annotations

import json
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from segtui.config.resolve import options_of
from segtui.data.ring.loader import RingLoader, _Epoch
from segtui.errors import InputError, SegtuiError, Stopped
from segtui.inject import ORDER_FILE
from segtui.inject.hooks import Hooks
from segtui.inject.memory_cap import cap_gpu_memory, gpu_peak, peak_rss
from segtui.inject.observer import Observer
from segtui.internals.torch import DataLoaderIterator
from segtui.record.events.writer import EventWriter
from segtui.record.log import ATTEMPT_DIR_VARIABLE, RUN_DIR_VARIABLE
from segtui.record.log.api import process_meter
from segtui.record.log.meter import BackgroundMeter, Meter
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.worker.entry import explained, report_versions, stop_on_signals
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.worker.timing import time_calls
from segtui.workloads.step_probe.device_use import DeviceUse
from segtui.workloads.step_probe.options import StepProbeOptions
from segtui.workloads.step_probe.targets import build_target, loss_value

FEWEST_TIMED = 3
WARMUP_SHARE = 0.25  # of the time limit


class LoaderWait(Observer):
    """Adds up the time that this thread spends in loaders. Those that other threads drain hold no step up."""

    _asked = _seconds = 0.0
    seen = False

    def asking(self, _: Any) -> None:
        self._asked = time.perf_counter()

    def fetched(self, _: Any) -> None:
        self.seen, self._seconds = True, self._seconds + time.perf_counter() - self._asked

    opened = exhausted = fetched  # type: ignore[assignment]

    def take(self) -> float | None:
        """The seconds since the last call, or None as long as no loader has been used."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds if self.seen else None


def _measure(options: StepProbeOptions, job: Job, wait: LoaderWait, order: dict[str, Any]) -> dict[str, Any]:
    device, report = job.device, job.report
    gpu_room = cap_gpu_memory(device, *order["cap"]) if "cap" in order else None
    report.phase("building")
    target, use = build_target(options, device), DeviceUse(device)
    wait.seen = False  # a loader that was only opened there may be drained by a thread, whose waits can't be seen
    report.results(**target.facts)

    def take_steps(phase: str, count: int, limit_s: float, fewest: int) -> Iterator[tuple[float, float | None]]:
        report.phase(phase, total=count, unit="steps")
        number = 0
        wait.take()
        try:
            for number, (loss, seconds) in enumerate(time_calls(target.step, device, count, limit_s, fewest), 1):
                wait_s = wait.take()
                if "trial" not in order:  # there only memory counts, and a loss may diverge at a size that nobody wants
                    use.saw_loss(loss)
                    times = {"items": options.batch_size, "seconds": seconds, "step_s": seconds, "data_wait_s": wait_s}
                    _report_step(report, f"{phase} step {number}", loss_value(loss), times if phase == "timing" else {})
                yield seconds, wait_s
        except RuntimeError as error:
            if isinstance(error.__cause__, StopIteration):  # as it leaves a generator
                advice = "Have the step start its loader again when an epoch ends."
                raise InputError(f"The step ran out of data at {phase} step {number + 1}.", advice) from error
            raise
        report.progress(number, number)

    with use.watching():
        warmup = list(take_steps("warm-up", options.warmup, options.time_limit_s * WARMUP_SHARE, 1))
    use.report(report)
    step_times, waits = zip(*take_steps("timing", options.iterations, options.time_limit_s, FEWEST_TIMED), strict=True)
    return {
        "step_times": step_times,
        "warmup_s": sum(seconds for seconds, _ in warmup),
        "data_wait_s": sum(filter(None, waits)) / len(waits) if wait.seen else None,
        "leaves_out": [*target.leaves_out, *use.leaves_out],
        "ram_bytes": peak_rss(),
        "gpu_bytes": gpu_peak(device),
        "gpu_room_bytes": gpu_room,
    }


def _report_step(report: Reporter, name: str, loss: float | None, times: dict[str, Any]) -> None:
    report.step(loss=loss, **times)
    if loss is None:
        report.warn("no-loss", "The step returns no loss, so nothing shows that it trains.")
    elif not math.isfinite(loss):
        advice = "Mend the step first: arithmetic on NaN can run at another speed than real training."
        raise SegtuiError(f"The loss is {loss} at {name}.", advice, kind="non-finite-loss")


def main(batch_size: int, folder: Path) -> None:
    order = json.loads((folder / ORDER_FILE).read_bytes())
    run, attempt = RunFolder(Path(order["run"])), Attempt.at(Path(order["attempt"]))
    assert attempt
    if "trial" not in order:  # only these steps are charted, with whatever they give to segtui.log
        os.environ.update({RUN_DIR_VARIABLE: str(run.path), ATTEMPT_DIR_VARIABLE: str(attempt.path)})
    meter = process_meter() or Meter(EventWriter(os.devnull))
    job, wait = Job(run, run.spec_of(attempt.rank), attempt, Reporter(meter, run.path)), LoaderWait(torch, folder)
    stop_on_signals(job)
    hooks = Hooks(torch, lambda: wait)
    hooks.observer = wait
    hooks.time_loader(DataLoader, DataLoaderIterator)
    hooks.time_loader(RingLoader, _Epoch)
    try:
        options: Any = options_of(job.spec).model_copy(update={"batch_size": batch_size, **order.get("trial", {})})
        found, said = _measure(options, job, wait, order), None
    except Stopped:
        sys.exit(128 + signal.SIGTERM)
    except (Exception, SystemExit) as error:
        failure = explained(error)
        found = {"failure": {"kind": failure.kind, "message": failure.message, "advice": failure.advice}}
        said = f"{type(error).__name__}: {error}"
    finally:
        report_versions(job)
    if isinstance(meter, BackgroundMeter):
        # A status keeps the RAM that torch takes to unload out of the run's peak. The worker's verdict replaces it.
        meter.close(status="stopped")
    wait.timeline.unit = "steps"  # which marks its report as that of a process that trains
    wait.reporter.write(probe={**found, "finished": True}, error=said)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
