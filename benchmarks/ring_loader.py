"""RingLoader against DataLoader, and against a plain memory copy.

Both loaders have two persistent workers, a prefetch factor of 2 and a shuffled order; the ring has its default safety
and no `read_into`. Rounds alternate between them after one epoch of warm-up, and a figure is the median of the rounds'
ratios. The loop reads one value of every page of each batch, so that a batch has really arrived in this process.
"""

from __future__ import annotations

import argparse
import io
import mmap
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from benchmarks.harness import Figure, finish
from segtui.data import RingLoader

WORKERS = 2


class InMemory:
    """Float samples from a store well beyond the processor's cache."""

    def __init__(self, length: int, side: int, store_bytes: int = 384 * 2**20) -> None:
        self.length = length
        self.samples = torch.rand(min(length, store_bytes // (12 * side * side)), 3, side, side)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.samples[index % len(self.samples)]


class Jpegs:
    """Decodes a 1280x960 JPEG and resizes it to 224x224 floats."""

    def __init__(self, length: int) -> None:
        self.length = length
        noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
        file = io.BytesIO()
        Image.fromarray(noise).resize((1280, 960)).save(file, "JPEG", quality=90)
        self.encoded = file.getvalue()

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(io.BytesIO(self.encoded)).resize((224, 224), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).float() / 255


def load_epoch(loader: Any) -> None:
    for batch in loader:
        batch.numpy().reshape(-1)[:: mmap.PAGESIZE // 4].sum()


def copy_epoch(dataset: InMemory, target: np.ndarray, together: int) -> None:
    """An epoch's bytes, copied by memcpy on both cores to memory that exists, `together` samples a call."""
    source = dataset.samples.numpy()

    def copy_share(thread: int) -> None:
        for first in range(thread * together, len(dataset), WORKERS * together):
            np.copyto(target[first % len(target) :][:together], source[first % len(source) :][:together])

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(copy_share, range(WORKERS)))


def samples_per_s(arms: dict[str, Callable[[], None]], samples: int, rounds: int) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {name: [] for name in arms}
    for epoch in arms.values():
        epoch()
    for _ in range(rounds):
        for name, epoch in arms.items():
            start = time.perf_counter()
            epoch()
            rates[name].append(samples / (time.perf_counter() - start))
    return rates


def measure(dataset: Any, batch_size: int, rounds: int, against_copy: bool = False) -> dict[str, list[float]]:
    settings = {"batch_size": batch_size, "shuffle": True, "num_workers": WORKERS, "persistent_workers": True}
    with RingLoader(dataset, **settings) as ring:
        arms = {"dataloader": partial(load_epoch, DataLoader(dataset, **settings)), "ring": partial(load_epoch, ring)}
        if against_copy:
            target = np.ones((2 * WORKERS * batch_size, *dataset[0].shape), np.float32)
            arms["memcpy_batches"] = partial(copy_epoch, dataset, target, batch_size)
            arms["memcpy_samples"] = partial(copy_epoch, dataset, target, 1)
        return samples_per_s(dict(arms), len(dataset), rounds)


def ratio(rates: dict[str, list[float]], peer: str) -> float:
    return statistics.median(ring / other for ring, other in zip(rates["ring"], rates[peer], strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--samples", type=int, default=256, help="large samples in an epoch; the other cases scale")
    arguments = parser.parse_args()
    rounds, samples = arguments.rounds, arguments.samples
    torch.set_num_threads(1)  # the cores belong to the workers
    cases = {
        "large": measure(InMemory(samples, 1024), 4, rounds, against_copy=True),
        "small": measure(InMemory(64 * samples, 32), 32, rounds),
        "decode": measure(Jpegs(samples // 2), 8, rounds),
    }
    finish(
        "ring_loader",
        Figure("3x1024x1024 floats, batch 4: times DataLoader", ratio(cases["large"], "dataloader"), at_least=4.5),
        Figure("3x1024x1024 floats: share of memcpy of whole batches", ratio(cases["large"], "memcpy_batches")),
        Figure("3x1024x1024 floats: share of memcpy sample by sample", ratio(cases["large"], "memcpy_samples")),
        Figure("3x32x32 floats, batch 32: times DataLoader", ratio(cases["small"], "dataloader")),
        Figure("JPEG decode, batch 8: times DataLoader", ratio(cases["decode"], "dataloader")),
        samples_per_s={
            case: {arm: {"median": statistics.median(r), "min": min(r), "max": max(r)} for arm, r in rates.items()}
            for case, rates in cases.items()
        },
    )


if __name__ == "__main__":
    main()
