"""A training script that knows its own times: `python known_loop.py DEVICE FILE` writes bounds on them to FILE.

Each part is marked just outside and just inside the places where the hooks time it. On CUDA the marks are events, and
the loop never waits for the GPU, so a hook that read the host's clock would be far out.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

STEPS, LOAD_S = 16, 0.02


class Marks:
    def __init__(self, device: str) -> None:
        self._cuda = device == "cuda"
        self._moments: dict[str, list[Any]] = defaultdict(list)

    def __call__(self, name: str) -> None:
        moment = torch.cuda.Event(enable_timing=True) if self._cuda else time.perf_counter()
        if not isinstance(moment, float):
            moment.record()
        self._moments[name].append(moment)

    def between(self, start: str, first: int, end: str, last: int) -> float:
        earlier, later = self._moments[start][first], self._moments[end][last]
        return earlier.elapsed_time(later) / 1000 if self._cuda else later - earlier

    def mean(self, start: str, end: str) -> float:
        """Without the first step, as in a profile."""
        return statistics.fmean(self.between(start, step, end, step) for step in range(1, STEPS))


class Slow:
    def __init__(self, mark: Marks) -> None:
        self._mark = mark

    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> int:
        self._mark("loading")
        time.sleep(LOAD_S)
        self._mark("loaded")
        return index


def main(device: str, file: Path) -> None:
    mark, width = Marks(device), 256 if device == "cpu" else 4096
    model = nn.Sequential(*(nn.Linear(width, width) for _ in range(3))).to(device)
    inputs, optimizer = torch.randn(width, width, device=device), torch.optim.SGD(model.parameters(), lr=1e-3)
    model[0].weight.register_hook(lambda _: mark("last gradient"))
    batches = iter(DataLoader(Slow(mark)))
    for _ in range(STEPS):
        mark("asking")
        next(batches)
        mark("fetched")
        loss: Tensor = model(inputs).square().mean()
        loss.register_hook(lambda _: mark("first gradient"))
        mark("backward")
        loss.backward()
        mark("stepping")
        optimizer.step()
        mark("stepped")
        optimizer.zero_grad()
    if device == "cuda":
        torch.cuda.synchronize()
    whole = [mark.between("stepped", 0, "stepping", -1), mark.between("stepping", 0, "stepped", -1)]
    bounds = {
        "step": [seconds / (STEPS - 1) for seconds in whole],
        "data": [mark.mean("loading", "loaded"), mark.mean("asking", "fetched")],
        "backward": [mark.mean("first gradient", "last gradient"), mark.mean("backward", "stepping")],
    }
    file.write_text(json.dumps({"steps": STEPS, **bounds}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
