"""The status column beside a run's charts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from segtui.record.events.names import LEADING_SCORES
from segtui.record.state.result import headline_of
from segtui.record.storage.spec import states_results
from segtui.report.charts.axes import without_outliers
from segtui.report.charts.curves import GPU
from segtui.report.charts.metrics import HELD_OUT_COLOUR
from segtui.report.profile import percent, profile_of
from segtui.report.result_tables import is_records
from segtui.report.summary import best_of
from segtui.tui.content.banner import check_lines
from segtui.tui.content.machine import gauges, rank_map
from segtui.tui.content.metric_groups import metric_groups
from segtui.tui.content.pages import flat_results, plain_results, setting
from segtui.tui.plot.canvas import CURVE, Canvas
from segtui.tui.state.snapshot import TREND_POINTS, RunSnapshot
from segtui.tui.text.styled import Line, bar, cut, fit, gap, ink, sections, spread, wrap
from segtui.tui.text.styles import ACCENT, BOLD, MUTED, TRACES
from segtui.units import format_number, format_value

NAME_COLUMNS, VALUE_COLUMNS = 16, 9  # a longer name takes the room of its sparkline
COMMAND_LINES = 3
MOST_CLASSES = 20


def _column(named: Iterable[tuple[str, str]], width: int) -> list[Line]:
    return [spread([ink(name, MUTED)], [ink(text, BOLD)], width) for name, text in named]


def _sparkline(values: Sequence[float], columns: int) -> Line:
    """Three dots high, so that those on neighbouring lines stay apart."""
    canvas, finite = Canvas(columns, 1), [value for value in values if math.isfinite(value)]
    low, high = without_outliers(finite, finite) if finite else (0.0, 0.0)
    if len(finite) > 1 and math.isfinite(span := high - low):
        for x in range(2 * columns):
            if math.isfinite(value := values[round(x * (len(values) - 1) / (2 * columns - 1))]):
                y = 3 - round(2 * ((min(max(value, low), high) - low) / span)) if span else 2
                canvas.stroke(x, y, y, CURVE, ACCENT)
    return canvas.lines()[0]


def _metrics(run: RunSnapshot, names: Sequence[str], width: int) -> list[Line]:
    """Each one's latest value, and its course over the whole run."""
    longest = min(max(map(len, names), default=0), NAME_COLUMNS)
    columns = max(min(width - longest - VALUE_COLUMNS - 2, TREND_POINTS // 2), 4)
    lines = []
    for name in names:
        value = fit([ink(format_value(name, run.latest[name]), BOLD)], VALUE_COLUMNS, right=True)
        trend = [*_sparkline(run.trends.get(name, ()), columns), gap(1), *value] if len(name) <= longest else value
        lines.append(spread([ink(name, MUTED)], trend, width))
    return lines


def _score(run: RunSnapshot, width: int) -> list[Line]:
    if (score := run.score) is None:
        return []
    name, epoch = score["name"], score["best_epoch"]
    also = f", epoch {round(epoch, 1):g}" if epoch is not None and score["best_step"] is not None else ""
    last = spread([ink(name, BOLD)], [ink(format_value(name, score["last"]), TRACES[HELD_OUT_COLOUR] + BOLD)], width)
    return [last, *(wrap(best_of(score) + also, width, MUTED) if score["best"] is not None else [])]


def class_bars(results: Mapping[str, Any], width: int) -> tuple[str, list[Line]]:
    """A title, and a bar for each class's score, the weakest first."""
    rows = results["per_class"] if is_records(results.get("per_class")) else []
    key = next((key for key in LEADING_SCORES if any(row.get(key) is not None for row in rows)), "iou")
    scored = sorted((row[key], str(row.get("name"))) for row in rows if isinstance(row.get(key), float))
    shown = [(score, ink(name, MUTED)) for score, name in scored[:MOST_CLASSES] if 0 <= score <= 1]
    room = min(max((name.cell_length for _, name in shown), default=0), width // 2)
    cells = max(width - room - 7, 0)
    lines = [[*fit([name], room), gap(1), *bar(score, cells), ink(f" {score:.3f}", BOLD)] for score, name in shown]
    lines += [[ink(f"and {len(scored) - MOST_CLASSES:,} more", MUTED)]] * (len(scored) > MOST_CLASSES)
    return f"{'IoU' if key == 'iou' else key} of each class", lines


def _totals(run: RunSnapshot, width: int) -> list[Line]:
    """For a script, whose results are only what was measured from outside."""
    found = [(name, f"{count:,.0f}") for name, count in run.counts.items()]
    if (speed := run.charts.mean_fps) and not run.stall:
        found.append(("mean speed", f"{format_number(speed)} {run.info.get('fps_unit') or 'items/s'}"))
    for name, title in (("ram_bytes", "peak RAM"), (GPU, "peak GPU memory")):
        if (curve := run.charts.curves.get(name)) and curve.max is not None:
            found.append((title, format_value("peak_bytes", curve.max)))
    if (profile := profile_of(run.spec.workload, run.results)) and profile["verdict"] and not run.stall:
        found += [("verdict", profile["verdict"]), ("data wait", percent(profile["data_wait_share"]))]
    command = wrap(f"$ {setting(line)}", width, MUTED) if (line := run.spec.options.get("command")) else []
    return sections(("", _column(found, width)), ("", [cut(line, width) for line in command[:COMMAND_LINES]]))


def status_column(run: RunSnapshot, width: int) -> list[Line]:
    """The score, the checks, what the machine is doing, the latest metrics, and the results that are plain numbers."""
    own = states_results(run.spec.workload)
    stated = (item for item in flat_results(plain_results(run)) if own or item[0] not in ("loss", "items_per_s"))
    results = {name: value for name, value in stated if type(value) in (int, float)}
    results = {name: results[name] for name in headline_of(run.spec, run.results) if name in results} | results
    told = own and run.status == "ok" and bool(results)  # then the results say it all
    groups = metric_groups([name for name in run.trends if name not in results], paired=False)
    names = [name for group in groups.values() for name in group]
    return sections(
        ("", rank_map(run, width)),
        ("", _score(run, width)),
        ("", check_lines(run.checks, width)),
        class_bars(run.results, width),
        ("", [] if told else gauges(run, width, titled=True)),
        ("", [] if own else _totals(run, width)),
        ("", [] if told else _metrics(run, names, width)),
        ("", _column(((name, format_value(name, value)) for name, value in results.items()), width)),
    )
