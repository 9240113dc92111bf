"""The text of a run's Options and Results pages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from segtui.record.state.attempt import SAMPLED
from segtui.record.state.code import code_facts
from segtui.report.profile import profile_of
from segtui.report.result_tables import leading_first, result_tables
from segtui.report.settings import settings_of, text_of
from segtui.report.tables import Table
from segtui.tui.content.banner import check_lines, outcome, warning_lines
from segtui.tui.state.snapshot import RunSnapshot
from segtui.tui.text.grid import Column, in_blocks, lay_out
from segtui.tui.text.styled import Line, ink, pairs, sections, wrap
from segtui.tui.text.styles import BAD, BOLD, GOOD, MUTED, PLAIN
from segtui.units import format_number, format_value

MOST_ROWS = 200


def setting(value: Any) -> str:
    """An option in full: unlike a measurement, it is never rounded."""
    return (" ".join(map(setting, value)) or "none") if isinstance(value, list) else text_of(value)


def options_page(run: RunSnapshot, width: int) -> list[Line]:
    spec = run.spec
    about = {"id": run.folder.id, "workload": spec.workload, "device": spec.device, "preset": spec.preset}
    about |= {"sweep": spec.parent or "", "started in": spec.cwd, "folder": str(run.folder.path)}
    fixed = {name: value for name, value in spec.options.items() if name not in spec.sweep}

    def table(values: Mapping[str, Any] | None, exact: bool = True) -> list[Line]:
        items = (values or {}).items()
        return pairs(((name, setting(value) if exact else format_value(name, value)) for name, value in items), width)

    return sections(
        ("", wrap(spec.description, width) if spec.description else []),
        (f"Options of {spec.workload}", table(fixed)),
        ("Settings of the script", table(settings_of(spec.workload, run.results))),
        ("Sweep", table(spec.sweep)),
        ("Limits", table(spec.limits, exact=False)),
        ("Slurm", table({name: value for name, value in (spec.slurm or {}).items() if value})),
        ("Run", table({name: value for name, value in about.items() if value})),
        ("Hardware", table(run.info.get("hardware"), exact=False)),
        ("Versions", table(run.info.get("versions", {}) | code_facts(run.info.get("code")))),
    )


def flat_results(results: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in results.items():
        if isinstance(value, dict) and not {"median", "low", "high"} <= value.keys():
            yield from flat_results(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def table_lines(table: Table, width: int) -> list[Line]:
    rows = [[[ink(cell)] for cell in row] for row in table.rows]
    for (row, column), (tone, share) in table.tints.items():
        style = GOOD + BOLD if tone == "good" else BAD if share >= 0.1 else PLAIN if share >= 0.02 else MUTED
        rows[row][column] = [ink(table.rows[row][column], style)]
    return in_blocks(table.header, rows, width) + [line for note in table.notes for line in wrap(note, width, MUTED)]


def _metrics(run: RunSnapshot, width: int) -> list[Line]:
    headings = ("first", "last", "min", "max")
    rows = [
        [
            [ink(name)],
            *([ink(format_value(name, getattr(curve, key)))] for key in headings),
            [ink(format_number(curve.count))],
        ]
        for name in sorted(run.charts.metrics, key=lambda name: name in SAMPLED)
        if (curve := run.charts.curves.get(name))
    ]
    columns = [Column("", least=12), *(Column(name, right=True) for name in (*headings, "values"))]
    return lay_out(columns, rows, width) if rows else []


def _inside(run: RunSnapshot, path: Path) -> str:
    return str(path.relative_to(run.folder.path) if path.is_relative_to(run.folder.path) else path)


def plain_results(run: RunSnapshot) -> Mapping[str, Any]:
    """Without a script's profile and settings, which are on other pages."""
    workload, results = run.spec.workload, run.results
    elsewhere = {"profile": profile_of(workload, results) is not None, "settings": run.spec.runs_user_command}
    return {name: value for name, value in leading_first(results).items() if not elsewhere.get(name)}


def results_page(run: RunSnapshot, width: int) -> list[Line]:
    results = plain_results(run)
    tables = result_tables(results, MOST_ROWS)
    flat = dict(flat_results({name: value for name, value in results.items() if name not in tables}))
    tables |= result_tables(flat, MOST_ROWS)
    plain = [(name, format_value(name, value)) for name, value in flat.items() if name not in tables]
    files = [line for path in run.artifacts for line in wrap(_inside(run, path), width)]
    return sections(
        ("Why it ended", outcome(run, width) if run.cause else []),
        ("Checks", check_lines(run.checks, width)),
        ("Warnings", warning_lines(run.warnings, width)),
        ("Reported so far" if run.live else "Reported", pairs(plain, width)),
        *((name, table_lines(table, width)) for name, table in tables.items()),
        ("Metrics", _metrics(run, width)),
        ("Files", files and wrap(f"in {run.folder.path}", width, MUTED) + files),
    ) or [[ink("Nothing has been reported.", MUTED)]]
