"""One short run of the user's script, which the hooks halt between two steps and which is then killed."""

from __future__ import annotations

import contextlib
import math
import re
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from segtui.config.braces import fill
from segtui.errors import InputError
from segtui.inject import ORDER_FILE, STARTED_SUFFIX
from segtui.profiling.guard.changes import Changes
from segtui.profiling.guard.guard import guarded
from segtui.profiling.script.environment import command_environment
from segtui.profiling.script.profile import build_profile
from segtui.profiling.script.reports import Report, Reports
from segtui.profiling.trial import ERROR, GPU, GPU_FULL, RAM, RAM_FULL, Trial, kill, outside_the_run, watch
from segtui.record.schema.profile import Profile
from segtui.record.storage.files import write_json
from segtui.units import format_duration
from segtui.worker.job import Job
from segtui.workloads.probe.options import ProbeOptions

POLL_S = 0.1
UNHOOKED_S = 0.25  # well under the time that torch takes to import once its library is loaded
OTHER_RANKS_S = 2.0  # once one has halted, another may be left waiting for it
UNHOOKED_ADVICE = (
    "The probe needs a torch script in Python 3.8 or newer, and reaches it through PYTHONPATH. Add to that variable "
    "instead of replacing it, as in PYTHONPATH=$PYTHONPATH:src, and leave out Python's -I, -E and -S."
)
# What a write fails with, in Python and in SQLite, when the guard is in its way.
REFUSED = re.compile(
    "Read-only file system|Permission denied|Operation not permitted|Value too large for defined|cross-device link"
    "|readonly database|unable to open database"
)


class ScriptFailed(SystemExit):
    """The worker exits with the script's code, and the supervisor reads the cause from the log as for any command."""

    def __init__(self, code: int, said: str | None) -> None:
        super().__init__(128 - code if code < 0 else code)
        self._said = said

    def __str__(self) -> str:
        return self._said.splitlines()[-1] if self._said else f"it exited with code {self.code}."


@dataclass(frozen=True)
class Measured:
    lead: Report  # of the first rank
    profile: Profile
    reports: list[Report]  # of every process
    changes: Changes = field(default_factory=Changes)

    @property
    def step_times(self) -> list[float]:
        """Workers hand over their batches in bursts, so the steps of one round of them are averaged."""
        times, width = self.lead.probe["step_times"], max((self.lead.loader or {}).get("num_workers", 0), 1)
        rounds = [statistics.fmean(times[at : at + width]) for at in range(0, len(times) - width + 1, width)]
        return rounds or [statistics.fmean(times)]


class Script:
    def __init__(self, options: ProbeOptions, job: Job, size: int | None, order: Mapping[str, Any]) -> None:
        self._options, self._job, self._size = options, job, size
        self._order = {"steps": options.steps, "time_limit_s": options.time_limit_s, **order}
        self._halted = self._steps = self._search_due = 0.0

    def _run(self, wait: Callable[[psutil.Popen, set[psutil.Process]], None]) -> int | None:
        """Returns its exit code if it ended by itself."""
        command = fill(self._options.command, {} if self._size is None else {"batch_size": self._size})
        command = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        with (
            tempfile.TemporaryDirectory(dir=self._job.artifacts, prefix=".probe-", ignore_cleanup_errors=True) as name,
            guarded(self._options.find_guard(), [Path(name)]) as self._guard,
        ):
            self._reports, family = Reports(Path(name)), set[psutil.Process]()
            write_json(self._reports.folder / ORDER_FILE, {**self._order, "stand_ins": self._guard.stand_ins})
            environment = command_environment(outside_the_run(), self._job.spec.device, self._reports.folder)
            environment |= self._guard.environment
            # Python's tracker frees what the killed workers held, and would call that a leak.
            filters = (environment.get("PYTHONWARNINGS"), "ignore:resource_tracker")
            environment["PYTHONWARNINGS"] = ",".join(filter(None, filters))
            self._started = self._stepped = time.time()
            with psutil.Popen(self._guard.command(command), cwd=self._options.cwd, env=environment) as job:
                self._process = job
                try:
                    wait(job, family)
                    code = job.poll()
                finally:
                    kill(job, family)
            self._reports.poll()
            self._last_python = self._reports.last_python
            first_step = min(filter(None, (each.first_step for each in self._reports.all)), default=None)
            # Where some writes were refused, the rest may be half of something, such as a cache that is marked as done.
            self._changes = Changes(self._guard.kind == "overlay", first_step)
            for mirror in self._guard.mirrors:
                self._changes.settle(mirror)
        return code

    def _refuse_unhooked(self) -> None:
        """A Python that the hooks did not reach would train to its end, so it is caught as it loads torch."""
        with contextlib.suppress(psutil.Error):
            family = {each.pid: each for each in (self._process, *self._process.children(recursive=True))}
            for pid, member in family.items():
                if (self._reports.folder / f"{pid}{STARTED_SUFFIX}").exists():
                    continue
                if not (member.ppid() in family and _has_torch(member.ppid())) and _has_torch(pid):  # not a fork
                    raise InputError(
                        "A Python in the command loaded torch without the hooks, so nothing would have ended it.",
                        UNHOOKED_ADVICE,
                    )

    def _done(self) -> bool:
        self._reports.poll()
        self._guard.require_room()
        if time.monotonic() >= self._search_due and not self._steps:
            self._refuse_unhooked()
            self._search_due = time.monotonic() + UNHOOKED_S
        trainers, now = self._reports.trainers, time.time()
        steps = sum(each.totals["steps"] + each.totals["backwards"] for each in trainers)
        if steps != self._steps:
            self._steps, self._stepped = steps, now
        if any(each.probe.get("halted") for each in self._reports.all):
            self._halted = self._halted or now
            return all(each.probe.get("halted") for each in trainers) or now - self._halted > OTHER_RANKS_S
        if off := next((each.off["step timing"] for each in self._reports.all if "step timing" in each.off), None):
            raise InputError(f"The hooks failed in this script, so it can't be probed: {off}.")
        if now - self._stepped > self._options.start_limit_s:
            said = f"The script took no training step for {format_duration(self._options.start_limit_s)}."
            raise InputError(said, "Raise start_limit_s, or see where it is with `segtui run` and `segtui stack`.")
        return False

    def _failure(self, code: int) -> ScriptFailed | InputError:
        said = next((each.error for each in self._reports.all if each.error), None)
        said, kind = said or (self._last_python and self._last_python.error) or None, self._guard.kind
        if said and kind != "off" and (REFUSED.search(said) or (kind == "read-only" and "FileNotFound" in said)):
            other = "Try --set guard=read-only. Failing that, give" if kind == "overlay" else "Give"
            return InputError(
                f"The script failed under the {kind} guard, which may be why: {said.splitlines()[-1]}",
                f"{other} it another output folder and probe it unguarded, with --set guard=off.",
            )
        return ScriptFailed(code, said)

    def _measured(self) -> Measured:
        everyone = self._reports.all
        timed = [each for each in self._reports.trainers if each.probe.get("step_times")]
        if timed and (profile := build_profile(self._reports, None)):
            # Set afterwards: start-up always outweighs a probe's few steps, which calls for no advice.
            profile["startup_s"] = first - self._started if (first := timed[0].first_step) else None
            return Measured(min(timed, key=lambda each: each.rank or 0), profile, everyone, self._changes)
        if not everyone:
            said = "The command ran to its end, and no Python in it imported torch under the hooks."
            raise InputError(said, UNHOOKED_ADVICE)
        raise InputError("The script ran to its end with fewer than two training steps, so there is nothing to time.")

    def measure(self, watched: Callable[[Report], None] | None = None) -> Measured:
        """Memory is left to the supervisor, since reading it often would slow the steps."""

        def wait(job: psutil.Popen, family: set[psutil.Process]) -> None:
            while job.poll() is None and not self._done():
                if watched and (trainers := self._reports.trainers):
                    watched(min(trainers, key=lambda each: each.rank or 0))
                time.sleep(POLL_S)

        if code := self._run(wait):
            raise self._failure(code)
        return self._measured()

    def try_size(self, ram_room: int, deadline: float) -> tuple[Trial, Measured | None]:
        """A trial that outgrows `ram_room` is killed at once, before the run's own limit or the kernel would notice."""
        size, stopped_by, peak = self._size or 0, None, 0

        def wait(job: psutil.Popen, family: set[psutil.Process]) -> None:
            nonlocal stopped_by, peak
            with contextlib.suppress(OSError):  # should RAM run out after all, the kernel is to kill this first
                Path(f"/proc/{job.pid}/oom_score_adj").write_text("1000")
            stopped_by, peak, _ = watch(job, family, ram_room, deadline, self._done)

        code = self._run(wait)
        if stopped_by or code:
            errors = "\n".join(each.error or "" for each in self._reports.all)
            stopped_by = stopped_by or _lack_of_memory(errors, code)
            return Trial(size, stopped_by or ERROR, error=None if stopped_by else self._failure(code or 1)), None
        try:
            measured = self._measured()
        except InputError as error:
            return Trial(size, ERROR, error=error), None
        found = measured.lead.probe
        if (peak := max(peak, found["ram_bytes"])) > ram_room:  # its own high-water mark misses no spike
            return Trial(size, RAM), None
        fullest = max((each.probe for each in measured.reports), key=lambda probe: probe.get("gpu_bytes") or -math.inf)
        return Trial(
            size,
            step_s=statistics.median(measured.step_times),
            ram_bytes=peak,
            gpu_bytes=fullest.get("gpu_bytes"),
            gpu_room_bytes=fullest.get("gpu_room_bytes"),
            dataset_size=found["dataset_size"],
        ), measured


def _has_torch(pid: int) -> bool:
    """Only Linux says."""
    try:
        return b"libtorch_python" in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return False


def _lack_of_memory(errors: str, code: int | None) -> str | None:
    if GPU_FULL.search(errors) or "OutOfMemoryError" in errors:
        return GPU
    killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL) or "killed by signal: Killed" in errors
    return RAM if killed or RAM_FULL.search(errors) or "MemoryError" in errors else None
