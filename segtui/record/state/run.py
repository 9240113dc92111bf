"""A whole run: its ranks and their attempts, merged. Every view of a run is drawn from this."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from segtui.record.schema.documents import Peak, RankStatus, Stall, Status
from segtui.record.state.attempt import MEASURED_BY_US, SAMPLED, AttemptState, Cause, Check
from segtui.record.state.endings import last_figures, why_lost
from segtui.record.state.series import Series
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.spec import Spec

LIVE = ("queued", "running")
STRAGGLER_SHARE = 0.5

_ADDITIVE = {*SAMPLED, *MEASURED_BY_US} - {"gpu_percent", "shm_bytes"}
_WORST_FIRST = ("running", "unsupervised", "queued", "unavailable", "failed", "lost", "stopped", "ok")


@dataclass(frozen=True)
class Progress:
    phase: str = ""
    done: float | None = None
    total: float | None = None
    unit: str = ""
    eta_s: float | None = None
    eta_of_phase: bool = False
    step: int | None = None  # as the hooks count them, whatever the script's own bar counts

    @property
    def left(self) -> str:
        """The words that follow the time left."""
        return "left in this epoch" if self.eta_of_phase else "left"

    @property
    def count(self) -> str:
        """Such as "3/10 items". One that is partly done is not counted."""
        total = "" if self.total is None else f"/{self.total:,.0f}"
        done = self.done if self.fraction == 1 else (self.done or 0) // 1
        return f"{done:,.0f}{total} {self.unit}".strip()

    @property
    def counts(self) -> list[str]:
        """The bar's own count and the step. Where the count is that of the steps, it is said once."""
        step = [] if self.step is None else [f"step {self.step:,}"]
        if self.done is None or (step and self.total is None and not self.unit):
            return step
        return [self.count, *step]

    @property
    def fraction(self) -> float | None:
        return min(max((self.done or 0) / self.total, 0), 1) if self.total else None


@dataclass(frozen=True)
class Rank:
    """A rank's latest attempt."""

    attempt: AttemptState
    status: RankStatus

    @property
    def working(self) -> bool:
        return self.status in ("running", "unsupervised")

    @property
    def stalled(self) -> bool:
        return self.working and "stall" in self.attempt.warnings

    @property
    def rate(self) -> float | None:
        """Items a second over the whole attempt."""
        return self.attempt.rate_sum / self.attempt.rate_seconds if self.attempt.rate_seconds else None

    @property
    def progress(self) -> Progress:
        state = self.attempt
        phase = state.phases[-1][1] if state.phases else ""
        moving = self.working and not self.stalled
        eta_s = state.eta_s if moving else None
        return Progress(phase, state.done, state.total, state.unit, eta_s, state.eta_of_phase, state.training.step)


@dataclass(frozen=True)
class RunState:
    """The run as of one `RunReader.poll`. It shares its attempts with the reader: use it before the next poll."""

    folder: RunFolder
    spec: Spec
    attempts: list[AttemptState]
    ranks: list[Rank]
    now: float
    _merged: dict[str, Series] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def id(self) -> str:
        return self.folder.id

    @cached_property
    def _worst(self) -> Rank:
        """Of several failed ranks, the first that did more than notice the loss of another."""

        def order(rank: Rank) -> tuple[int, bool, float]:
            cause = rank.attempt.outcome.cause if rank.attempt.outcome and rank.status == "failed" else None
            ended = (rank.attempt.ended or 0) if cause else 0
            return _WORST_FIRST.index(rank.status), cause is not None and cause.kind == "rank-lost", ended

        return min(self.ranks, key=order)

    @property
    def status(self) -> Status:
        return "running" if self._worst.status == "unsupervised" else self._worst.status

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def supervised(self) -> bool:
        return all(rank.status != "unsupervised" for rank in self.ranks)

    @property
    def stall(self) -> Stall | None:
        """Set for as long as a working rank has stalled."""
        attempt = next((rank.attempt for rank in self.ranks if rank.stalled), None)
        return {"message": attempt.warnings["stall"], "at": attempt.info.get("stalled_at")} if attempt else None

    @property
    def cause(self) -> Cause | None:
        attempt = self._worst.attempt
        if self.live or self.status == "ok":
            return None
        if attempt.outcome and attempt.outcome.cause:
            cause = attempt.outcome.cause
        elif self.status == "stopped":
            cause = Cause("stopped", "It was stopped on request.", "", last_figures(attempt))
        elif attempt.supervisor is None and self.spec.slurm is None and self.folder.slurm_file.exists():
            advice = "If the tasks are meant to run different things, add --procs 1, so that each is a run of its own."
            cause = Cause("lost", "Its Slurm task never joined this run.", advice)
        else:
            cause = Cause("lost", *why_lost(attempt, self.spec, self.id), last_figures(attempt))
        where = f"Rank {attempt.rank}: " if len(self.ranks) > 1 and not cause.message.startswith("Rank ") else ""
        return replace(cause, message=where + cause.message)

    @property
    def exit_code(self) -> int | None:
        """The job's own."""
        outcome = self._worst.attempt.outcome
        return outcome.exit_code if outcome and not self.live else None

    @property
    def started(self) -> float | None:
        return min((attempt.started for attempt in self.attempts if attempt.started), default=None)

    def _until(self, attempt: AttemptState) -> float:
        rank = self.ranks[attempt.rank]
        working = rank.attempt is attempt and rank.working
        return max(self.now, attempt.updated) if working else attempt.ended or attempt.updated

    @property
    def duration_s(self) -> float | None:
        """Time in which any rank was working: the queue and the gap before a resume are left out."""
        total = covered = 0.0
        spans = sorted((attempt.started, self._until(attempt)) for attempt in self.attempts if attempt.started)
        for start, end in spans:
            total += max(end - max(start, covered), 0)
            covered = max(covered, end)
        return round(total, 3) if spans else None

    @cached_property
    def info(self) -> dict[str, Any]:
        """`device`, `hardware`, `versions`, a sweep's `variants` and `comparison`, and whatever else the job said."""
        ordered = sorted(self.attempts, key=lambda attempt: (-attempt.rank, attempt.number))
        return {key: value for attempt in ordered for key, value in attempt.info.items()}

    @property
    def device(self) -> str:
        return str(self.info.get("device") or self.spec.device)

    @property
    def sample(self) -> dict[str, Any]:
        """The first sampled rank's latest figures (see docs/reference/files.md)."""
        return next((rank.attempt.sample for rank in self.ranks if rank.attempt.sample), {})

    @cached_property
    def results(self) -> dict[str, Any]:
        each = [rank.attempt.results for rank in self.ranks]
        merged = {key: value for results in reversed(each) for key, value in results.items()}
        for key in self.spec.summed:
            if values := [results[key] for results in each if isinstance(results.get(key), int | float)]:
                merged[key] = sum(values)
            elif lists := [results[key] for results in each if isinstance(results.get(key), list)]:
                merged[key] = [entry for entries in lists for entry in entries]
            elif tables := [results[key] for results in each if isinstance(results.get(key), dict)]:
                merged[key] = {name: sum(one.get(name, 0) for one in tables) for table in tables for name in table}
        return merged

    @property
    def checks(self) -> list[Check]:
        """A check passes only if it does on every rank."""
        merged: dict[str, Check] = {}
        for rank in self.ranks:
            for name, check in rank.attempt.checks.items():
                if name not in merged or (merged[name].passed and not check.passed):
                    where = f"Rank {rank.attempt.rank}: " if len(self.ranks) > 1 else ""
                    merged[name] = Check(name, check.passed, where + check.message, check.skipped)
        return list(merged.values())

    @property
    def warnings(self) -> list[str]:
        found = list(dict.fromkeys(text for rank in self.ranks for text in rank.attempt.warnings.values()))
        if lost := self.lost_events:
            found.append(f"{lost:,} telemetry events were dropped or damaged; the rest of the record is whole.")
        if not self.supervised:
            found.append("The supervisor has died. The job goes on, but memory, limits and its exit are not watched.")
        return found

    @property
    def lost_events(self) -> int:
        return sum(attempt.dropped + attempt.damaged for attempt in self.attempts)

    @property
    def artifacts(self) -> list[Path]:
        names = dict.fromkeys(name for attempt in self.attempts for name in attempt.artifacts)
        return [self.folder.path / name for name in names]

    @property
    def previews(self) -> list[tuple[Path, str]]:
        """Overlay pictures and their captions, oldest first."""
        captions = {name: caption for attempt in self.attempts for name, caption in attempt.previews}
        return [(self.folder.path / name, caption) for name, caption in captions.items()]

    @property
    def phases(self) -> list[tuple[float, str]]:
        """When each phase of rank 0 began."""
        return [(t, name) for attempt in self.attempts if attempt.rank == 0 for t, name in attempt.phases]

    @property
    def progress(self) -> Progress:
        each = [rank.progress for rank in self.ranks]
        counted = [progress for progress in each if progress.total is not None]
        if len(each) == 1 or not counted:
            return each[0]
        unit = counted[0].unit
        counted = [progress for progress in counted if progress.unit == unit]
        waits = [rank.progress.eta_s for rank in self.ranks if rank.status in (*LIVE, "unsupervised")]
        return Progress(
            counted[0].phase,
            sum(progress.done or 0 for progress in counted),
            sum(progress.total or 0 for progress in counted),
            unit,
            max(wait or 0 for wait in waits) if waits and None not in waits else None,  # the slowest rank ends the run
            any(progress.eta_of_phase for progress in counted),
            each[0].step,
        )

    @cached_property
    def stragglers(self) -> set[int]:
        """Working ranks at under half the median rank's rate."""
        rates = sorted(rank.rate for rank in self.ranks if rank.rate)
        slow = STRAGGLER_SHARE * rates[len(rates) // 2] if rates else 0
        return {rank.attempt.rank for rank in self.ranks if rank.working and rank.rate and rank.rate < slow}

    @property
    def series_names(self) -> list[str]:
        return list(dict.fromkeys(name for attempt in self.attempts for name in attempt.series))

    def series(self, name: str) -> Series | None:
        """A metric or sampled figure over the whole run. Memory and FPS add up over ranks; others are pooled."""
        holders = [attempt for attempt in self.attempts if name in attempt.series]
        if len(holders) <= 1:
            return holders[0].series[name] if holders else None
        if name not in self._merged:
            if name in _ADDITIVE and len({attempt.rank for attempt in holders}) > 1:
                self._merged[name] = Series.summed([(held.series[name], self._until(held)) for held in holders])
            else:
                self._merged[name] = Series.pooled(held.series[name] for held in holders)
        return self._merged[name]

    @property
    def gpu_memory(self) -> tuple[Series | None, str]:
        """The best GPU memory figure and its scope: `process`, `torch` (its allocator) or `device` (all users)."""
        scope = self.sample.get("gpu_scope")
        if scope != "process" and (own := self.series("torch_reserved_bytes")):
            return own, "torch"
        return self.series("gpu_bytes"), str(scope or "")

    @property
    def peak(self) -> Peak:
        return {"ram_bytes": _highest(self.series("ram_bytes")), "gpu_bytes": _highest(self.gpu_memory[0])}

    @property
    def mean_fps(self) -> float | None:
        """All ranks' items over the longest measured time: a rank that ended early adds no speed after that."""
        seconds = max(rank.attempt.rate_seconds for rank in self.ranks)
        return sum(rank.attempt.rate_sum for rank in self.ranks) / seconds if seconds else None


def _highest(series: Series | None) -> int | None:
    return round(series.total.max) if series and series.total.finite else None
