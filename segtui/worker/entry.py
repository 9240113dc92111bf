"""Runs one workload and reports how it ended."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

from segtui.config.install import not_installed
from segtui.config.registry import get_workload
from segtui.config.resolve import options_of
from segtui.config.workload import load_named
from segtui.errors import ExitCode, SegtuiError, Stopped, UnavailableError
from segtui.record.log import ATTEMPT_DIR_VARIABLE, RUN_DIR_VARIABLE
from segtui.record.log.api import process_meter
from segtui.record.log.meter import BackgroundMeter
from segtui.record.schema.documents import Ending
from segtui.record.secrets.marks import conceal
from segtui.record.state.attempt import Cause, Outcome
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.worker.shared_cores import sharing_cores

LIBRARIES = ("torch", "torchvision", "transformers", "monai", "ultralytics", "av", "numpy")
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)  # of a time limit, which some clusters send to every process


def execute(job: Job) -> Outcome:
    try:
        options, workload = options_of(job.spec), get_workload(job.spec.workload)
        # Whoever says how OpenMP should wait is obeyed.
        gives_way = workload.own_model and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys()
        with sharing_cores() if gives_way else contextlib.nullcontext():
            results = load_named(workload.run)(options, job)
        job.report.results(**(results or {}))
    except (Stopped, KeyboardInterrupt):
        return Outcome("stopped", exit_code=ExitCode.STOPPED)
    except Exception as error:
        failure = explained(error)
        if failure.kind != "exception":  # an exception's traceback is in the log already
            print(failure, file=sys.stderr)
        status: Ending = "unavailable" if isinstance(failure, UnavailableError) else "failed"
        return Outcome(status, Cause(failure.kind, failure.message, failure.advice), failure.exit_code)
    finally:
        report_versions(job)
    return Outcome("ok", exit_code=ExitCode.OK)


def explained(error: BaseException) -> SegtuiError:
    """`error` as one message for the user. If we did not expect it, its traceback is printed."""
    if isinstance(error, SegtuiError):
        return error
    if isinstance(error, ModuleNotFoundError):
        return not_installed(error)
    traceback.print_exception(error)
    lines = f"{type(error).__name__}: {error}".strip().splitlines()
    # Errors passed on from a loader worker carry its traceback, which ends with the real one.
    last = lines[-1] if any("Traceback" in line for line in lines) else lines[0]
    return SegtuiError(last[:1000], kind="exception")


def report_versions(job: Job) -> None:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES}
    job.report.info(versions={name: str(version) for name, version in loaded.items() if version})


def stop_on_signals(job: Job) -> None:
    for number in (signal.SIGTERM, *WARNINGS):
        signal.signal(number, lambda *_: job.request_stop())
    os.register_at_fork(after_in_child=_leave_stopping_to_the_parent)


def _leave_stopping_to_the_parent() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for number in WARNINGS:
        signal.signal(number, signal.SIG_IGN)


def main(local_rank: int) -> int:
    faulthandler.enable()
    folder = RunFolder(Path(os.environ[RUN_DIR_VARIABLE]))
    attempt, meter = Attempt.at(Path(os.environ[ATTEMPT_DIR_VARIABLE])), process_meter()
    assert attempt and isinstance(meter, BackgroundMeter)
    job = Job(folder, folder.spec_of(attempt.rank), attempt, Reporter(meter, folder.path), local_rank)
    stop_on_signals(job)
    outcome = execute(job)
    job.stopping = True  # too late to stop now
    meter.close(**conceal(asdict(outcome)))
    return int(outcome.exit_code or 0)
