"""The step probe: search for a batch size if asked, then time steps at one."""

from __future__ import annotations

from typing import Any

from segtui.worker.job import Job
from segtui.workloads.step_probe.batch_search import find_batch_size
from segtui.workloads.step_probe.options import StepProbeOptions


def run(options: StepProbeOptions, job: Job) -> dict[str, Any]:
    batch_size = find_batch_size(options, job) if options.find_batch_size else options.batch_size

    # Only now: with torch loaded, this process would hold RAM and a GPU context that belong to the search's trials.
    from segtui.workloads.step_probe.probe import probe
    from segtui.workloads.step_probe.trial_process import cap_gpu_memory

    if options.find_batch_size and "gpu_bytes" in job.limits:
        # A capped allocator gives its cache back, as in the trials. Uncapped, the same batch may break the limit.
        cap_gpu_memory(job.device, job.limits["gpu_bytes"], options.margin)
    return probe(options, job, batch_size)
