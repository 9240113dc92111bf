"""Several runs frozen side by side: those that someone picked, or the variants of a sweep as they start and end."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from segtui.record.schema.documents import Comparison
from segtui.record.state.training_axes import Axis
from segtui.record.storage.folder import RunFolder
from segtui.report.charts.curves import MAIN_CHARTS, overlay_axis
from segtui.report.comparison.variants import variant_folder
from segtui.report.settings import Condition
from segtui.tui.state.history import HistorySource, ListedRun
from segtui.tui.state.snapshot import RunSnapshot, RunSource

MOST_CURVES = 12  # beyond this, only the latest repeat of each variant is drawn
MOST_VARIANTS = 26


@dataclass(frozen=True)
class ComparisonSnapshot:
    sweep: RunSnapshot | None
    comparison: Comparison | None  # None until a sweep has begun
    groups: list[list[RunSnapshot]]  # for each of its rows, the runs that are drawn
    members: list[tuple[int, ListedRun]]  # all the runs, each with its row

    @property
    def runs(self) -> list[RunSnapshot]:
        return [run for group in self.groups for run in group]


class ComparisonSource:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self.wanted: Collection[str] | None = MAIN_CHARTS  # None is every metric
        self.axis: Axis = "step"
        self.best = False
        self.where: Sequence[Condition] = ()
        self._shared_axis: Axis = self.axis
        self._folders = folders
        self._sources = {folder: RunSource(folder, logs=len(folders) == 1) for folder in folders}
        self._latest: dict[RunFolder, RunSnapshot] = {}
        self._compared: tuple[object, Comparison | None] = (None, None)
        self._shown: Comparison | None = None
        self._changed = False
        self._rows: dict[RunFolder, int] = {}
        self._history, self._members = HistorySource(lambda: self._rows), list[tuple[int, ListedRun]]()

    def _follow(self, folder: RunFolder) -> RunSnapshot:
        source = self._sources[folder] = self._sources.get(folder) or RunSource(folder, logs=False)
        source.wanted, source.axis = self.wanted, self._shared_axis
        if fresh := source.read():
            self._latest[folder], self._changed = fresh, True
        return self._latest[folder]

    def read(self) -> ComparisonSnapshot | None:
        self._changed = False
        given = [self._follow(folder) for folder in self._folders]
        sweep = given[0] if len(given) == 1 else None
        comparison = sweep.info.get("comparison") if sweep and not (self.best or self.where) else self._compare(given)
        self._changed |= comparison is not self._shown and comparison != self._shown
        self._shown = comparison
        found = [list(filter(None, map(self._find, row["runs"]))) for row in (comparison["rows"] if comparison else [])]
        drawn = found if sum(map(len, found)) <= MOST_CURVES else [folders[-1:] for folders in found[:MOST_VARIANTS]]
        groups = [[self._follow(folder) for folder in folders] for folders in drawn]
        if (axis := overlay_axis((run.charts for group in groups for run in group), self.axis)) != self._shared_axis:
            self._shared_axis = axis
            groups = [[self._follow(folder) for folder in folders] for folders in drawn]
        self._rows = {folder: index for index, folders in enumerate(found) for folder in folders}
        if (entries := self._history.read()) is not None:
            members = ((self._rows[entry.folder], entry) for entry in reversed(entries))
            self._members, self._changed = sorted(members, key=lambda member: member[0]), True
        return ComparisonSnapshot(sweep, comparison, groups, self._members) if self._changed else None

    def _compare(self, given: Sequence[RunSnapshot]) -> Comparison | None:
        from segtui.report.comparison.build import compare_runs  # a sweep brings its own, and is spared this import

        stage = [(run.status, run.spec.is_sweep and run.progress.phase) for run in given], self.best, self.where
        if stage != self._compared[0] and all(run.status != "deleted" for run in given):
            self._compared = stage, compare_runs(self._folders, self.where, self.best)
        return self._compared[1]

    def _find(self, run_id: str) -> RunFolder | None:
        given = (folder for folder in self._folders if folder.id == run_id)
        return next(given, None) or next(filter(None, (variant_folder(each, run_id) for each in self._folders)), None)
