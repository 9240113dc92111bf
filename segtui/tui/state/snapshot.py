"""A run frozen for drawing. Its reader goes on changing the state in another thread, so nothing here refers to that."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from segtui.record.attempt import Cause, Check
from segtui.record.clock import WorkClock
from segtui.record.folder import RunFolder
from segtui.record.output import OutputLines
from segtui.record.reader import RunReader
from segtui.record.series import Point, Series
from segtui.record.spec import Spec
from segtui.record.state import Progress, Rank, RunState
from segtui.review.files import review_stamp
from segtui.tui.plot.model import Curve

GPU = ":gpu"  # whichever figure `RunState.gpu_memory` chose, under a name that no job would log
MAIN_CHARTS = ("ram_bytes", GPU, "fps", "loss")
LOG_LINES = 5000
LOGGED_ATTEMPTS = 3
DELETED = Cause("deleted", "Its folder has been deleted. This is what was last read from it.")


@dataclass(frozen=True)
class RankRow:
    rank: int
    status: str  # a rank's own, or `slow` for a straggler
    host: str
    attempt: int
    progress: Progress
    rate: float | None
    ram_bytes: float | None
    gpu_bytes: float | None
    cause: str


@dataclass(frozen=True)
class RunSnapshot:
    folder: RunFolder
    spec: Spec
    status: str  # a run's own, or `deleted`
    live: bool
    supervised: bool
    stopping: bool
    cause: Cause | None
    device: str
    duration_s: float | None
    progress: Progress
    results: Mapping[str, Any]
    checks: list[Check]
    warnings: list[str]
    artifacts: list[Path]
    previews: list[tuple[Path, str]]
    has_review: bool
    phases: list[tuple[float, str]]  # like curves, in seconds of work since the run began
    info: Mapping[str, Any]
    metrics: list[str]  # all that can be charted
    curves: Mapping[str, Curve]  # those that were asked for
    gpu_scope: str
    latest: Mapping[str, float]  # the last value of each metric
    mean_fps: float | None
    ranks: list[RankRow]
    rank: int  # whose latest values, sample and log these are
    sample: Mapping[str, Any]
    log: list[str]


def _curve(series: Series, clock: WorkClock) -> Curve:
    figures = series.summary()
    points = [Point(clock(point[0]), *point[1:]) for point in series.points()]
    first, last, low, high = float(figures["first"]), float(figures["last"]), figures["min"], figures["max"]
    return Curve(points, first, last, low, high, figures["mean"], figures["count"], figures["nonfinite"])


def _rank_row(rank: Rank, slow: bool) -> RankRow:
    attempt = rank.attempt
    cause = attempt.outcome.cause if attempt.outcome else None
    host = attempt.supervisor.host if attempt.supervisor else ""
    return RankRow(
        attempt.rank,
        "slow" if slow else rank.status,
        host,
        attempt.number,
        rank.progress,
        rank.rate,
        attempt.sample.get("ram_bytes"),
        attempt.sample.get("gpu_bytes"),
        cause.message if cause else "",
    )


class RunSource:
    """Makes a run's snapshots. The screen may set `wanted` and `rank` at any time; the next read follows them."""

    def __init__(self, folder: RunFolder, *, logs: bool = True) -> None:
        self.wanted: Collection[str] | None = MAIN_CHARTS  # None is every metric
        self.rank = 0
        self._reader, self._with_logs = RunReader(folder), logs
        self.folder, self.spec = folder, self._reader.spec
        self._asked: object = None
        self._curves: dict[str, tuple[object, Curve]] = {}
        self._logs: dict[Path, OutputLines] = {}
        self._log: list[str] = []
        self._last: RunSnapshot | None = None

    def read(self) -> RunSnapshot | None:
        """None if there is no news."""
        if self._last and self._last.cause is DELETED and not self.folder.spec_file.exists():
            return None
        fresh = self._read()
        if self._last and not self.folder.spec_file.exists():  # asked afterwards: it may go during the read
            self._asked = None  # so that it is shown again if it was only out of reach
            fresh = replace(self._last, status="deleted", cause=DELETED, live=False, stopping=False, previews=[])
        self._last = fresh or self._last
        return fresh

    def _read(self) -> RunSnapshot | None:
        state = self._reader.poll()
        wanted, rank = asked = (self.wanted, self.rank)
        logged = self._with_logs and self._follow_log(rank)
        if not (self._reader.changed or logged or state.live or asked != self._asked):
            return None
        self._asked = asked
        clock, own = WorkClock(state), state.ranks[rank].attempt
        names = {*MAIN_CHARTS, *state.series_names} if wanted is None else wanted
        resumes = [(t, "resumed") for t in clock.starts[1:]]
        return RunSnapshot(
            folder=state.folder,
            spec=state.spec,
            status=state.status,
            live=state.live,
            supervised=state.supervised,
            stopping=state.live and state.folder.stop_file.exists(),
            cause=state.cause,
            device=state.device,
            duration_s=state.duration_s,
            progress=state.progress,
            results=state.results,
            checks=state.checks,
            warnings=state.warnings,
            artifacts=state.artifacts,
            previews=state.previews,
            has_review=bool(review_stamp(self.folder.artifacts)),
            phases=[(clock(t), name) for t, name in sorted(state.phases + resumes)],
            info=state.info,
            metrics=state.series_names,
            curves={name: curve for name in names if (curve := self._curve(state, name, clock))},
            gpu_scope=state.gpu_memory[1],
            latest={name: held.total.last for name, held in own.series.items()},
            mean_fps=state.mean_fps,
            ranks=[_rank_row(each, each.attempt.rank in state.stragglers) for each in state.ranks],
            rank=rank,
            sample=dict(own.sample),
            log=self._log,
        )

    def _curve(self, state: RunState, name: str, clock: WorkClock) -> Curve | None:
        """The same object for as long as the series has not grown, so that its chart is not drawn again."""
        if (series := state.gpu_memory[0] if name == GPU else state.series(name)) is None:
            return None
        version = (series.total.count, series.total.sum, clock.starts)
        if name not in self._curves or self._curves[name][0] != version:
            self._curves[name] = (version, _curve(series, clock))
        return self._curves[name][1]

    def _follow_log(self, rank: int) -> bool:
        paths = [attempt.output for attempt in self.folder.attempts() if attempt.rank == rank][-LOGGED_ATTEMPTS:]
        moved = paths != list(self._logs)
        self._logs = {path: self._logs.get(path) or OutputLines(path, LOG_LINES) for path in paths}
        if not sum(log.poll() for log in self._logs.values()) and not moved:
            return False
        lines: list[str] = []
        for log in self._logs.values():
            lines += ["[segtui: resumed]", *log.lines] if lines else log.lines
        self._log = lines[-LOG_LINES:]
        return True
