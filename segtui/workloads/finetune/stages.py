"""Builds dataset, loader and model, in the order that keeps loader workers small, and then trains."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch

from segtui.data import RingLoader
from segtui.data.labels.listing import Listing
from segtui.errors import InputError
from segtui.models.sam2.image import input_size, load_sam2, sam2_config
from segtui.models.sam2.training import TrainingStep
from segtui.profiling.loader_memory.check import MemoryCheck
from segtui.system.machine import usable_cores
from segtui.training.checkpoints import finished_results
from segtui.worker.job import Job
from segtui.workloads.finetune.options import FinetuneOptions
from segtui.workloads.finetune.samples import EpochOrder, ObjectSamples, SharedSamples
from segtui.workloads.finetune.splits import check_and_split
from segtui.workloads.finetune.task import PromptedTask


def finetune(listings: dict[str, Listing], options: FinetuneOptions, job: Job) -> dict[str, Any]:
    if finished := finished_results(job.artifacts):
        if options.check_memory:  # or a run that failed the check would now end ok
            raise InputError("The training is over, so a resume cannot check its memory.", "Start a new run.")
        return finished
    # A missing device or model should be known before a large dataset has been read through.
    device, size = job.device, input_size(sam2_config(options.model))
    memory = MemoryCheck(job.report) if options.check_memory else None

    def stage(name: str) -> None:
        if memory:
            memory.stage(name)

    with memory or nullcontext():
        splits = check_and_split(listings, options, job.report)
        job.report.results(**splits.counts())
        samples = ObjectSamples(splits.train, size, options.prompt, options.seed, pixels=not options.caches)
        dataset = SharedSamples(samples) if options.shared_memory else samples
        stage("dataset")

        order, workers = EpochOrder(len(samples), options.seed), _workers(options, device)
        with RingLoader(dataset, options.batch_size, sampler=order, num_workers=workers, device=device) as loader:
            if memory:
                memory.watch(loader)
            loader.start()

            job.report.phase("load model")
            torch.manual_seed(options.seed)
            model = load_sam2(options.model, options.weights, device)
            step = TrainingStep(model, train=options.train, lr=options.lr, precision=options.precision)
            job.report.results(precision=step.precision)
            task = PromptedTask(step, splits, samples, loader, options, job, lambda number: stage(f"epoch {number}"))
            stage("model")

            results = task.run()
            return results | (memory.finish() if memory else {})


def _workers(options: FinetuneOptions, device: torch.device) -> int:
    """On a CPU, workers would only take cores from the model."""
    if options.workers is not None:
        return options.workers
    return 0 if device.type == "cpu" else min(4, usable_cores() - 1)
