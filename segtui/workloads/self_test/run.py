"""Runs each part in turn. One that breaks fails its own check, and the others still run."""

from __future__ import annotations

import gc
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

from segtui.config.workload import load_named
from segtui.errors import first_line
from segtui.worker.job import Job
from segtui.workloads.self_test.options import PARTS, SelfTestOptions

STARTING_SHARE = 0.8  # of the time limit: no check starts later, so that the one in hand can end within it
NOTE = "Models have random weights. Times are the best of a few calls: for your own model and data, run the workload."
_FUNCTIONS = {
    "memory": "measurements:check_memory",
    "segment": "segment:check",
    "track": "track:check",
    "train": "train:check",
    "predict": "predict:check",
    "ring": "ring:check",
    "hooks": "measurements:check_hooks",
    "out-of-memory": "measurements:check_out_of_memory",
    "compile": "segment:check_compiled",
}


def run(options: SelfTestOptions, job: Job) -> dict[str, Any]:
    deadline = time.monotonic() + STARTING_SHARE * options.time_limit
    job.report.phase("loading torch")
    from segtui.workloads.self_test.session import OutOfTime, Session

    parts = [part for part in PARTS if part in (options.only or PARTS)]
    job.artifacts.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=job.artifacts, ignore_cleanup_errors=True) as scratch:
        session = Session(job, Path(scratch), deadline)
        for done, part in enumerate(parts):
            job.report.phase(part, len(parts), "parts", done=done)
            if part == "compile" and not options.only:
                session.skip(part, "It takes minutes. Run `segtui self-test --set only=compile`.")
                continue
            try:
                session.require_time()
                gc.collect()  # the models of the part before
                load_named(f"{__package__}.{_FUNCTIONS[part]}")(session)
            except OutOfTime:
                session.skip(part, f"The time ran out. Run `segtui self-test --set only={part}`.")
                job.report.warn("time", "The time ran out, so some checks were skipped. Is the machine busy?")
            except Exception as error:
                traceback.print_exc()
                session.record(part, False, f"{type(error).__name__}: {first_line(error)} The log has the traceback.")
        job.report.progress(len(parts))
    return {"note": NOTE} if session.speeds else {}
