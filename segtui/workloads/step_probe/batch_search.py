"""The search for the largest batch that fits, with the step probe's trials."""

from __future__ import annotations

from segtui.profiling.batch_search import Search, search_batch_size
from segtui.worker.job import Job
from segtui.workloads.step_probe.forecast import total_steps
from segtui.workloads.step_probe.options import StepProbeOptions
from segtui.workloads.step_probe.trial import run_trial


def find_batch_size(options: StepProbeOptions, job: Job) -> int:
    search = Search(
        run_trial=lambda size, ram_room, deadline: run_trial(options, job, size, ram_room, deadline),
        total_steps=lambda size: total_steps(options, size),
        wanted=options.batch_size,
        largest=options.max_batch_size,
        dataset_size=options.dataset_size,
        margin=options.margin,
        time_limit_s=options.search_time_limit_s,
    )
    return search_batch_size(search, job)
