"""The HTML export: one file with no script, which loads nothing from anywhere."""

from __future__ import annotations

from pathlib import Path
from typing import TextIO

import jinja2
from markupsafe import Markup

from segtui.record.storage.output import clean
from segtui.report.charts.metrics import letter
from segtui.report.export import charts
from segtui.report.export.outline import outline_of
from segtui.report.export.overlays import overlays_of
from segtui.report.export.plots import MOST_VARIANTS, plots_of
from segtui.report.export.subject import Subject
from segtui.review.files import review_stamp


def _printable(value: object) -> object:
    return clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _worst(subject: Subject) -> object:
    run = subject.own and subject.own.state and subject.own.state.folder
    if not (run and review_stamp(run.artifacts)):
        return None
    from segtui.report.export.worst_cases import worst_cases  # numpy comes with it

    return worst_cases(run)


def write(subject: Subject, file: TextIO) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(geometry=charts, letter=letter, most_variants=MOST_VARIANTS)
    plots, left_out = plots_of(subject)
    page = environment.get_template("page.html").render(
        outline=outline_of(subject),
        charts=[charts.Layout.of(plot) for plot in plots],
        left_out=left_out,
        bars=charts.ratio_bars(subject.comparison) if subject.comparison else [],
        overlays=list(overlays_of(subject)),
        worst=_worst(subject),
    )
    file.write(page)
