"""Load a dataset for a few epochs, timing the loader and watching what its workers keep."""

from __future__ import annotations

import math
import random
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from segtui.profiling.loader_memory.check import MemoryCheck
from segtui.profiling.loader_memory.readings import start_method, stop_workers
from segtui.worker.job import Job
from segtui.worker.target import call_function
from segtui.worker.timing import Stopwatch, summarize
from segtui.workloads.loader_probe.feed import Feed, make_dataset
from segtui.workloads.loader_probe.options import LoaderProbeOptions


@dataclass(frozen=True)
class Epoch:
    seconds: float
    total_bytes: int
    largest_batch_bytes: int


def run(options: LoaderProbeOptions, job: Job) -> dict[str, Any]:
    report, device = job.report, job.device
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(options.seed)
    with MemoryCheck(report, options.tolerance) as memory:
        report.phase("dataset")
        dataset = make_dataset(options.dataset)
        memory.stage("dataset")
        samples = min(len(dataset), (options.max_batches or len(dataset)) * options.batch_size)

        report.phase("loader")
        feed = Feed(dataset, options, device)
        try:
            # A batch from every worker, so that no epoch is charged for starting them or for their first reads.
            first_batches = feed.batches(min(samples, max(1, options.workers) * options.batch_size))
            memory.watch(feed.loader, warm_up=lambda: list(first_batches))

            report.phase("model")
            _model = _load_model(options.model, device)  # named, so that it stays in memory
            memory.stage("model")

            report.phase("epochs", total=options.epochs * math.ceil(samples / options.batch_size), unit="batches")
            epochs = []
            for number in range(1, options.epochs + 1):
                epochs.append(_time_epoch(feed, samples, job))
                memory.stage(f"epoch {number}")
            results = memory.finish(max(epoch.largest_batch_bytes for epoch in epochs))
        finally:
            stop_workers(feed.loader)

    if options.workers and samples < len(dataset):
        report.warn(
            "partial-epochs",
            f"Each epoch read {samples:,} of {len(dataset):,} samples. Copies that grow with reading would be larger.",
        )
    rate = summarize([samples / epoch.seconds for epoch in epochs])
    return {
        "samples_per_s": rate.median,
        "epoch_samples_per_s": rate.interval(),
        "bytes_per_s": summarize([epoch.total_bytes / epoch.seconds for epoch in epochs]).median or None,
        **results,
        "samples": samples,
        "loader": options.loader,
        "workers": options.workers,
        "start_method": start_method(feed.loader) if options.workers else None,
    }


def _load_model(name: str | None, device: torch.device) -> Any:
    """Even without a model this stage opens the device, whose driver takes host RAM of its own."""
    torch.zeros(1, device=device)
    model = call_function(name) if name else None
    return model.to(device) if isinstance(model, torch.nn.Module) else model


def _time_epoch(feed: Feed, samples: int, job: Job) -> Epoch:
    total = largest = 0
    with Stopwatch(job.device) as watch:
        last = time.perf_counter()
        for count, size in feed.batches(samples):
            total, largest = total + size, max(largest, size)
            now = time.perf_counter()
            job.report.step(items=count, seconds=now - last)  # or the memory readings between epochs would count
            last = now
    return Epoch(watch.seconds, total, largest)
