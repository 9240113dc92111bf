"""Which charts a report has, and in what order."""

from __future__ import annotations

from collections.abc import Sequence

from segtui.record.state.attempt import SAMPLED
from segtui.report.charts.curves import MAIN_CHARTS, CurveReader, RunCurves, overlay_axis
from segtui.report.charts.metrics import held_out_metric, overlaid_plot, paired_plot
from segtui.report.charts.plot import Plot
from segtui.report.export.subject import Subject

MOST_VARIANTS = 8  # as many as there are colours that can be told apart
MOST_REPEATS = 5
MOST_CHARTS = 40

_FIRST = ("loss", "fps", *MAIN_CHARTS)


def reported_metrics(runs: Sequence[RunCurves]) -> list[str]:
    """The dashboard's four charts, then the job's own metrics, then the other samples."""
    names = dict.fromkeys(
        name
        for run in runs
        for name, curve in run.curves.items()
        # The main chart of GPU memory has the best figure, and /dev/shm tells nothing unless it changed.
        if name != "gpu_bytes" and (name != "shm_bytes" or curve.min != curve.max)
    )
    return sorted(names, key=lambda name: (_FIRST.index(name) if name in _FIRST else len(_FIRST), name in SAMPLED))


def plots_of(subject: Subject) -> tuple[list[Plot], str]:
    """The charts, and a note on what was left out."""
    drawn = [members[:MOST_REPEATS] for members in subject.variants[:MOST_VARIANTS]]
    states = [[member.state for member in members if member.state] for members in drawn]
    if subject.comparison:
        axis = overlay_axis(CurveReader().read(state, ()) for group in states for state in group)
        groups = [[CurveReader().read(state, axis=axis) for state in group] for group in states]
        names = reported_metrics([run for group in groups for run in group])
        plots = [overlaid_plot(groups, name, twins=False) for name in names[:MOST_CHARTS]]
    else:
        run = CurveReader().read(states[0][0])
        twins = {held_out_metric(run, name) for name in run.metrics}
        names = [name for name in reported_metrics([run]) if name not in twins]
        plots = [paired_plot(run, name) for name in names[:MOST_CHARTS]]
    cuts = [
        f"the first {most} {what}"
        for most, what, count in (
            (MOST_VARIANTS, "variants", len(subject.variants)),
            (MOST_REPEATS, "runs of each variant", max(map(len, subject.variants))),
            (MOST_CHARTS, "series", len(names)),
        )
        if count > most
    ]
    return plots, f"The charts show {' and '.join(cuts)}. The CSV export has them all." if cuts else ""
