"""What holds a training loop back."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from segtui.profiling.script.split import Split
from segtui.record.schema.profile import ProfileVerdict
from segtui.units import format_duration

INPUT_SHARE, LOST_SHARE = 0.3, 0.35  # of the time since the first step
SLOW_RANK_SHARE, SLOW_RANK_STEPS = 0.25, 5  # of a step, and the fewest steps that can show it


@dataclass(frozen=True)
class Judgement:
    name: ProfileVerdict | None
    reason: str
    slow: Split | None = None


def _slow_rank(splits: Sequence[Split]) -> Judgement | None:
    """Ranks all take equally long over a step, as they wait for one another. So compare what each does alone."""
    if len(splits) < 2 or min(split.timed_steps for split in splits) < SLOW_RANK_STEPS:
        return None
    slow = max(splits, key=lambda split: split.own_s)
    others = statistics.median(split.own_s for split in splits if split is not slow)
    if slow.own_s - others < SLOW_RANK_SHARE * slow.in_steps_s / slow.timed_steps:
        return None
    reason = (
        f"Rank {slow.rank or 0} takes {format_duration(slow.own_s)} over its own part of a step, and the others "
        f"{format_duration(others)}, so they wait for it."
    )
    return Judgement("slow-rank", reason, slow)


def judge(splits: Sequence[Split]) -> Judgement:
    if not splits:
        return Judgement(None, "The first step pays for start-up and is not timed, and there has been no second.")
    if slow := _slow_rank(splits):
        return slow
    in_steps = sum(split.in_steps_s for split in splits)
    whole = in_steps + sum(split.validation_s + split.between_s for split in splits)
    data = sum(split.parts["data_s"] for split in splits)
    rest = sum(max(split.parts["rest_s"] - split.collective_s, 0) for split in splits)
    lost = rest + whole - in_steps
    if data / whole >= INPUT_SHARE and data >= lost:
        return Judgement("input-bound", f"{data / in_steps:.0%} of each step is spent waiting for data.")
    if lost / whole >= LOST_SHARE:
        work = "validation, saving, logging or other work between steps"
        work = "work outside the model, such as reading and saving" if splits[0].predicts else work
        return Judgement("outside-steps", f"{lost / whole:.0%} of the time goes to {work}.")
    if splits[0].predicts:
        work = "the model" if splits[0].data_source is None else "the model, and to what is done with its outputs"
        return Judgement("compute-bound", f"{1 - (data + lost) / whole:.0%} of the time goes to {work}.")
    reason = f"{1 - (data + lost) / whole:.0%} of the time goes to the forward and backward passes and the optimiser."
    if splits[0].data_source is None:
        reason += " No loader was seen, so any reading of data counts as part of the forward pass."
    return Judgement("compute-bound", reason)
