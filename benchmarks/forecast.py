"""The step probe's forecast against a real run twenty times longer: `python -m benchmarks.forecast`.

The probe runs as a user runs it. The real run is a plain training loop in another process, with none of the probe's
timing code, on the wall clock from its first step to its last.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import Figure, finish

BATCH, WARMUP, ITERATIONS, TIMES_LONGER = 4, 3, 10, 20


def probe(size: int, device: str, epochs: int) -> dict:
    """One epoch of the plan is as many steps as the whole probe, warm-up included."""
    options = {
        "image_size": size,
        "batch_size": BATCH,
        "warmup": WARMUP,
        "iterations": ITERATIONS,
        "time_limit_s": 600,
        "dataset_size": BATCH * (WARMUP + ITERATIONS),
        "epochs": epochs,
        "configs": 1,
    }
    command = [sys.executable, "-m", "segtui", "--preset", "lowlight-probe", "--device", device, "--json"]
    command += [f"--set={name}={value}" for name, value in options.items()]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(command, env={**os.environ, "SEGTUI_HOME": home}, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return json.loads(done.stdout)


def train(size: int, device: str, epochs: int) -> tuple[int, float]:
    """The steps taken, and their seconds."""
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from segtui.models import lowlight
    from segtui.models.yolo.library import load_nano_backbone

    model = lowlight.GuidedEnhancer(load_nano_backbone()).to(device).train()
    optimizer = lowlight.make_optimizer(model)
    bright = torch.rand(BATCH * (WARMUP + ITERATIONS), 3, size, size)
    loader = DataLoader(TensorDataset(0.2 * bright**2, bright), BATCH, shuffle=True, drop_last=True)
    start = time.perf_counter()
    losses = [
        lowlight.train_step(model, optimizer, dark.to(device), target.to(device)).item()
        for _ in range(epochs)
        for dark, target in loader
    ]
    return len(losses), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=96, help="the image side; the presets' 256 takes 7 times as long")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--times-longer", type=int, default=TIMES_LONGER)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    rounds = []
    for _ in range(given.rounds):
        result = probe(given.size, given.device, given.times_longer)
        steps, real_s = train(given.size, result["device"], given.times_longer)
        results = result["results"]
        assert steps == results["total_steps"]
        error = results["estimate_s"]["median"] / real_s - 1
        rounds.append({"error": error, "estimate_s": results["estimate_s"], "real_s": real_s})
    finish(
        "forecast",
        Figure("forecast error, median", statistics.median(abs(each["error"]) for each in rounds), at_most=0.15),
        rounds=rounds,
        probed_steps=WARMUP + results["timed_steps"],
        real_steps=steps,
        image_size=given.size,
        device=result["device"],
    )


if __name__ == "__main__":
    main()
