"""A rank's time, part by part, from what its hooks timed and what its stack samples add."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from segtui.inject.frames import COLLECTIVE, LOADER, VALIDATION
from segtui.inject.timeline import STEP_PARTS
from segtui.profiling.script.reports import Report

TIMED, SAMPLED = "timed", "sampled"
FEWEST_SAMPLES = 20
LEAST_SAMPLED_SHARE = 0.03  # less than this is a sample or two, and says nothing beside a timed loader


@dataclass(frozen=True)
class Split:
    """Sums over the steps after the first."""

    rank: int | None
    steps: int  # all of them
    timed_steps: int
    samples: float
    parts: dict[str, float]  # by STEP_PARTS
    data_source: str | None  # how the data wait is known, if it is
    first_wait_s: float
    validation_s: float
    between_s: float
    collective_s: float
    predicts: bool

    @property
    def in_steps_s(self) -> float:
        return sum(self.parts.values())

    @property
    def own_s(self) -> float:
        """A step without the parts in which ranks wait for one another."""
        return max(self.in_steps_s - self.parts["backward_s"] - self.collective_s, 0) / max(self.timed_steps, 1)


def _move(parts: dict[str, float], seconds: float, holders: Sequence[str]) -> float:
    """Take time that the samples explain out of the parts that held it for want of a better guess."""
    taken = 0.0
    for name in holders:
        share = min(parts[name], seconds - taken)
        parts[name] -= share
        taken += share
    return taken


def split_of(reports: Sequence[Report]) -> Split:
    """`reports` are of one rank, and of several processes if the command trains more than once."""
    unit = reports[0].unit or "steps"
    timed: Counter[str] = Counter()
    sampled: Counter[str] = Counter()
    for report in reports:
        timed.update(report.timed)
        sampled.update(report.activities)
    parts: dict[str, float] = {name: timed[name] for name in STEP_PARTS}
    samples, validation_s = timed["samples"], float(timed["validation_data_s"] + timed["validation_s"])
    if unit == "validation_batches":  # a job that only predicts: its batches are its steps
        parts = dict.fromkeys(STEP_PARTS, 0.0) | {"data_s": timed["validation_data_s"]}
        parts["forward_s"], samples, validation_s = timed["validation_s"], timed["validation_samples"], 0
    holders = ["forward_s", "rest_s"]
    if unit == "calls":
        parts = dict.fromkeys(STEP_PARTS, 0.0) | {"forward_s": timed["call_s"], "rest_s": timed["between_calls_s"]}
        samples, holders = timed["call_samples"], ["rest_s"]
    whole_s = sum(parts.values()) + validation_s + timed["between_s"]
    enough = sum(report.stack_samples for report in reports) >= FEWEST_SAMPLES
    seen = {name: seconds / sampled.total() * whole_s for name, seconds in sampled.items() if enough and seconds}
    source = TIMED if any(report.loader for report in reports) else None
    if timed["queued_s"] > LEAST_SAMPLED_SHARE * whole_s:  # less may be a logger's, and no loader's
        parts["data_s"] += _move(parts, timed["queued_s"], holders)
        source = TIMED
    if (waited := seen.get(LOADER, 0)) > (LEAST_SAMPLED_SHARE * whole_s if source else 0):
        moved = _move(parts, waited, holders)
        parts["data_s"] += moved
        source = SAMPLED if moved else source
    if not (timed["validation_batches"] or reports[0].predicts):
        validation_s += _move(parts, seen.get(VALIDATION, 0), holders)
    return Split(
        rank=reports[0].rank,
        steps=round(sum(report.totals[unit] for report in reports)),
        timed_steps=timed[unit],
        samples=samples,
        parts=parts,
        data_source=source,
        first_wait_s=timed["first_wait_s"],
        validation_s=validation_s,
        between_s=timed["between_s"],
        collective_s=seen.get(COLLECTIVE, 0),
        predicts=reports[0].predicts,
    )


def splits_by_rank(trainers: Sequence[Report]) -> list[Split]:
    ranks = sorted({report.rank or 0 for report in trainers})
    return [split_of([report for report in trainers if (report.rank or 0) == rank]) for rank in ranks]
