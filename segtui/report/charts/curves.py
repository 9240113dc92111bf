"""A run's series as curves along an axis, with the facts that their charts state."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter

from segtui.record.state.run import RunState
from segtui.record.state.series import Point
from segtui.record.state.training_axes import Axis, WorkClock, axes_of, converter, counts_of, follows_training, placed

GPU = ":gpu"  # whichever figure `RunState.gpu_memory` chose, under a name that no job would log
MAIN_CHARTS = ("ram_bytes", GPU, "fps", "loss")

_GPU_SCOPES = {"torch": "torch", "device": "device-wide"}

Ceiling = tuple[float, str]  # its value and its name


@dataclass(frozen=True, eq=False)
class Curve:
    """A series along its chart's axis. The extremes are None if no value was finite."""

    points: Sequence[Point]
    first: float
    last: float
    min: float | None
    max: float | None
    count: int
    nonfinite: int

    def index(self, t: float) -> int:
        return bisect_left(self.points, t, key=itemgetter(0))

    def nearest(self, t: float) -> Point:
        index = self.index(t)
        return min(self.points[max(index - 1, 0) : index + 1], key=lambda point: abs(point.t - t))


@dataclass(frozen=True)
class RunCurves:
    metrics: list[str]  # all that can be charted
    curves: Mapping[str, Curve]  # those that were asked for
    axis: Axis  # of the curves of the job's own metrics; memory and speed are always over time
    axes: tuple[Axis, ...]  # those that they could have
    phases: list[tuple[float, str]]  # in seconds of work since the run began
    details: Mapping[str, str]  # what exactly a metric measures in this run
    ceilings: Mapping[str, Ceiling]
    mean_fps: float | None
    stalled: bool


class CurveReader:
    """Gives the same `Curve` for as long as its series has not grown, so that a live chart is not drawn again."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Curve]] = {}

    def read(self, state: RunState, names: Iterable[str] | None = None, axis: Axis = "time") -> RunCurves:
        """With no `names`, every metric. A run that can't be drawn against `axis` is drawn over time."""
        axes, clock, position = axes_of(state), WorkClock(state), cache(partial(converter, state))
        axis = axis if axis in axes else "time"
        curves = {
            name: self._curve(state, name, axis if follows_training(name) else "time", position)
            for name in ([GPU, *state.series_names] if names is None else names)
        }
        resumes = [(t, "resumed") for t in clock.starts[1:]]
        return RunCurves(
            metrics=state.series_names,
            curves={name: curve for name, curve in curves.items() if curve},
            axis=axis,
            axes=axes,
            phases=[(clock(t), name) for t, name in sorted(state.phases + resumes)],
            details=_details(state),
            ceilings=_ceilings(state),
            mean_fps=state.mean_fps,
            stalled=state.stall is not None,
        )

    def _curve(
        self, state: RunState, name: str, axis: Axis, position: Callable[[Axis], Callable[[float], float]]
    ) -> Curve | None:
        if (series := state.gpu_memory[0] if name == GPU else state.series(name)) is None:
            return None
        total = series.total
        version = total.count, total.sum, axis, len(state.attempts), axis == "epoch" and counts_of(state)
        if name not in self._known or self._known[name][0] != version:
            low, high = (total.min, total.max) if total.finite else (None, None)
            points = placed(series.points(), position(axis))
            curve = Curve(points, total.first, total.last, low, high, total.count, total.nonfinite)
            self._known[name] = version, curve
        return self._known[name][1]


def shared_axes(runs: Iterable[RunCurves]) -> list[Axis]:
    """Those that every run can be drawn against. One that has reported no metric yet does not count."""
    each = [run.axes for run in runs if any(map(follows_training, run.metrics))]
    return [axis for axis in each[0] if all(axis in axes for axes in each)] if each else ["time"]


def overlay_axis(runs: Iterable[RunCurves], wanted: Axis = "step") -> Axis:
    """By steps or else epochs, curves meet however long each run took to set up."""
    axes = shared_axes(runs)
    return wanted if wanted in axes else axes[-1] if wanted == "step" else "time"


def _details(state: RunState) -> dict[str, str]:
    details = {
        "ram_bytes": str(state.sample.get("ram_kind") or "").upper(),
        GPU: _GPU_SCOPES.get(state.gpu_memory[1], ""),
        "fps": str(state.info.get("fps_unit") or "items/s"),
    }
    if len(state.ranks) > 1:
        details = {metric: f"{detail} total".strip() for metric, detail in details.items()}
    return details | {"gpu_bytes": _GPU_SCOPES.get(str(state.sample.get("gpu_scope")), "")}


def _ceilings(state: RunState) -> dict[str, Ceiling]:
    if len(state.ranks) > 1:  # the chart adds up the ranks, and each has a ceiling of its own
        return {}
    sample, limits = state.sample, state.spec.limits
    machine = "cgroup limit" if sample.get("ram_limit_kind") == "cgroup" else "machine"
    candidates = {
        "ram_bytes": [(limits.get("ram_bytes"), "max-ram"), (sample.get("ram_limit_bytes"), machine)],
        GPU: [(limits.get("gpu_bytes"), "max-gpu"), (sample.get("gpu_limit_bytes"), "capacity")],
        "shm_bytes": [(sample.get("shm_total_bytes"), "size")],
    }
    known = {metric: [(value, name) for value, name in each if value] for metric, each in candidates.items()}
    return {metric: min(each) for metric, each in known.items() if each}
