"""Early warnings (steady growth, a non-finite loss, a stall) and the user's limits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from segtui.record.state.attempt import AttemptState, Cause
from segtui.record.state.series import Point, Series
from segtui.units import format_bytes, format_duration

PARTS = 6
SHORTEST_WINDOW_S, SHORTEST_LATE_WINDOW_S = 20, 300
LEAST_GROWTH_BYTES, LEAST_GROWTH_SHARE = 20_000_000, 0.02
IDLE_STALL_S, BUSY_STALL_S = 30, 600
# Our workloads' phases in which memory is meant to grow. On a slow file system they last for minutes.
LOADING_PHASES = ("import torch", "loading torch", "load", "load model", "loading the model")
_MEMORY = {
    "ram_bytes": ("RAM", "Use fewer loader workers or a smaller batch, or raise --max-ram."),
    "gpu_bytes": ("GPU memory", "Use a smaller batch or a lower precision, or raise --max-gpu."),
}


def steady_growth(points: Sequence[Point]) -> float | None:
    """Bytes a second, if memory is leaking.

    The floor of each sixth of the run's last two thirds must lie above the one before by a similar amount, and above
    all that came earlier. A sawtooth returns to its floor, a warm-up flattens, and one large allocation is one step.
    """
    if len(points) < 2 * PARTS:
        return None
    end, age = points[-1].t, points[-1].t - points[0].t
    # The shorter windows find a leak that began late in a long run.
    late = [age / 5 / 3**power for power in range(8)]
    for window in [2 * age / 3, *(window for window in late if window > SHORTEST_LATE_WINDOW_S)]:
        start = end - window
        parts: list[list[Point]] = [[] for _ in range(PARTS)]
        for point in points:
            if point.t > start:
                parts[min(int((point.t - start) / window * PARTS), PARTS - 1)].append(point)
        if window < SHORTEST_WINDOW_S or not all(parts):
            continue
        floors = [min(part, key=lambda point: point.min) for part in parts]
        rises = [later.min - earlier.min for earlier, later in pairwise(floors)]
        growth = sum(rises)
        even = all(0.4 <= rise * len(rises) / growth <= 2 for rise in rises) if growth > 0 else False
        earlier = [point for point in points if point.t <= start]
        floor_before = min(point.min for point in earlier[-len(earlier) // 2 :]) if earlier else 0
        new_high = max(point.max for point in parts[-1]) > max((point.max for point in earlier), default=0) + growth / 2
        large = growth > max(LEAST_GROWTH_BYTES, LEAST_GROWTH_SHARE * floors[-1].min)
        if even and large and new_high and floors[0].min >= floor_before and rises[-1] >= 0.6 * rises[0]:
            return growth / (floors[-1].t - floors[0].t)
    return None


def own_gpu_memory(state: AttemptState) -> Series | None:
    """The run's own GPU memory. A device-wide figure includes other people's, so nothing is concluded from it."""
    return state.series.get("gpu_bytes" if state.sample.get("gpu_scope") == "process" else "torch_reserved_bytes")


class Watchdog:
    def __init__(self, limits: Mapping[str, float], resume_advice: str = "") -> None:
        self._limits, self._resume_advice = limits, resume_advice
        self._active = self._settled = 0.0
        self._longest_gap_s = 0.0
        self._measuring = False
        self._nonfinite = ""

    def breach(self, state: AttemptState, now: float) -> Cause | None:
        for key, series in (("ram_bytes", state.series.get("ram_bytes")), ("gpu_bytes", own_gpu_memory(state))):
            if series and series.total.max > self._limits.get(key, math.inf):
                label, advice = _MEMORY[key]
                used, limit = format_bytes(series.total.max), format_bytes(self._limits[key])
                return Cause("limit", f"{label} reached {used}, over the limit of {limit}.", advice)
        if "time_s" in self._limits and state.started and now - state.started > self._limits["time_s"]:
            message = f"It reached its time limit of {format_duration(self._limits['time_s'])}."
            return Cause("limit", message, f"Raise --max-time. {self._resume_advice}".strip())
        return None

    def warnings(self, state: AttemptState, now: float, last_output: float) -> dict[str, str]:
        """Every warning by key. An empty message means that there is none, or none any more."""
        if state.info.get("filling_cache") or (state.phases and state.phases[-1][1] in LOADING_PHASES):
            self._settled = now
        if not state.active:  # a job at work may import too, as each epoch's new loader workers do
            self._settled = max(self._settled, state.info.get("imported_at", 0))
        unenforced = (
            "gpu_bytes" in self._limits and state.sample.get("gpu_scope") == "device" and not own_gpu_memory(state)
        )
        return {
            "ram-growth": self._growth("RAM", "ram", state.series.get("ram_bytes"), state),
            "gpu-growth": self._growth("GPU memory", "gpu", own_gpu_memory(state), state),
            "non-finite-loss": self.non_finite(state),
            "stall": self._stall(state, now, last_output),
            "gpu-limit": "--max-gpu is not enforced: only device-wide memory can be read here." if unenforced else "",
        }

    def _growth(self, label: str, key: str, series: Series | None, state: AttemptState) -> str:
        points = [point for point in series.points() if point.t >= self._settled] if series else []
        if not (rate := steady_growth(points)):
            return ""
        message = f"{label} is growing steadily, by {format_bytes(rate * 60)} a minute."
        ceilings = [self._limits.get(f"{key}_bytes"), state.sample.get(f"{key}_limit_bytes")]
        if ceiling := min(filter(None, ceilings), default=None):
            left = format_duration(max(ceiling - points[-1].max, 0) / rate)
            message += f" At that pace it reaches {format_bytes(ceiling)} in {left}."
        return message

    def non_finite(self, state: AttemptState) -> str:
        if not self._nonfinite and (loss := next((each for each in state.losses if each.total.nonfinite), None)):
            when = next((point.t for point in loss.points() if point.nonfinite), state.updated) - (state.started or 0)
            self._nonfinite = f"The loss was NaN or infinite {format_duration(max(when, 0))} into the run."
        return self._nonfinite

    def _stall(self, state: AttemptState, now: float, last_output: float) -> str:
        """A stall is a silence far longer than the job's earlier ones, so a job that was always silent has none."""
        if not (active := max(state.active, last_output)) or state.outcome or state.info.get("waits_for_user"):
            return ""
        if state.active and not self._measuring:  # how long it took to load says nothing of its pace
            self._measuring, self._active, self._longest_gap_s = True, 0.0, 0.0
        if self._active:
            self._longest_gap_s = max(self._longest_gap_s, active - self._active)
        self._active = active
        idle = state.sample.get("cpu_percent", math.inf) < 5 and not state.sample.get("gpu_percent")
        quiet = now - max(active, 0 if state.active else state.info.get("imported_at", 0))
        if quiet < max(IDLE_STALL_S if idle else BUSY_STALL_S, 3 * self._longest_gap_s):
            return ""
        doing = "are idle: look for a deadlock or a hung read" if idle else "are busy: a long step, or a loop"
        shown = format_duration(quiet if quiet < 60 else quiet // 60 * 60)
        return f"Stalled? No progress or output for {shown}, and its processes {doing}."
