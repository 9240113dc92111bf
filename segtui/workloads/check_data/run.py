"""No model and no torch: the dataset is opened as `train` opens it, and then described."""

from __future__ import annotations

from typing import Any

from segtui.data.dataset import open_dataset
from segtui.worker.job import Job
from segtui.workloads.check_data.options import CheckDataOptions
from segtui.workloads.check_data.overlays import draw_overlays
from segtui.workloads.check_data.results import describe


def run(options: CheckDataOptions, job: Job) -> dict[str, Any]:
    job.report.info(fps_unit="files/s")
    dataset = open_dataset(options, job.report, strict=False)
    results = describe(dataset)
    job.report.results(**results)
    draw_overlays(dataset, options.overlays, job)
    return results
