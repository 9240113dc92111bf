"""The search for the largest batch that fits.

Memory is close to linear in the batch, so after two trials the search aims at the limit and seldom overshoots it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import psutil

from segtui.errors import SegtuiError
from segtui.profiling.script.runner import Measured, Script, ScriptRun
from segtui.profiling.trial import ERROR, GPU, RAM, TIME, Trial
from segtui.record.state.reader import read_run
from segtui.units import format_bytes, format_duration, format_number
from segtui.worker.job import Job

CLOSE_ENOUGH = 0.02  # a large batch is not worth a process for each last sample
KILL_LAG_BYTES = 20_000_000  # what a trial can add between crossing its share and being killed
TRIAL_RESULTS = ("batch_size", "fits", "samples_per_s", "estimate_s", "ram_bytes", "gpu_bytes", "stopped_by")


@dataclass(frozen=True)
class Search:
    trial_order: Mapping[str, Any]  # what a trial changes in the script's order, to take fewer steps
    total_steps: Callable[[int, Measured], int | None]  # of the whole plan, given a size that fits and its trial
    largest: int
    margin: float
    time_limit_s: float
    dataset_size: int | None = None

    @property
    def largest_wanted(self) -> int:
        return min(self.largest, self.dataset_size or self.largest)


def search_batch_size(script: Script, search: Search, job: Job) -> Script:
    """Reports `batch_search` as it goes. Returns the script at its own batch size, or the largest that fits if less."""
    wanted, capped = script.batch_size, script.ordered(cap=[job.limits.get("gpu_bytes"), search.margin])
    ram_limit = _ram_limit(job)
    spare = max(search.margin * ram_limit, psutil.Process().memory_info().rss + KILL_LAG_BYTES)
    ram_room = round(ram_limit - spare)
    deadline = time.monotonic() + min(search.time_limit_s, job.limits.get("time_s", math.inf) / 2)
    trials: list[Trial] = []
    size: int | None = min(2, wanted or 2, search.largest_wanted)  # batch norm may refuse a batch of one
    while size is not None:
        job.report.phase(f"trying a batch of {size}")
        run = ScriptRun(replace(capped.ordered(**search.trial_order), batch_size=size))
        trial, measured = run.try_size(ram_room, deadline if _fitting(trials) else math.inf)
        # An error in the first trial is a bug in the step. Later the size may cause one, as with 32-bit indices.
        if trial.error and not trials:
            raise trial.error
        steps = search.total_steps(size, measured) if measured else None
        trials.append(replace(trial, estimate_s=steps * trial.step_s) if steps and trial.step_s else trial)
        search = replace(search, dataset_size=search.dataset_size or trial.dataset_size)
        print(_describe(trial), flush=True)
        size = next_size(trials, search.largest_wanted, ram_room, ram_limit)
        late = trial.stopped_by == TIME or (size is not None and bool(_fitting(trials)) and time.monotonic() > deadline)
        limited_by = TIME if late else None if size else _limited_by(trials, search)
        job.report.results(batch_search=_summary(trials, limited_by, ram_room))
        size = None if late else size
    if not (fitting := _fitting(trials)):
        advice = "Use a smaller input or model, raise the limit, or lower margin."
        room = f" The search allows {format_bytes(ram_room)} of {format_bytes(ram_limit)} RAM." * (limited_by == RAM)
        raise SegtuiError(f"No batch fits. {_describe(trials[-1])}{room}", advice, kind="no-batch-fits")
    if limited_by == TIME:
        job.report.warn(
            "search-time", "The search ran out of time, so a larger batch may fit: raise search_time_limit_s."
        )
    speeds = ", ".join(f"{format_number(trial.samples_per_s)} at {trial.batch_size}" for trial in fitting)
    limit = {RAM: "RAM", GPU: "GPU memory", ERROR: "an error at the next size"}.get(str(limited_by), limited_by)
    found = f"The largest that fits is {fitting[-1].batch_size}, limited by {limit}. Samples a second: {speeds}."
    job.report.check("batch-size", True, found)
    largest = fitting[-1].batch_size
    if wanted and largest < wanted:
        job.report.warn("batch-size", f"The search did not reach a batch of {wanted}: the forecast is for {largest}.")
    # A capped allocator gives its cache back, as in the trials. Uncapped, the same batch may break the limit.
    return replace(capped if "gpu_bytes" in job.limits else script, batch_size=min(largest, wanted or largest))


def _ram_limit(job: Job) -> int:
    """The supervisor's figure for free RAM honours cgroups, which psutil's does not."""
    free = read_run(job.folder).info.get("ram_free_bytes") or psutil.virtual_memory().available
    return round(min(free, job.limits.get("ram_bytes", math.inf)))


def _fitting(trials: Sequence[Trial]) -> list[Trial]:
    return sorted((trial for trial in trials if trial.fits), key=lambda trial: trial.batch_size)


def next_size(trials: Sequence[Trial], largest_wanted: int, ram_room: float, ram_limit: float) -> int | None:
    """The size to try next, or None when the answer is known. Trials fit in `ram_room`; `ram_limit` ends the run."""
    fitting = _fitting(trials)
    too_large = min((trial.batch_size for trial in trials if not trial.fits), default=None)
    if not fitting:
        return (too_large or 0) // 2 or None
    best = fitting[-1].batch_size
    least = best + max(int(best * CLOSE_ENOUGH), 1)
    if best == largest_wanted or (too_large is not None and too_large <= least):
        return None
    aim = min(_reach(fitting, "ram_bytes", ram_room), _reach(fitting, "gpu_bytes", fitting[-1].gpu_room_bytes))
    if too_large is None:
        aim = min(aim, 2 * best)
    elif aim >= too_large:  # memory is not linear here, so bisect
        aim = (best + too_large) // 2
    size = min(max(int(aim), least), largest_wanted)
    return size if size <= _reach(fitting, "ram_bytes", ram_limit) else None


def _reach(fitting: Sequence[Trial], figure: str, room: float | None) -> float:
    """The batch at which `figure` would fill `room`, along the line from a much smaller trial to the largest."""
    last = fitting[-1]
    earlier = next((trial for trial in reversed(fitting) if 2 * trial.batch_size <= last.batch_size), fitting[0])
    used, used_earlier = getattr(last, figure), getattr(earlier, figure)
    if room is None or used is None or used_earlier is None or used <= used_earlier:
        return math.inf
    return last.batch_size + (room - used) * (last.batch_size - earlier.batch_size) / (used - used_earlier)


def _limited_by(trials: Sequence[Trial], search: Search) -> str:
    if failed := [trial for trial in trials if not trial.fits]:
        return str(min(failed, key=lambda trial: trial.batch_size).stopped_by)
    best = _fitting(trials)[-1].batch_size
    return {search.largest: "max_batch_size", search.dataset_size: "dataset_size"}.get(best, RAM)


def _summary(trials: Sequence[Trial], limited_by: str | None, ram_room: int) -> dict[str, Any]:
    fitting, by_size = _fitting(trials), sorted(trials, key=lambda trial: trial.batch_size)
    return {
        "largest": fitting[-1].batch_size if fitting else None,
        "fastest": max(fitting, key=lambda trial: trial.samples_per_s or 0).batch_size if fitting else None,
        "limited_by": limited_by,
        "ram_room_bytes": ram_room,
        "gpu_room_bytes": fitting[-1].gpu_room_bytes if fitting else None,
        "trials": [{name: getattr(trial, name) for name in TRIAL_RESULTS} for trial in by_size],
    }


def _describe(trial: Trial) -> str:
    if trial.fits:
        gpu = "" if trial.gpu_bytes is None else f" and {format_bytes(trial.gpu_bytes)} of GPU memory"
        speed = f"{format_duration(trial.step_s)} a step, {format_number(trial.samples_per_s)} samples/s"
        return f"A batch of {trial.batch_size} fits in {format_bytes(trial.ram_bytes)} of RAM{gpu}: {speed}."
    reasons = {RAM: "needs too much RAM.", GPU: "needs too much GPU memory.", TIME: "was cut short by the time limit."}
    return f"A batch of {trial.batch_size} {reasons.get(str(trial.stopped_by)) or f'failed: {trial.error}'}"
