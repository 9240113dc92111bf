"""The chart of each metric, for one run or for several laid over each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from segtui.record.events.names import held_out_twin, is_held_out, split_of
from segtui.record.state.training_axes import follows_training
from segtui.report.charts.curves import GPU, RunCurves
from segtui.report.charts.plot import Plot, Trace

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
_NOTES = {
    "rss_bytes": "shared pages count repeatedly",
    "shm_bytes": "used by all programs",
    "cpu_percent": "100% is one core",
    "gpu_percent": "device-wide",
}
_COLOURS = {"ram_bytes": 0, "loss": 1, GPU: 2, "fps": 3}
_OTHER_COLOUR, HELD_OUT_COLOUR = 4, 5
MOST_WITH_TWINS = 3  # runs: with more, their validation curves would only tangle a chart


def letter(index: int) -> str:
    """A, B, ... Z, AA: what tells overlaid curves apart without colour."""
    return (letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def metric_plot(run: RunCurves, metric: str) -> Plot:
    curve, axis = run.curves.get(metric), run.axis if follows_training(metric) else "time"
    colour = _COLOURS.get(metric, HELD_OUT_COLOUR if is_held_out(metric) else _OTHER_COLOUR)
    detail = run.details.get(metric, "")
    return Plot(
        metric="gpu_bytes" if metric == GPU else metric,
        title=TITLES.get(metric, metric),
        detail=detail,
        note="reserved by its allocator" if detail.startswith("torch") else _NOTES.get(metric, ""),
        traces=[Trace(curve, colour)] if curve else [],
        ceiling=run.ceilings.get(metric),
        phases=run.phases if axis == "time" else (),
        mean=run.mean_fps if metric == "fps" else None,
        stale=metric == "fps" and run.stalled,
        axis=axis,
    )


def held_out_metric(run: RunCurves, metric: str) -> str | None:
    """The name of the same metric on held-out data."""
    twin = held_out_twin(metric, run.metrics) if follows_training(metric) else None
    if twin and metric != "loss" and "loss" in run.metrics and twin == held_out_twin("loss", run.metrics):
        return None  # such as the mean `train_loss` that Trainer prints at its end
    return twin if twin in run.curves else None


def paired_plot(run: RunCurves, metric: str) -> Plot:
    """A metric's training and validation values share a chart."""
    plot = metric_plot(run, metric)
    if (twin := held_out_metric(run, metric)) is None:
        return plot
    training = [replace(trace, label="train") for trace in plot.traces]
    return replace(plot, traces=[*training, Trace(run.curves[twin], HELD_OUT_COLOUR, split_of(twin) or "")])


def overlaid_plot(groups: Sequence[Sequence[RunCurves]], metric: str, *, twins: bool) -> Plot:
    """Each group has a letter and a colour: one run, or the repeats of a sweep's variant."""
    runs = [(index, run) for index, group in enumerate(groups) for run in group]
    drawn = [(index, run) for index, run in runs if metric in run.curves]
    traces = [Trace(run.curves[metric], index, letter(index)) for index, run in drawn]
    held_out = [
        Trace(run.curves[twin], index, f"{letter(index)} {split_of(twin) or ''}")
        for index, run in runs
        if twins and len(runs) <= MOST_WITH_TWINS and (twin := held_out_metric(run, metric))
    ]
    if held_out:  # both curves of a run have its colour, so the training curve is dimmed
        traces = [*(replace(trace, faint=True) for trace in traces), *held_out]
    first = metric_plot((drawn or runs)[0][1], metric)
    return Plot(first.metric, first.title, _detail(drawn, metric), _NOTES.get(metric, ""), traces, axis=first.axis)


def _detail(runs: Sequence[tuple[int, RunCurves]], metric: str) -> str:
    """Where curves in different units share an axis, each unit names its curves."""
    letters: dict[str, dict[str, None]] = {}
    for index, run in runs:
        letters.setdefault(run.details.get(metric, ""), {})[letter(index)] = None
    if len(letters) == 1:
        return next(iter(letters))
    return "; ".join(f"{', '.join(names)}: {detail}" for detail, names in letters.items() if detail)
