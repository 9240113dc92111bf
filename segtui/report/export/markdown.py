"""The Markdown export, for a pull request: the findings first, and the setup folded away."""

from __future__ import annotations

import html
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import TextIO

from segtui.record.state.run import RunState
from segtui.record.state.series import Point
from segtui.record.storage.output import clean
from segtui.report.charts.curves import CurveReader
from segtui.report.charts.metrics import metric_plot
from segtui.report.export.outline import outline_of
from segtui.report.export.plots import reported_metrics
from segtui.report.export.subject import Subject
from segtui.report.tables import Table

SPARK_COLUMNS = 16
LEVELS = "▁▂▃▄▅▆▇█"
NONFINITE = "×"

_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=#]|(?<=\d)[.)](?= )|#$")
_REFERENCE = re.compile(
    r"(?<![\w&])[@#](?=\w)|(?<=[^\W\d])#(?=\d)|\bGH-(?=\d)|:(?=[a-z_+-][\w+-]{0,40}:)", re.IGNORECASE
)


def escape(text: str) -> str:
    """One line that renders as it reads, and that on GitHub mentions nobody, links no issue and makes no emoji."""
    text = html.escape(" ".join(clean(text).split()), quote=False)
    return _MARKUP.sub(lambda match: f"\\{match[0]}", _REFERENCE.sub(lambda match: f"{match[0]}&#8288;", text))


def _grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(escape, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def _table(table: Table) -> Iterator[str]:
    yield _grid(table.header, table.rows)
    if table.notes:
        yield "\n".join(f"- {escape(note)}" for note in table.notes)


def _sparkline(points: Sequence[Point]) -> str:
    """A cross stands where a value was NaN or infinite."""
    count = min(SPARK_COLUMNS, len(points))
    groups = [points[n * len(points) // count : (n + 1) * len(points) // count] for n in range(count)]
    columns = [
        None if any(point.nonfinite for point in group) else statistics.median_low(point.mean for point in group)
        for group in groups
    ]
    finite = [value for value in columns if value is not None]
    low, high = min(finite, default=0), max(finite, default=0)
    span = 0 if math.isclose(low, high) else high - low  # a constant's means differ in their last bits
    if count < 2 or not math.isfinite(span) or (not span and len(finite) == count):
        return ""
    top = len(LEVELS) - 1
    return "".join(
        NONFINITE if value is None else LEVELS[round((value - low) / (span or 1) * top)] for value in columns
    )


def _series(state: RunState) -> Iterator[str]:
    keys, rows, run = ("first", "last", "min", "max"), [], CurveReader().read(state)
    for name in reported_metrics([run]):
        plot, curve = metric_plot(run, name), run.curves[name]
        about = ", ".join(filter(None, (plot.detail, plot.note)))
        title = f"{plot.title} ({about})" if about else plot.title
        rows.append([title, *(plot.format(getattr(curve, key)) for key in keys), _sparkline(curve.points)])
    if rows:
        yield _grid(["series", *keys, "over time"], rows)


def _folded(title: str, blocks: Sequence[str]) -> Iterator[str]:
    yield from (f"<details><summary>{title}</summary>", *blocks, "</details>")


def _blocks(subject: Subject) -> Iterator[str]:
    outline = outline_of(subject)
    yield f"## {escape(outline.title)}" + (f": {outline.status}" if outline.status else "")
    yield escape(outline.description)
    yield escape(" · ".join(outline.about))
    for notice in outline.notices:
        yield f"> **{escape(notice.title)}** {escape(f'{notice.text} {notice.advice}')}"
    if outline.figures:
        values = [f"{each.value} ({each.detail})" if each.detail else each.value for each in outline.figures]
        yield _grid([each.name for each in outline.figures], [values])
    if outline.comparison:
        yield from _table(outline.comparison)
    elif subject.own and subject.own.state:
        yield from _series(subject.own.state)
    if outline.results:
        yield from ("### Results", _grid(["result", "value"], outline.results))
    for title, table in outline.tables.items():
        yield from (f"### {escape(title)}", *_table(table))
    if outline.log:
        text = "\n".join(outline.log)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        yield from _folded("End of the output", [f"{fence}text\n{text}\n{fence}"])
    for title in ("Hardware", "Versions"):
        facts = ", ".join(f"{key} {value}" for key, value in outline.setup[title])
        yield f"**{title}:** {escape(facts) or 'not recorded'}"
    yield from _folded("Options", [_grid(["option", "value"], outline.setup["Options"])])
    yield f"<sub>{outline.signature}</sub>"


def write(subject: Subject, file: TextIO) -> None:
    file.write("\n\n".join(filter(None, _blocks(subject))) + "\n")
