"""The data is listed before torch is imported, so that a missing mask is named at once."""

from __future__ import annotations

from typing import Any

from segtui.worker.job import Job
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.splits import list_data


def run(options: FinetuneOptions, job: Job) -> dict[str, Any]:
    if not job.attempt:  # so that a run which ends early still has these, as null
        job.report.results(iou_before=None, iou_after=None, samples_per_s=None, checkpoint=None)
    job.report.results(weights=options.weights)
    job.report.info(fps_unit="samples/s")
    if options.weights == "random":
        job.report.warn("random-weights", "The weights are random: times and memory are real, but IoU means nothing.")
    job.report.phase("list data")
    listings = list_data(options, job)

    job.report.phase("import torch")
    from segtui.workloads.finetune.stages import finetune

    return finetune(listings, options, job)
