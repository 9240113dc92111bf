"""What each chart of a run says: its title, exactly what is measured, its ceiling, and why it may be empty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from segtui.record.events.names import held_out_twin, is_held_out, split_of
from segtui.record.state.attempt import SAMPLED
from segtui.record.state.training_axes import follows_training
from segtui.report.axes import is_amount
from segtui.tui.plot.model import Curve, Plot, Trace
from segtui.tui.state.snapshot import CPU, GPU, MAIN_CHARTS, RunSnapshot
from segtui.tui.text.styled import TRACES

GPU_SCOPES = {"process": "", "torch": "torch", "device": "device-wide"}
TITLES = {
    "ram_bytes": "RAM",
    GPU: "GPU memory",
    "fps": "FPS",
    "loss": "Loss",
    "rss_bytes": "RSS (summed)",
    "shm_bytes": "/dev/shm",
    "cpu_percent": "CPU",
    "gpu_percent": "GPU use",
    "gpu_bytes": "GPU memory (NVML)",
}

_STYLES = {"ram_bytes": TRACES[0], GPU: TRACES[2], "fps": TRACES[3], "loss": TRACES[1]}
HELD_OUT = TRACES[5]
MOST_WITH_TWINS = 3  # runs: with more, their validation curves would only tangle a chart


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
    if metric in (GPU, CPU, "ram_bytes"):
        return "Waiting for the first sample." if run.live else "The run ended before this was measured."
    what = "speed" if metric == "fps" else metric
    text = f"No {what} reported yet." if run.live else f"This run reported no {what}."
    if run.spec.runs_user_command and metric in ("fps", "loss"):
        return f"{text} Print {'a tqdm bar' if metric == 'fps' else 'loss=0.3'}, or call segtui.log."
    return f"{text} Press c for another metric."


def _plot(run: RunSnapshot, metric: str) -> Plot:
    curve, axis = run.curves.get(metric), run.axis if follows_training(metric) else "time"
    return Plot(
        metric="gpu_bytes" if metric == GPU else metric,
        title=TITLES.get(metric, metric),
        detail=_detail(run, metric),
        traces=[Trace(curve, _STYLES.get(metric, HELD_OUT if is_held_out(metric) else TRACES[4]))] if curve else [],
        empty="" if curve else _why_empty(run, metric),
        amount=metric == GPU or is_amount(metric),
        ceiling=_ceiling(run, metric),
        phases=run.phases if axis == "time" else (),
        mean=run.mean_fps if metric == "fps" else None,
        stale=metric == "fps" and run.stall is not None,
        axis=axis,
    )


def _has_no_gpu(run: RunSnapshot) -> bool:
    """Known to have none, as against not yet sampled."""
    return GPU not in run.curves and (run.device == "cpu" or bool(run.sample.get("gpu_reason")))


def _in_place_of_gpu(cpu: Plot, run: RunSnapshot) -> Plot:
    return replace(cpu, replaces=(TITLES[GPU], _why_empty(run, GPU)))


def _held_out(run: RunSnapshot, metric: str) -> tuple[str, Curve] | None:
    """The split and the curve of the same metric on held-out data."""
    twin = held_out_twin(metric, run.metrics) if follows_training(metric) else None
    if twin and metric != "loss" and "loss" in run.metrics and twin == held_out_twin("loss", run.metrics):
        return None  # such as the mean `train_loss` that Trainer prints at its end
    return (split_of(twin) or "", run.curves[twin]) if twin and twin in run.curves else None


def run_plot(run: RunSnapshot, metric: str) -> Plot:
    """A metric's training and validation values share a chart."""
    if metric == GPU and _has_no_gpu(run):
        return _in_place_of_gpu(_plot(run, CPU), run)
    plot = _plot(run, (metric == "loss" and run.in_place_of_loss) or metric)
    if (twin := _held_out(run, metric)) is None:
        return plot
    training = [replace(trace, label="train") for trace in plot.traces]
    return replace(plot, traces=[*training, Trace(twin[1], HELD_OUT, twin[0])], empty="")


def overlaid_plot(groups: Sequence[Sequence[RunSnapshot]], metric: str, *, twins: bool = True) -> Plot:
    """Each group has a letter and a colour: one run, or the repeats of a sweep's variant."""
    runs = [(index, run) for index, group in enumerate(groups) for run in group]
    if not runs:
        return Plot(metric, TITLES.get(metric, metric), empty="No run has started yet.")
    if metric == GPU and all(_has_no_gpu(run) for _, run in runs):
        return _in_place_of_gpu(overlaid_plot(groups, CPU), runs[0][1])
    if metric == "loss" and all(run.in_place_of_loss for _, run in runs):
        metric = runs[0][1].in_place_of_loss or metric
    drawn = [(index, run) for index, run in runs if metric in run.curves]
    traces = [Trace(run.curves[metric], TRACES[index % len(TRACES)], letter(index)) for index, run in drawn]
    held_out = [
        Trace(twin[1], TRACES[index % len(TRACES)], f"{letter(index)} {twin[0]}")
        for index, run in runs
        if twins and len(runs) <= MOST_WITH_TWINS and (twin := _held_out(run, metric))
    ]
    if held_out:  # a run keeps its colour, and its training curve steps back
        traces = [*(replace(trace, faint=True) for trace in traces), *held_out]
    detail = " and ".join(filter(None, dict.fromkeys(_detail(run, metric) for _, run in drawn)))
    first = _plot((drawn or runs)[0][1], metric)
    return replace(first, traces=traces, detail=detail, ceiling=None, phases=(), mean=None, stale=False)
