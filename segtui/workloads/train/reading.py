"""Reads the datasets of a run, with those of the rounds before it, and records them for the rounds after it."""

from __future__ import annotations

from typing import Any

from segtui.config.labels import LabelOptions
from segtui.data.dataset import Dataset
from segtui.data.dataset.loading import read_sources, warned_of
from segtui.data.dataset.sources import SOURCES_FILE, list_sources, place_of, stored_sources
from segtui.record.storage.files import read_json, write_json
from segtui.worker.job import Job
from segtui.workloads.train.earlier import Earlier
from segtui.workloads.train.options import TrainOptions


def read_data(options: TrainOptions, earlier: Earlier | None, job: Job) -> tuple[Dataset, TrainOptions]:
    """Also gives the options as this round takes them: with those of the first dataset, and of the round before."""
    report, record = job.report, job.artifacts / SOURCES_FILE
    report.phase("list data")
    before, settings = earlier.run() if earlier else ([], {})
    settings = settings if options.earlier_data else {}
    if earlier and job.attempt and (own := read_json(record)):  # the earlier run may have changed since
        sources = list_sources(options, stored_sources(own["datasets"]))
    else:
        sources = list_sources(options, before, options.earlier_data)
    taken: dict[str, Any] = {name: getattr(sources[0].options, name) for name in LabelOptions.model_fields}
    if options.task == "auto" and settings.get("task") == "classes":
        taken["task"] = "classes"
    if options.flips == "auto":
        taken["flips"] = settings.get("flips", "auto")
    options = options.model_copy(update=taken)
    if len(sources) > 1:
        print(f"data: {', '.join(str(place_of(one.options)) for one in sources)}", flush=True)

    dataset = warned_of(read_sources(sources, report, kept=earlier.classes if earlier else ()), report)
    if dataset.later:
        print(f"labels replaced by a later dataset's: {dataset.replaced:,}", flush=True)
    if earlier:
        dataset = earlier.adopt(dataset)
        if options.earlier_data:
            earlier.warn_of_forgetting(dataset, report)
    if not job.shard and not record.exists():
        datasets = [one.options.model_dump(mode="json", exclude={"more_data"}) for one in sources]
        write_json(record, {"datasets": datasets, "task": options.task, "flips": options.flips}, sync=True)
        report.results(datasets=[str(place_of(one.options)) for one in sources], labels_replaced=dataset.replaced)
    return dataset, options
