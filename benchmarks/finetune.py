"""Epochs of the finetune workload after its first, against a plain loop that runs the encoder at every step.

Both train SAM2.1 tiny on the same road-crack photographs in the same order, in one process with one allocator. The
workload's epochs are wall time, with the checkpoint that ends each. The plain loop saves none, and its epochs are all
alike, so it runs one: the figure is its median step times the steps in an epoch.
"""

from __future__ import annotations

import argparse
import itertools
import os
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, finish, test_data
from segtui.config.presets import load_preset
from segtui.config.resolve import options_of, resolve
from segtui.config.workload import KEEP_FREED_MEMORY, load_named
from segtui.record.events.writer import EventWriter
from segtui.record.log.meter import Meter
from segtui.record.storage.folder import create_run
from segtui.worker.job import Job
from segtui.worker.reporter import Reporter
from segtui.workloads.finetune import WORKLOAD


class Recorder(Reporter):
    """Keeps each step's loss, and when it was reported."""

    def __init__(self, meter: Meter, run: Path) -> None:
        super().__init__(meter, run)
        self.losses: list[float] = []
        self.times: list[float] = []
        self.known: dict[str, Any] = {}

    def step(self, **fields: Any) -> None:
        super().step(**fields)
        if "loss" in fields:
            self.losses.append(fields["loss"])
            self.times.append(time.perf_counter())

    def results(self, **results: Any) -> None:
        self.known |= results


def run_workload(data: Path, arguments: argparse.Namespace) -> Recorder:
    options = {"data": str(data), "model": arguments.model, "epochs": arguments.epochs, "val_fraction": 0}
    values = {f"options.{name}": value for name, value in {**options, "precision": "fp32"}.items()}
    folder = create_run(resolve(load_preset("sam2-finetune").override({"device": arguments.device, **values})))
    attempt = folder.claim_attempt(0)
    recorder = Recorder(Meter(EventWriter(attempt.path / "job.jsonl")), folder.path)
    with redirect_stdout(sys.stderr):
        load_named(WORKLOAD.run)(options_of(folder.spec()), Job(folder, folder.spec(), attempt, recorder))
    return recorder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=7)
    parser.add_argument("--model", default="facebook/sam2.1-hiera-tiny")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if not KEEP_FREED_MEMORY.keys() <= os.environ.keys():  # the allocator reads these when the process starts
        os.execve(sys.executable, sys.orig_argv, {**KEEP_FREED_MEMORY, **os.environ})

    from segtui.models.sam2.image import load_sam2, sam2_processor
    from segtui.worker.timing import summarize, time_calls
    from tests.data.made import for_finetune
    from tests.plain_finetune import PlainLoop

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEGTUI_HOME"], data = scratch, Path(scratch, "data")
        for image in for_finetune(test_data() / "cracks" / "train")[0].train[: arguments.images]:
            for source, folder in ((image.slice.path, data / "images"), (image.slice.labels.path, data / "masks")):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, folder)
        tuned = run_workload(data, arguments)

        model = load_sam2(arguments.model, "pretrained", arguments.device)
        plain = PlainLoop(model, sam2_processor(model.config), for_finetune(data)[0].train)
        steps, epoch = len(plain.objects), plain.epoch(0)
        plain_losses, plain_s = zip(*time_calls(lambda: next(epoch), arguments.device, steps), strict=True)

    plain_epoch = summarize(plain_s[1:], scale=steps)
    tuned_epoch = summarize([end - start for start, end in itertools.pairwise(tuned.times[steps - 1 :: steps])])
    difference = max(abs(ours - theirs) for ours, theirs in zip(tuned.losses[:steps], plain_losses, strict=True))
    finish(
        "finetune",
        Figure("speed-up of epochs after the first", plain_epoch.median / tuned_epoch.median, at_least=12),
        Figure("largest difference in loss over the first epoch", difference, at_most=0.005),
        steps_per_epoch=steps,
        plain_epoch_s=plain_epoch.interval(),
        tuned_epoch_s=tuned_epoch.interval(),
        encode_once_s=tuned.known["cache"]["encode_s"],
    )


if __name__ == "__main__":
    main()
