"""How every workload times things: warm-up, device synchronisation and statistics.

CUDA and MPS return from a call before its work is done, so a clock read without a sync times only the launch.
"""

from __future__ import annotations

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

CONFIDENCE = 0.95
DRIFT_MIN_SAMPLES = 6
DRIFT_MIN_CHANGE = 0.05
DRIFT_MIN_Z = 2.33  # two-sided 2%: neighbouring steps are alike, which makes the test too eager at 5%


def synchronize(device: torch.device | str) -> None:
    """Wait until the device has finished everything queued on it."""
    import torch  # here, so that the statistics below can be had without it

    device = torch.device(device)
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


class Stopwatch:
    """`with Stopwatch(device) as watch: ...` leaves the block's time, device work included, in `watch.seconds`."""

    def __init__(self, device: torch.device | str) -> None:
        self.device = device
        self.seconds = math.nan

    def __enter__(self) -> Stopwatch:
        synchronize(self.device)
        self._start = time.perf_counter()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:  # syncing a broken device would raise a second error over the first
            synchronize(self.device)
            self.seconds = time.perf_counter() - self._start


def timed(call: Callable[[], T], device: torch.device | str) -> tuple[T, float]:
    """What `call` returns, and the seconds it took."""
    with Stopwatch(device) as watch:
        value = call()
    return value, watch.seconds


def time_calls(
    call: Callable[[], T], device: torch.device | str, count: int, time_limit_s: float | None = None, at_least: int = 1
) -> Iterator[tuple[T, float]]:
    """Time up to `count` calls, one by one. Past `at_least`, a call that would overrun the limit is not started."""
    spent = 0.0
    for done in range(count):
        if time_limit_s is not None and done >= max(at_least, 1) and spent + spent / done > time_limit_s:
            return
        value, seconds = timed(call, device)
        spent += seconds
        yield value, seconds


def warm_up(call: Callable[[], object], device: torch.device | str, count: int) -> list[float]:
    """Make `count` calls that pay for allocation, autotuning and compilation. Returns the seconds of each."""
    return [seconds for _, seconds in time_calls(call, device, count)]


@dataclass(frozen=True)
class Timing:
    """Statistics of repeated measurements.

    `low` and `high` bound the median with probability `confidence`. That is at least 95% from six samples on; with
    fewer they are the extremes, and with one all three are None.
    """

    count: int
    median: float
    low: float | None
    high: float | None
    confidence: float | None
    mean: float
    min: float
    max: float
    p95: float

    def interval(self, scale: float = 1.0) -> dict[str, float | None]:
        """`median`, `low` and `high` for a result, multiplied by `scale`."""
        values = {"median": self.median, "low": self.low, "high": self.high}
        return {name: None if value is None else value * scale for name, value in values.items()}


def summarize(samples: Sequence[float], scale: float = 1.0) -> Timing:
    """Statistics of `samples`, each multiplied by `scale` (1000 turns seconds into milliseconds)."""
    if not samples:
        raise ValueError("cannot summarize a timing without samples")
    ordered = sorted(sample * scale for sample in samples)
    low = high = confidence = None
    if len(ordered) > 1:
        rank, confidence = _median_rank(len(ordered))
        low, high = ordered[rank], ordered[-1 - rank]
    return Timing(
        count=len(ordered),
        median=statistics.median(ordered),
        low=low,
        high=high,
        confidence=confidence,
        mean=statistics.fmean(ordered),
        min=ordered[0],
        max=ordered[-1],
        p95=float(np.quantile(ordered, 0.95)),
    )


@functools.cache
def _median_rank(count: int) -> tuple[int, float]:
    """How many samples to drop from each end so that the rest still span the median, and the chance that they do.

    Step times are skewed, so this is the sign test's interval, which assumes no distribution. It equals SciPy's
    `quantile_test`, which the monitor-only install has no room for.
    """
    rank, ways, outside = 0, 1, 1  # of the 2**count ways for the samples to fall on either side of the median
    while 2 * (outside + (ways := ways * (count - rank) // (rank + 1))) / 2**count <= 1 - CONFIDENCE:
        rank, outside = rank + 1, outside + ways
    return rank, 1 - 2 * outside / 2**count


@dataclass(frozen=True)
class Drift:
    """A trend in step time. `change` is its size from first sample to last, as a share of the median."""

    change: float
    drifting: bool


def drift(samples: Sequence[float]) -> Drift | None:
    """Whether `samples`, in the order taken, are still rising or falling. None when there are too few to say.

    The size is the Theil-Sen slope and the test is Mann-Kendall's, so that one slow step decides neither.
    """
    if len(samples) < DRIFT_MIN_SAMPLES:
        return None
    width = math.ceil(len(samples) / 100)  # blocks keep the count of pairs small
    blocks = [statistics.median(samples[i : i + width]) for i in range(0, len(samples), width)]
    count, median = len(blocks), statistics.median(blocks)
    slopes = [(blocks[j] - blocks[i]) / (j - i) for j in range(count) for i in range(j)]
    change = statistics.median(slopes) * (count - 1) / median if median else 0.0
    score = sum((slope > 0) - (slope < 0) for slope in slopes)
    z = (abs(score) - 1) / math.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    return Drift(change, z >= DRIFT_MIN_Z and abs(change) >= DRIFT_MIN_CHANGE)
