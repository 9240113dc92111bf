"""What the dashboard adds to the description of a chart: why it is empty, and what then takes its place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from segtui.record.state.attempt import SAMPLED
from segtui.report.charts.curves import GPU, MAIN_CHARTS
from segtui.report.charts.metrics import TITLES, overlaid_plot, paired_plot
from segtui.report.charts.plot import Plot
from segtui.tui.state.snapshot import CPU, RunSnapshot


def chartable(runs: Sequence[RunSnapshot]) -> list[str]:
    """The job's own metrics come first."""
    names = dict.fromkeys(name for run in runs for name in run.charts.metrics if name not in MAIN_CHARTS)
    return [*sorted(names, key=lambda name: name in SAMPLED), *MAIN_CHARTS]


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


def _has_no_gpu(run: RunSnapshot) -> bool:
    """False while a GPU has only not been sampled yet."""
    return GPU not in run.charts.curves and (run.device == "cpu" or bool(run.sample.get("gpu_reason")))


def _shown_for(runs: Sequence[RunSnapshot], metric: str) -> str:
    if metric == GPU and all(map(_has_no_gpu, runs)):
        return CPU
    if metric == "loss" and all(run.in_place_of_loss for run in runs):
        return runs[0].in_place_of_loss or metric
    return metric


def _explained(plot: Plot, run: RunSnapshot, asked: str, shown: str) -> Plot:
    replaces = (TITLES[GPU], _why_empty(run, GPU)) if asked == GPU != shown else None
    return replace(plot, empty="" if plot.traces else _why_empty(run, shown), replaces=replaces)


def run_plot(run: RunSnapshot, metric: str) -> Plot:
    shown = _shown_for([run], metric)
    return _explained(paired_plot(run.charts, shown), run, metric, shown)


def comparison_plot(groups: Sequence[Sequence[RunSnapshot]], metric: str, *, twins: bool = True) -> Plot:
    if not (runs := [run for group in groups for run in group]):
        return Plot(metric, TITLES.get(metric, metric), empty="No run has started yet.")
    shown = _shown_for(runs, metric)
    plot = overlaid_plot([[run.charts for run in group] for group in groups], shown, twins=twins)
    return _explained(plot, runs[0], metric, shown)
