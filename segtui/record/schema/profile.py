"""The shape of a script's profile in a result, and of the stacks of a live run."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any, Literal, TypedDict

ProfileVerdict = Literal["input-bound", "compute-bound", "slow-rank", "outside-steps"]


class CodeLine(TypedDict):
    file: str
    line: int
    function: str
    code: str


class StalledAt(CodeLine):
    role: str
    pid: int


class HotLine(CodeLine):
    share: float  # of the training thread's time
    in_worker: bool


class RankProfile(TypedDict):
    rank: int
    steps: int
    step_s: float | None
    own_s: float | None  # without the backward pass and collectives, in which ranks wait for one another
    data_wait_share: float | None


class Operator(TypedDict):
    name: str
    calls: float  # in a step
    step_s: float
    share: float  # of all operators' time


class Layer(TypedDict):
    """Without the layers inside it."""

    name: str
    forward_s: float
    backward_s: float
    share: float


class Traced(TypedDict, total=False):
    """From a few steps under `torch.profiler`. The costliest come first."""

    operators: list[Operator] | None  # None until they have been asked for
    layers: list[Layer]  # none in a compiled model
    traced_steps: int
    trace: str | None  # the file


class Profile(Traced):
    steps: int
    counted: str  # what a step is
    step_s: float | None  # the mean, without the first
    steps_per_s: float | None
    samples_per_s: float | None
    data_wait_share: float | None
    data_wait_source: str | None  # timed or sampled
    parts_s: dict[str, float | None]  # of one step
    outside_s: dict[str, float]  # in all
    startup_s: float | None
    epoch_steps: int | None
    loader: dict[str, Any] | None
    lr: float | None
    device: str | None
    verdict: ProfileVerdict | None
    reason: str
    hot_lines: list[HotLine]
    advice: list[str]
    ranks: list[RankProfile]
    slow_rank: int | None


class ThreadStack(TypedDict):
    name: str
    frames: list[CodeLine]  # the innermost first


class ProcessStack(TypedDict):
    pid: int
    role: str
    at: CodeLine | None  # the innermost line of the user's own code
    waiting: bool  # for another process of the job
    threads: list[ThreadStack]
    problem: str | None  # why there are no threads


def line_name(line: CodeLine) -> str:
    where = f"{PurePath(line['file']).name}:{line['line']}"
    return where if line["function"] == "<module>" else f"{where} in {line['function']}"
