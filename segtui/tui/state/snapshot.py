"""A run frozen for drawing. Its reader goes on changing the state in another thread, so nothing here refers to that."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from segtui.record.events.names import class_scores, held_out_twin, is_held_out
from segtui.record.schema.documents import Score, Stall
from segtui.record.state.attempt import SAMPLED, Cause, Check
from segtui.record.state.reader import RunReader
from segtui.record.state.run import Progress, Rank, RunState
from segtui.record.state.score import score_of
from segtui.record.state.training_axes import Axis, counts_of, follows_training
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.output import OutputLines
from segtui.record.storage.spec import Spec
from segtui.report.charts.curves import GPU, MAIN_CHARTS, CurveReader, RunCurves
from segtui.review.files import review_stamp

CPU = "cpu_percent"
MOST_TRENDS = 40
TREND_POINTS = 28
LOG_LINES = 5000
LOGGED_ATTEMPTS = 3
DELETED = Cause("deleted", "Its folder has been deleted. This is what was last read from it.")


@dataclass(frozen=True)
class RankRow:
    rank: int
    status: str  # a rank's own, `stalled`, or `slow` for a straggler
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
    stall: Stall | None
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
    info: Mapping[str, Any]
    charts: RunCurves
    counts: Mapping[str, float]  # the steps and epochs so far, where known
    score: Score | None
    in_place_of_loss: str | None  # for a workload that does not train, its first metric
    trends: Mapping[str, list[float]]  # a few values of each of the job's metrics, from start to end
    latest: Mapping[str, float]  # the last value of each metric
    ranks: list[RankRow]
    rank: int  # whose latest values, sample and log these are
    sample: Mapping[str, Any]
    log: list[str]


def _in_place_of_loss(state: RunState) -> str | None:
    if state.spec.is_scraped or "loss" in state.series_names:
        return None
    return next((name for name in state.series_names if follows_training(name) and not is_held_out(name)), None)


def _rank_row(rank: Rank, slow: bool) -> RankRow:
    attempt = rank.attempt
    cause = attempt.outcome.cause if attempt.outcome else None
    host = attempt.supervisor.host if attempt.supervisor else ""
    return RankRow(
        attempt.rank,
        "stalled" if rank.stalled else "slow" if slow else rank.status,
        host,
        attempt.number,
        rank.progress,
        None if rank.stalled else rank.rate,
        attempt.sample.get("ram_bytes"),
        attempt.sample.get("gpu_bytes"),
        cause.message if cause else "",
    )


class RunSource:
    """Makes a run's snapshots. The screen may set `wanted`, `axis` and `rank` at any time, for the next read."""

    def __init__(self, folder: RunFolder, *, logs: bool = True) -> None:
        self.wanted: Collection[str] | None = MAIN_CHARTS  # None is every metric
        self.axis: Axis = "time"
        self.rank = 0
        self._reader, self._with_logs = RunReader(folder), logs
        self.folder, self.spec = folder, self._reader.spec
        self._asked: object = None
        self._curves = CurveReader()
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
        wanted, axis, rank = asked = (self.wanted, self.axis, self.rank)
        logged = self._with_logs and self._follow_log(rank)
        if not (self._reader.changed or logged or state.live or asked != self._asked):
            return None
        self._asked = asked
        own, score = state.ranks[rank].attempt, score_of(state)
        own_metrics = [name for name in own.series if name not in (*SAMPLED, "fps")]
        if len(own_metrics) > MOST_TRENDS:  # the score of each class gives way
            own_metrics = sorted(own_metrics, key=class_scores(own_metrics).__contains__)[:MOST_TRENDS]
        return RunSnapshot(
            folder=state.folder,
            spec=state.spec,
            status=state.status,
            live=state.live,
            supervised=state.supervised,
            stopping=state.live and state.folder.stop_file.exists(),
            stall=state.stall,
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
            info=state.info,
            charts=self._curves.read(state, None if wanted is None else self._names(state, wanted, score), axis),
            counts=counts_of(state),
            score=score,
            in_place_of_loss=_in_place_of_loss(state),
            trends={name: own.series[name].outline(TREND_POINTS) for name in own_metrics if self._with_logs},
            latest={name: held.total.last for name, held in own.series.items()},
            ranks=[_rank_row(each, each.attempt.rank in state.stragglers) for each in state.ranks],
            rank=rank,
            sample=dict(own.sample),
            log=self._log,
        )

    @staticmethod
    def _names(state: RunState, wanted: Collection[str], score: Score | None) -> set[str]:
        """With the score, and what shares a wanted chart or takes its place."""
        twins = (held_out_twin(name, state.series_names) for name in wanted if follows_training(name))
        stand_in = CPU if GPU in wanted and state.gpu_memory[0] is None else None
        return {*wanted, *filter(None, (*twins, stand_in, _in_place_of_loss(state), score and score["name"]))}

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
