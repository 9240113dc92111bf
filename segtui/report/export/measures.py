"""Which series a report shows, in what order, and exactly what each one measures."""

from __future__ import annotations

from dataclasses import dataclass

from segtui.record.state.attempt import SAMPLED
from segtui.record.state.run import RunState
from segtui.record.state.series import Series
from segtui.report.summary import GPU_SCOPES

_TITLES = {
    "loss": "Loss",
    "fps": "Speed",
    "ram_bytes": "RAM",
    "gpu_bytes": "GPU memory",
    "cpu_percent": "CPU use",
    "gpu_percent": "GPU use",
    "rss_bytes": "RSS",
    "shm_bytes": "/dev/shm",
}
_FIRST = ("loss", "fps", "ram_bytes", "gpu_bytes")


@dataclass(frozen=True)
class Measured:
    name: str
    title: str
    detail: str
    series: Series
    ceiling: tuple[float, str] | None = None


def place(name: str) -> tuple[int, bool]:
    """A sort key: the dashboard's four charts, then the job's own metrics, then the other samples."""
    return _FIRST.index(name) if name in _FIRST else len(_FIRST), name in SAMPLED


def _ceiling(state: RunState, name: str) -> tuple[float, str] | None:
    if name not in ("ram_bytes", "gpu_bytes") or len(state.ranks) > 1:  # ranks add up, but each has its own ceiling
        return None
    kind = "cgroup limit" if state.sample.get("ram_limit_kind") == "cgroup" and name == "ram_bytes" else "capacity"
    found = (state.spec.limits.get(name), "limit"), (state.sample.get(name.replace("_", "_limit_")), kind)
    return min(((value, label) for value, label in found if value), default=None)


def measures(state: RunState) -> list[Measured]:
    gpu, scope = state.gpu_memory
    details = {
        "fps": str(state.info.get("fps_unit") or "items/s"),
        "ram_bytes": str(state.sample.get("ram_kind") or "").upper(),
        "gpu_bytes": GPU_SCOPES.get(scope, "").strip(" ()"),
        "rss_bytes": "summed, so shared pages count repeatedly",
        "shm_bytes": "used by all programs",
        "cpu_percent": "% of one core",
        "gpu_percent": "%, device-wide",
    }
    found = {name: state.series(name) for name in state.series_names} | {"gpu_bytes": gpu}
    return [
        Measured(name, _TITLES.get(name, name), details.get(name, ""), series, _ceiling(state, name))
        for name in sorted(found, key=place)
        if (series := found[name]) and (name != "shm_bytes" or series.total.max > series.total.min)
    ]
