"""The data is checked before torch is imported, so that what is wrong with it is named at once."""

from __future__ import annotations

from typing import Any

from segtui.data.dataset import open_dataset
from segtui.worker.job import Job
from segtui.workloads.train.options import USUAL_TIME_S, TrainOptions
from segtui.workloads.train.splits import split


def run(options: TrainOptions, job: Job) -> dict[str, Any]:
    report = job.report
    if not job.attempt and not job.shard:  # so that a run which ends early still has these, as null
        report.results(miou=None, per_class=None, checkpoint=None, steps=None)
    report.info(fps_unit="crops/s")
    if options.epochs and options.train_time != USUAL_TIME_S:
        report.warn("train-time", "train_time is not used, because epochs is set.")
    if options.weights == "random":
        report.warn("random-weights", "The encoder's weights are random, so scores are far below what it can reach.")
    splits = split(open_dataset(options, report), options, report)

    report.phase("import torch")
    from segtui.workloads.train.stages import train

    return train(splits, options, job)
