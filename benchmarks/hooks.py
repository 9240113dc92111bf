"""What the hooks cost a training step, with stack sampling, reports and sample masks. About five minutes.

Each round forks a process with the hooks and one without, and takes the difference of their CPU time over all threads.
That is an upper bound on the delay, as it charges the step with work that another core may do. A long step sleeps,
as one does that waits for a GPU. Runs are short, so the stack and the masks are sampled at the higher rates of a
job's first seconds.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import Figure, finish
from segtui.inject import FOLDER_VARIABLE
from segtui.inject.hooks import install
from segtui.record.log import ATTEMPT_DIR_VARIABLE
from segtui.record.log.samples import FOLDER

LONG_STEP_S = 0.02
STACK_DEPTH = 40  # about that of a model inside a trainer
WARMUP = 60  # steps, in which a fork copies the pages that it touches and the hooks write their first report and sample
IMAGE = torch.linspace(-1, 1, 256).view(1, 16, 16)
TRUTH = (IMAGE > 0).long()


def forward(model: torch.nn.Module, batch: torch.Tensor, seconds: float, depth: int) -> torch.Tensor:
    if depth:
        return forward(model, batch, seconds, depth - 1)
    if seconds:
        time.sleep(seconds)
    return torch.nn.functional.cross_entropy(model(batch), TRUTH)


def train(hooked: bool, steps: int, seconds: float, answer: Any) -> None:
    if hooked:
        install(torch, lambda name, callback: callback(sys.modules[name]) if name in sys.modules else None)
    model = torch.nn.Conv2d(1, 2, 1)
    optimizer, began = torch.optim.SGD(model.parameters(), 0.0), 0.0
    for step, batch in enumerate(torch.utils.data.DataLoader([IMAGE] * (WARMUP + steps))):
        if step == WARMUP:
            began = time.process_time()
        optimizer.zero_grad()
        forward(model, batch, seconds, STACK_DEPTH).backward()
        optimizer.step()
    answer.value = (time.process_time() - began) / steps


def cpu_s(hooked: bool, steps: int, seconds: float) -> float:
    context = multiprocessing.get_context("fork")
    answer = context.Value("d")
    child = context.Process(target=train, args=(hooked, steps, seconds, answer))
    child.start()
    child.join()
    samples = list(Path(os.environ[FOLDER_VARIABLE], FOLDER).iterdir())
    assert child.exitcode == 0 and bool(samples) == hooked
    for sample in samples:
        sample.unlink()
    return float(answer.value)


def added_us(rounds: int, steps: int, seconds: float) -> tuple[float, dict[str, Any]]:
    plain, added = [], []
    for turn in range(rounds):
        taken = {hooked: 1e6 * cpu_s(hooked, steps, seconds) for hooked in (turn % 2 == 0, turn % 2 == 1)}
        plain.append(taken[False])
        added.append(taken[True] - taken[False])
    return statistics.median(added), {"plain_us": statistics.median(plain), "quartiles_us": statistics.quantiles(added)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    train(False, 1, 0, argparse.Namespace())  # so that no fork pays for torch's lazy imports
    with tempfile.TemporaryDirectory() as folder:
        os.environ[FOLDER_VARIABLE] = os.environ[ATTEMPT_DIR_VARIABLE] = folder
        Path(folder, FOLDER).mkdir()
        short, short_details = added_us(rounds, 1000, 0)
        long, long_details = added_us(rounds, 150, LONG_STEP_S)
    finish(
        "hooks",
        Figure("microseconds added to a step", short, at_most=50),
        Figure("share added to a 20 ms step", long / 1e6 / LONG_STEP_S, at_most=0.01),
        short_step=short_details,
        long_step=long_details,
    )


if __name__ == "__main__":
    main()
