"""A sweep, or several runs: the table of ratios, their curves overlaid, and the options in which they differ."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual import work
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from segtui.record.schema.documents import Comparison
from segtui.record.state.code import code_facts
from segtui.record.storage.folder import RunFolder
from segtui.report.charts.curves import GPU
from segtui.report.charts.metrics import letter
from segtui.report.comparison.table import (
    comparison_columns,
    has_moved,
    image_changes,
    paired_scores,
    quality_leads,
    tabulate,
)
from segtui.report.settings import Condition, settings_of
from segtui.report.summary import headline
from segtui.tui.content.banner import check_lines, checks_tally, heading, outcome
from segtui.tui.content.charts import comparison_plot
from segtui.tui.content.metric_groups import metric_groups
from segtui.tui.content.pages import options_page, setting, table_lines
from segtui.tui.screens.tabbed import TabbedScreen
from segtui.tui.state.comparison import ComparisonSnapshot, ComparisonSource
from segtui.tui.state.history import ListedRun
from segtui.tui.state.snapshot import RunSnapshot
from segtui.tui.text.grid import Column, in_blocks, lay_out
from segtui.tui.text.styled import Line, hanging, ink, pairs, sections, status_word
from segtui.tui.text.styles import BAD, BOLD, GOOD, MUTED, PLAIN, WARN, status_mark, trace_style
from segtui.tui.widgets.table import Table
from segtui.tui.widgets.text import Document
from segtui.units import MISSING, format_duration, format_value

Member = tuple[int, ListedRun]

LONGEST_SHARED, LONGEST_TITLE = 18, 24
MEMBER_COLUMNS = (
    Column("variant", least=16),
    Column("run"),
    Column("status"),
    Column("took", right=True),
    Column("result", least=8),
)
_VERDICTS = {"faster": GOOD + BOLD, "slower": BAD + BOLD, "baseline": MUTED, "failed": BAD, "withheld": WARN}
_VERDICTS |= {"better": GOOD + BOLD, "worse": BAD + BOLD}


def _key(index: int) -> Line:
    return [ink(f"{letter(index)} ", trace_style(index) + BOLD)]


def _figure(text: str) -> Line:
    return [ink(text, _VERDICTS.get(text, PLAIN))]


def _cells(comparison: Comparison, *, brief: bool = False) -> tuple[list[str], list[list[Line]], list[str]]:
    """`brief` drops a long start that all labels share, but for its last word, so that what differs stays in view."""
    table, rows = tabulate(comparison), []
    letters = zip(*(row[0] for row in table.rows), strict=False)
    shared = next((at for at, same in enumerate(letters) if len(set(same)) > 1), 0) if brief else 0
    start = max(table.rows[0][0].rfind(mark, 0, max(shared - 1, 0)) for mark in " =/") + 1 if shared else 0
    for index, (row, (label, runs, *rest)) in enumerate(zip(comparison["rows"], table.rows, strict=True)):
        label = f"…{label[max(start, shared - LONGEST_SHARED) :]}" if shared > LONGEST_SHARED else label
        rows.append([[*_key(index), ink(label)], [status_mark(row["status"]), ink(f" {runs}")], *map(_figure, rest)])
    return table.header, rows, table.notes


def _notes(notes: Sequence[str], width: int) -> list[Line]:
    styled = ((note, WARN if note.startswith("Warning") else MUTED) for note in notes)
    return [line for note, style in styled for line in hanging([ink("· ", MUTED)], note, width, style)]


def _paired(comparison: Comparison, width: int) -> list[Line]:
    """The masks of evaluations, under the labels that the table of speeds has."""
    if (scores := paired_scores(comparison)) is None:
        return []
    labels = [row[0] for row in _cells(comparison, brief=True)[1]]
    rows = [[label, *map(_figure, row[1:])] for label, row in zip(labels, scores.rows, strict=True)]
    columns = [Column(scores.header[0], least=12), *map(Column, scores.header[1:])]
    return lay_out(columns, rows, width) + _notes(scores.notes, width)


def _brief_columns(comparison: Comparison, width: int) -> list[Column]:
    """Where not all fit, ratios go first and then the columns on the right. What leads, or has changed, stays."""
    kept = {"variant": 0, "runs": 0, "speed": 0, "speed ratio": 0, "speed verdict": 0}
    if quality_leads(comparison):
        kept = {"variant": 0, "quality": 0, "quality verdict": 0, "quality change": 1, "other quality": 4}
        clear = any(row["verdict"] in ("faster", "slower") for row in comparison["rows"])
        kept |= {"speed": 3, "runs": 5, "speed verdict": 2 if clear else 6}
    elif any(has_moved(row["quality"]) for row in comparison["rows"]):
        kept |= {"quality": 0, "quality verdict": 0, "speed": 1, "runs": 2, "speed ratio": 3}
    columns, label = [], max((width - 50) * 2 // 5, 14)
    for index, (role, title, _) in enumerate(comparison_columns(comparison)):
        spare = kept.get(role, 10 + index + 100 * ("(95%)" in title))
        if role == "setting" and f"{title}=" not in comparison["rows"][0]["label"]:
            spare = index + 1
        columns.append(Column(title, least=LONGEST_TITLE if index else label, spare=spare))
    return columns


def brief_table(comparison: Comparison | None, width: int) -> list[Line]:
    if comparison is None:
        return [[ink("No variant has started yet.", MUTED)]]
    _, rows, notes = _cells(comparison, brief=True)
    if paired := _paired(comparison, width):  # their speeds are on the Results page
        return paired + _notes([note for note in notes if note.startswith("Warning")], width)
    return lay_out(_brief_columns(comparison, width), rows, width) + _notes(notes, width)


def results_page(snapshot: ComparisonSnapshot, width: int) -> list[Line]:
    header, rows, notes = _cells(snapshot.comparison) if snapshot.comparison else ([], [], [])
    sweep, changes = snapshot.sweep, image_changes(snapshot.comparison) if snapshot.comparison else {}
    return sections(
        ("Why it ended", outcome(sweep, width) if sweep and sweep.cause else []),
        ("Checks", check_lines(sweep.checks if sweep else [], width)),
        ("", _paired(snapshot.comparison, width) if snapshot.comparison else []),
        *((title, table_lines(table, width)) for title, table in changes.items()),
        ("", in_blocks(header, rows, width) if rows else []),
        ("", _notes(notes, width)),
    )


def _settings(run: RunSnapshot) -> dict[str, object]:
    amounts = run.spec.limits | run.info.get("hardware", {})
    facts = {"workload": run.spec.workload, "device": run.device, **run.spec.options}
    facts |= {name: format_value(name, value) for name, value in amounts.items()}
    facts |= {f"setting {name}": value for name, value in settings_of(run.spec.workload, run.results).items()}
    return facts | run.info.get("versions", {}) | code_facts(run.info.get("code"))


def differences_page(snapshot: ComparisonSnapshot, width: int) -> list[Line]:
    runs = {index: group[-1] for index, group in enumerate(snapshot.groups) if group}
    settings = [_settings(run) for run in runs.values()]
    names = dict.fromkeys(name for each in settings for name in each)
    values = {name: [setting(each[name]) if name in each else MISSING for each in settings] for name in names}
    differing: list[Line] = []
    for name, texts in values.items():
        if len(set(texts)) > 1:
            differing.append([ink(name, BOLD)])
            for index, text in zip(runs, texts, strict=True):
                differing += hanging([ink("  "), *_key(index)], text, width)
    same = pairs(((name, texts[0]) for name, texts in values.items() if len(set(texts)) == 1), width)
    return sections(("Different", differing or [[ink("Nothing that segtui records.", MUTED)]]), ("The same", same))


class CompareScreen(TabbedScreen[ComparisonSnapshot]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("b", "best", "best/last", tooltip="Compare the best value of each run's score, or the last"),
        Binding("f", "filter", "filter", tooltip="Compare only the runs that have certain settings"),
    ]
    source: ComparisonSource

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        super().__init__(ComparisonSource(folders), folders)
        self.table = Document("Comparison", id="comparison")
        self.members = Table[Member]("Runs", MEMBER_COLUMNS, self._member_cells, lambda member: member[1].folder)
        self.members.empty = "No run has started yet."
        self.pages = {
            "charts": Vertical(self.table, self.charts),
            "runs": self.members,
            **({"log": self.output} if len(folders) == 1 else {}),
            "options": self.options,
            "results": self.results,
            "metrics": self.grid,
        }
        self._labels: list[str] = []
        self._filter = ""

    def target(self) -> tuple[RunFolder, str] | None:
        sweep = self.feed.latest and self.feed.latest.sweep
        return (sweep.folder, sweep.status) if sweep else None

    def charted_runs(self) -> Sequence[RunSnapshot]:
        return self.feed.latest.runs if self.feed.latest else []

    def _member_cells(self, member: Member) -> list[Line]:
        index, entry = member
        return [
            [*_key(index), ink(self._labels[index])],
            [ink(entry.folder.id.partition("-")[0], MUTED)],
            [status_word(entry.status)],
            [ink(format_duration(entry.result["duration_s"] if entry.result else None))],
            [ink(headline(entry.result) if entry.result else entry.problem)],
        ]

    def show(self, snapshot: ComparisonSnapshot) -> None:
        sweep, runs = snapshot.sweep, snapshot.runs
        if sweep:
            self.show_heading(sweep)
        else:
            gone = sum(run.status == "deleted" for run in runs)
            right = [ink(f"✗ {gone} deleted, shown as last read", WARN)] if gone else []
            self.heading.show(lambda width: [heading("comparison", [f"{len(snapshot.members)} runs"], right, width)])
        corner = [ink(f"filter: {self._filter}", WARN)] if self._filter else checks_tally(sweep.checks if sweep else [])
        self.tabs.show(partial(self.tab_line, corner))
        match self.page:
            case "charts":
                self.table.show(partial(brief_table, snapshot.comparison))
                longest = max((run.duration_s or 0 for run in runs), default=0)
                self.charts.offer_score(
                    next((run.score["name"] for run in runs if run.score), ""),
                    on_gpu=any(GPU in run.charts.curves for run in runs),
                )
                self.charts.show(partial(comparison_plot, snapshot.groups), longest, any(run.live for run in runs))
            case "metrics":
                names = list(dict.fromkeys(name for run in runs for name in run.charts.metrics))
                groups = metric_groups(names, self.grid.words, paired=False)
                plot_of = partial(comparison_plot, snapshot.groups, twins=False)
                self.grid.show(groups, plot_of, any(run.live for run in runs))
            case "runs":
                self._labels = [row["label"] for row in snapshot.comparison["rows"]] if snapshot.comparison else []
                self.members.show(snapshot.members)
            case "log" if sweep:
                self.output.show(sweep.log, "Log")
            case "options":
                self.options.show(partial(options_page, sweep) if sweep else partial(differences_page, snapshot))
            case "results":
                self.results.show(partial(results_page, snapshot))

    def action_best(self) -> None:
        self.source.best = not self.source.best
        self.feed.wake()

    @work
    async def action_filter(self) -> None:
        from segtui.report.comparison.build import compare_runs
        from segtui.tui.screens.dialogs import TextDialog

        dialog = TextDialog("Filter the runs", "Settings, such as: model=unet lr<0.01. Leave it empty for all.")
        if (text := await dialog.ask()) is not None:
            with self.app.reporting_errors():
                where = [Condition.parse(word) for word in text.split()]
                await asyncio.to_thread(compare_runs, self.folders, where)  # which says why, if it leaves nothing
                self.source.where, self._filter = where, " ".join(text.split())
                self.feed.wake()

    def on_table_chosen(self) -> None:
        if member := self.members.current:
            self.app.open_runs([member[1].folder])
