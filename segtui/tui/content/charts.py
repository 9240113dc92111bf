"""What each chart of a run says: its title, exactly what is measured, its ceiling, and why it may be empty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from segtui.record.attempt import SAMPLED
from segtui.report.axes import is_amount
from segtui.tui.plot.model import Plot, Trace
from segtui.tui.state.snapshot import GPU, MAIN_CHARTS, RunSnapshot
from segtui.tui.text.styled import TRACES

GPU_SCOPES = {"process": "", "torch": "torch", "device": "device-wide"}
TITLES = {
    "ram_bytes": "RAM",
    GPU: "GPU memory",
    "fps": "FPS",
    "loss": "Loss",
    "shm_bytes": "/dev/shm",
    "cpu_percent": "CPU",
    "gpu_percent": "GPU use",
    "gpu_bytes": "GPU memory (NVML)",
}

_STYLES = {"ram_bytes": TRACES[0], GPU: TRACES[2], "fps": TRACES[3], "loss": TRACES[1]}


def letter(index: int) -> str:
    """A, B, ... Z, AA: what tells overlaid curves apart without colour."""
    return (letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def chartable(runs: Sequence[RunSnapshot]) -> list[str]:
    """The job's own metrics come first."""
    names = dict.fromkeys(name for run in runs for name in run.metrics if name not in MAIN_CHARTS)
    return [*sorted(names, key=lambda name: name in SAMPLED), *MAIN_CHARTS]


def _ceiling(run: RunSnapshot, metric: str) -> tuple[float, str] | None:
    if len(run.ranks) > 1:  # the chart adds up the ranks, and each has a ceiling of its own
        return None
    sample, limits = run.sample, run.spec.limits
    machine = "cgroup limit" if sample.get("ram_limit_kind") == "cgroup" else "machine"
    found = {
        "ram_bytes": [(limits.get("ram_bytes"), "max-ram"), (sample.get("ram_limit_bytes"), machine)],
        GPU: [(limits.get("gpu_bytes"), "max-gpu"), (sample.get("gpu_limit_bytes"), "capacity")],
        "shm_bytes": [(sample.get("shm_total_bytes"), "size")],
    }.get(metric, [])
    return min(((value, name) for value, name in found if value), default=None)


def _detail(run: RunSnapshot, metric: str) -> str:
    detail = {
        "ram_bytes": str(run.sample.get("ram_kind") or "").upper(),
        GPU: GPU_SCOPES.get(run.gpu_scope, ""),
        "gpu_bytes": GPU_SCOPES.get(str(run.sample.get("gpu_scope")), ""),
        "fps": str(run.info.get("fps_unit") or "items/s"),
    }.get(metric, "")
    return f"{detail} total".strip() if len(run.ranks) > 1 and metric in ("ram_bytes", GPU, "fps") else detail


def _why_empty(run: RunSnapshot, metric: str) -> str:
    if run.status == "queued":
        return "The run has not started yet."
    if metric == GPU:
        if run.device == "cpu":
            return "This run is on the CPU."
        if reason := run.sample.get("gpu_reason"):
            return f"n/a: {reason}"
    if metric in (GPU, "ram_bytes"):
        return "Waiting for the first sample." if run.live else "The run ended before this was measured."
    what = "speed" if metric == "fps" else metric
    text = f"No {what} reported yet." if run.live else f"This run reported no {what}."
    if run.spec.runs_user_command and metric in ("fps", "loss"):
        return f"{text} Print {'a tqdm bar' if metric == 'fps' else 'loss=0.3'}, or call segtui.log."
    return f"{text} Press c for another metric."


def run_plot(run: RunSnapshot, metric: str) -> Plot:
    curve = run.curves.get(metric)
    return Plot(
        metric="gpu_bytes" if metric == GPU else metric,
        title=TITLES.get(metric, metric),
        detail=_detail(run, metric),
        traces=[Trace(curve, _STYLES.get(metric, TRACES[4]))] if curve else [],
        empty="" if curve else _why_empty(run, metric),
        amount=metric == GPU or is_amount(metric),
        ceiling=_ceiling(run, metric),
        phases=run.phases,
        mean=run.mean_fps if metric == "fps" else None,
    )


def overlaid_plot(groups: Sequence[Sequence[RunSnapshot]], metric: str) -> Plot:
    """Each group has a letter and a colour: one run, or the repeats of a sweep's variant."""
    traces, details, first = [], dict[str, None](), None
    for index, runs in enumerate(groups):
        for run in runs:
            first = first or run
            if curve := run.curves.get(metric):
                traces.append(Trace(curve, TRACES[index % len(TRACES)], letter(index)))
                details[_detail(run, metric)] = None
    if first is None:
        return Plot(metric, TITLES.get(metric, metric), empty="No run has started yet.")
    detail = " and ".join(filter(None, details))
    return replace(run_plot(first, metric), traces=traces, detail=detail, ceiling=None, phases=(), mean=None)
