"""The shape of a run's result and of a comparison: the JSON that scripts depend on.

Fields may be added, but never renamed or removed. One that an older release did not write is `NotRequired`.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict

from segtui.errors import CauseKind
from segtui.record.schema.profile import StalledAt

Ending = Literal["ok", "failed", "stopped", "unavailable"]  # what a supervisor records
Status = Literal["queued", "running", "lost", Ending]
RankStatus = Literal["unsupervised", Status]  # the job has outlived its supervisor
SpeedVerdict = Literal["faster", "slower", "no clear difference"]
QualityVerdict = Literal["better", "worse", "no clear difference"]


class Failure(TypedDict):
    kind: CauseKind
    message: str
    advice: str


class ResultCause(Failure):
    last: dict[str, Any]  # the figures measured just before the end


class ResultProgress(TypedDict):
    phase: str
    done: float | None
    total: float | None
    unit: str
    eta_s: float | None
    eta_of_phase: NotRequired[bool]  # the time left is that of this epoch, as their number is not known
    step: NotRequired[int | None]  # the optimiser steps so far, where the hooks count them


class Stall(TypedDict):
    message: str
    at: StalledAt | None


class Peak(TypedDict):
    ram_bytes: int | None
    gpu_bytes: int | None


class MetricSummary(TypedDict, total=False):
    """Empty for a loss or speed that was never reported."""

    first: float | str  # NaN and the infinities are strings, as strict JSON has no such numbers
    last: float | str
    min: float | None
    max: float | None
    mean: float | None
    count: int
    nonfinite: int


class Score(TypedDict):
    """The metric by which a run's model is judged. The step and the epoch are null where the job gave none."""

    name: str
    higher_is_better: bool
    last: float | str
    best: float | None
    best_step: int | None
    best_epoch: float | None


class ResultCheck(TypedDict):
    name: str
    passed: bool
    message: str
    skipped: NotRequired[bool]  # present, and true, if the check could not be made


class Ratio(TypedDict):
    """A variant's figure over the baseline's, with the ends of its 95% interval."""

    ratio: float | None
    low: float | None
    high: float | None


class ComparedFigure(Ratio):
    value: float | None


class ImageChange(TypedDict):
    image: str
    baseline: float
    score: float
    gain: float


class Gain(TypedDict):
    """An evaluation's score less the baseline's, on the same images, with the ends of its 95% interval."""

    gain: float
    low: float | None
    high: float | None


class ObjectGain(Gain):
    baseline: float
    score: float
    verdict: QualityVerdict


class Paired(Gain):
    objects: NotRequired[dict[str, ObjectGain]]  # by the name of each leading score of objects
    by: NotRequired[str]  # "image", or "case" where those are volumes
    images: int
    images_better: int
    images_worse: int
    gained: list[ImageChange]  # the largest first
    lost: list[ImageChange]


class Quality(ComparedFigure):
    verdict: NotRequired[QualityVerdict | None]
    last: NotRequired[float | None]  # of a script's metric. `value` is one of these two.
    best: NotRequired[float | None]
    paired: NotRequired[Paired]


class Speed(TypedDict):
    value: float | None
    low: float | None
    high: float | None


class ComparisonRow(Ratio):
    """One variant. Its own `ratio`, `low` and `high` are those of its speed."""

    label: str
    options: dict[str, Any]
    settings: NotRequired[dict[str, Any]]  # those of its script in which the variants differ
    runs: list[str]
    status: Status
    cause: Failure | None
    processes: int
    planned: int
    speed: Speed
    verdict: SpeedVerdict | None
    withheld: str | None
    ram_bytes: ComparedFigure
    gpu_bytes: ComparedFigure
    quality: Quality
    figures: dict[str, Any]


class SpeedMeasure(TypedDict):
    name: str
    higher_is_faster: bool
    unit: str | None


class QualityMeasure(TypedDict):
    name: str
    higher_is_better: NotRequired[bool]
    best: NotRequired[bool]  # the best value of each run is compared, and not the last
    leads: NotRequired[bool]  # it is what the comparison is about, and comes before the speed


class Gate(TypedDict):
    allowed: float
    passed: bool
    message: str


class Comparison(TypedDict):
    speed: SpeedMeasure
    quality: QualityMeasure
    baseline: int | None  # an index into `rows`
    rows: list[ComparisonRow]
    notes: list[str]
    warnings: list[str]
    recommendation: str | None
    gate: Gate | None


class SweepVariant(TypedDict):
    label: str
    options: dict[str, Any]
    status: Status
    runs: list[dict[str, Any]]  # a few fields of each run's result


class Code(TypedDict):
    """Each field is None where it is not known."""

    commit: str | None
    dirty: bool | None
    diff: str | None  # the path of the diff of tracked files
    diff_sha256: str | None
    script_sha256: str | None


class Result(TypedDict):
    schema: int
    id: str
    dir: str
    name: str
    workload: str
    device: str
    status: Status
    supervised: bool
    stall: NotRequired[Stall | None]
    cause: ResultCause | None
    exit_code: int | None
    created: float
    started: float | None
    duration_s: float | None
    progress: ResultProgress
    peak: Peak
    ram_kind: str | None
    fps_unit: str | None
    gpu_scope: str | None
    metrics: dict[str, MetricSummary]
    results: dict[str, Any]
    headline: dict[str, Any]
    score: NotRequired[Score | None]
    trainings: NotRequired[list[Score | None]]  # the score of each, only of a command that trains more than once
    checks: list[ResultCheck]
    warnings: list[str]
    artifacts: list[str]
    options: dict[str, Any]
    hardware: dict[str, Any]
    versions: dict[str, Any]
    code: NotRequired[Code]
    parent: str | None
    ranks: int
    attempts: int
    lost_events: int
    variants: NotRequired[list[SweepVariant]]  # only of a sweep
    comparison: NotRequired[Comparison | None]


def kind_of(cause: Failure | None) -> CauseKind | None:
    return cause["kind"] if cause else None
