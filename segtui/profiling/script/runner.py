"""One short run of a training script, in a process of its own. Both probes measure with it.

A user's script is halted by the hooks between two steps, and then killed. A driver times its own steps, and exits.
"""

from __future__ import annotations

import contextlib
import faulthandler
import math
import os
import re
import resource
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from segtui.config.braces import fill
from segtui.errors import InputError, SegtuiError, Stopped, UnavailableError
from segtui.inject import ORDER_FILE, STARTED_SUFFIX
from segtui.profiling.guard.changes import Changes
from segtui.profiling.guard.guard import GuardKind, guarded
from segtui.profiling.script.environment import command_environment
from segtui.profiling.script.profile import TRACE, build_profile, keep_trace
from segtui.profiling.script.reports import Report, Reports
from segtui.profiling.trial import ERROR, GPU, GPU_FULL, RAM, RAM_FULL, Trial, kill, watch
from segtui.record.log import ATTEMPT_DIR_VARIABLE, RUN_DIR_VARIABLE
from segtui.record.log.api import process_meter
from segtui.record.log.meter import BackgroundMeter
from segtui.record.schema.profile import Profile, Traced
from segtui.record.storage.files import write_json
from segtui.units import format_duration

POLL_S = 0.1
FEWEST_PREDICTIONS = 5  # tracing or exporting a model calls it a few times too
UNHOOKED_S = 0.25  # well under the time that torch takes to import once its library is loaded
OTHER_RANKS_S = 2.0  # once one has halted, another may be left waiting for it
EXIT_S = 20.0  # a driver's time to exit, once it has finished or been stopped. A thread that never ends would hold it.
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
        self.signal, self._said = -code if code < 0 else None, said

    def __str__(self) -> str:
        return self._said.splitlines()[-1] if self._said else f"it exited with code {self.code}."


@contextlib.contextmanager
def passing_signals_on() -> Iterator[None]:
    """The worker dies of the signal that killed the script, since an exit code can't tell the supervisor of one."""
    try:
        yield
    except ScriptFailed as failure:
        if failure.signal and isinstance(meter := process_meter(), BackgroundMeter):
            meter.close()
            # The stack and the core file that matter are the script's.
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if failure.signal != signal.SIGKILL:
                signal.signal(failure.signal, signal.SIG_DFL)
            signal.raise_signal(failure.signal)
        raise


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


@dataclass(frozen=True)
class Script:
    command: list[str] | str
    scratch: Path  # its reports go to a temporary folder in here
    order: Mapping[str, Any]  # for its observer: how many steps to take, and with what settings
    batch_size: int | None = None  # fills `{batch_size}` in the command
    cwd: Path | None = None
    device: str = "auto"
    guard: GuardKind = "off"
    start_limit_s: float = math.inf
    is_driver: bool = False  # it attaches the hooks itself, and gets the folder for its report as its last argument
    may_predict: bool = False  # one that never trains is measured as it predicts, and is no error

    def ordered(self, **order: Any) -> Script:
        return replace(self, order={**self.order, **order})


class ScriptRun:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._halted = self._steps = self._unhooked_due = 0.0
        self._changes = Changes()

    def _run(self, wait: Callable[[psutil.Popen, set[psutil.Process]], None]) -> int | None:
        """Returns its exit code if it ended by itself."""
        script = self._script
        command = fill(script.command, {} if script.batch_size is None else {"batch_size": script.batch_size})
        command = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        with (
            tempfile.TemporaryDirectory(dir=script.scratch, prefix=".probe-", ignore_cleanup_errors=True) as name,
            guarded(script.guard, [Path(name)]) as self._guard,
        ):
            self._reports, family = Reports(Path(name)), set[psutil.Process]()
            write_json(self._reports.folder / ORDER_FILE, {**script.order, "stand_ins": self._guard.stand_ins})
            environment = os.environ | self._guard.environment
            for variable in (RUN_DIR_VARIABLE, ATTEMPT_DIR_VARIABLE):  # or its calls of segtui.log would be charted
                environment.pop(variable, None)
            if script.is_driver:
                command.append(name)
            else:
                environment = command_environment(environment, script.device, self._reports.folder)
            # Python's tracker frees what the killed workers held, and would call that a leak.
            filters = (environment.get("PYTHONWARNINGS"), "ignore:resource_tracker")
            environment["PYTHONWARNINGS"] = ",".join(filter(None, filters))
            self._started = self._stepped = time.time()
            with psutil.Popen(self._guard.command(command), cwd=script.cwd, env=environment) as job:
                try:
                    wait(job, family)
                    code = job.poll()
                except Stopped:
                    if script.is_driver:  # its target may have files to flush
                        with contextlib.suppress(psutil.Error):
                            job.terminate()
                            job.wait(EXIT_S)
                    raise
                finally:
                    kill(job, family)
            self._reports.poll()
            traced = min(
                (each for each in self._reports.all if each.traced), key=lambda each: each.rank or 0, default=None
            )
            self._traced = keep_trace(traced, script.scratch / TRACE) if traced else Traced()
            self._last_error = last.error if (last := self._reports.last_python) else None
            first_step = min(filter(None, (each.first_step for each in self._reports.all)), default=None)
            # Where some writes were refused, the rest may be half of something, such as a cache that is marked as done.
            self._changes = Changes(self._guard.kind == "overlay", first_step)
            for mirror in self._guard.mirrors:
                self._changes.settle(mirror)
        return None if self._finished else code  # whatever happened as it unloaded, its work is done

    @property
    def _finished(self) -> bool:
        return any(each.probe.get("finished") for each in self._reports.all)

    def _refuse_unhooked(self, job: psutil.Popen) -> None:
        """A Python that the hooks did not reach would train to its end, so it is caught as it loads torch."""
        with contextlib.suppress(psutil.Error):
            family = {each.pid: each for each in (job, *job.children(recursive=True))}
            for pid, member in family.items():
                if (self._reports.folder / f"{pid}{STARTED_SUFFIX}").exists():
                    continue
                if not (member.ppid() in family and _has_torch(member.ppid())) and _has_torch(pid):  # not a fork
                    raise InputError(
                        "A Python in the command loaded torch without the hooks, so nothing would have ended it.",
                        UNHOOKED_ADVICE,
                    )

    def _done(self, job: psutil.Popen) -> bool:
        self._reports.poll()
        if self._script.is_driver:
            self._stepped = self._stepped if self._finished else time.time()
            return time.time() - self._stepped > EXIT_S
        self._guard.require_room()
        if time.monotonic() >= self._unhooked_due and not self._steps:
            self._refuse_unhooked(job)
            self._unhooked_due = time.monotonic() + UNHOOKED_S
        trainers, now = self._reports.trainers, time.time()
        steps = sum(each.totals["steps"] + each.totals["backwards"] for each in trainers)
        if steps != self._steps:
            self._steps, self._stepped = steps, now
        if any(each.probe.get("halted") for each in self._reports.all):
            self._halted = now if any(each.probe.get("saving") for each in trainers) else self._halted or now
            return all(each.probe.get("halted") for each in trainers) or now - self._halted > OTHER_RANKS_S
        if off := next((each.off["step timing"] for each in self._reports.all if "step timing" in each.off), None):
            raise InputError(f"The hooks failed in this script, so it can't be probed: {off}.")
        if now - self._stepped > self._script.start_limit_s:
            if self._script.may_predict and self._predicting():
                return True
            said = f"The script took no training step for {format_duration(self._script.start_limit_s)}."
            raise InputError(said, "Raise start_limit_s, or see where it is with `segtui run` and `segtui stack`.")
        return False

    def _predicting(self) -> Measured | None:
        trainers, profile = self._reports.trainers, build_profile(self._reports, self._started)
        if profile and profile["step_s"] and trainers[0].predicts and profile["steps"] >= FEWEST_PREDICTIONS:
            return Measured(trainers[0], profile, self._reports.all, self._changes)
        return None

    def _failure(self, code: int) -> ScriptFailed | InputError:
        said = next((each.error for each in self._reports.all if each.error), self._last_error)
        kind = self._guard.kind
        if said and kind != "off" and (REFUSED.search(said) or (kind == "read-only" and "FileNotFound" in said)):
            other = "Try --set guard=read-only. Failing that, give" if kind == "overlay" else "Give"
            return InputError(
                f"The script failed under the {kind} guard, which may be why: {said.splitlines()[-1]}",
                f"{other} it another output folder and probe it unguarded, with --set guard=off.",
            )
        return ScriptFailed(code, said)

    def _measured(self) -> Measured:
        everyone = self._reports.all
        if said := next(filter(None, (each.probe.get("failure") for each in everyone)), None):
            error = {each.kind: each for each in (InputError, UnavailableError)}.get(said["kind"], SegtuiError)
            raise error(said["message"], said["advice"], kind=said["kind"])
        timed = [each for each in self._reports.trainers if each.probe.get("step_times")]
        if timed and (profile := build_profile(self._reports, None)):
            # Set afterwards: start-up always outweighs a probe's few steps, which calls for no advice.
            profile["startup_s"] = first - self._started if (first := timed[0].first_step) else None
            profile.update(self._traced)
            return Measured(min(timed, key=lambda each: each.rank or 0), profile, everyone, self._changes)
        if self._script.may_predict and (predicting := self._predicting()):
            return predicting
        if not everyone and not self._script.is_driver:
            said = "The command ran to its end, and no Python in it imported torch under the hooks."
            raise InputError(said, UNHOOKED_ADVICE)
        raise InputError("The script ran to its end with fewer than two training steps, so there is nothing to time.")

    def measure(self, watched: Callable[[Report], None] | None = None) -> Measured:
        """Memory is left to the supervisor, since reading it often would slow the steps."""

        def wait(job: psutil.Popen, family: set[psutil.Process]) -> None:
            while job.poll() is None and not self._done(job):
                if watched and (trainers := self._reports.trainers):
                    watched(min(trainers, key=lambda each: each.rank or 0))
                time.sleep(POLL_S)

        if code := self._run(wait):
            raise self._failure(code)
        return self._measured()

    def try_size(self, ram_room: int, deadline: float) -> tuple[Trial, Measured | None]:
        """A trial that outgrows `ram_room` is killed at once, before the run's own limit or the kernel would notice."""
        size, stopped_by, peak = self._script.batch_size or 0, None, 0

        def wait(job: psutil.Popen, family: set[psutil.Process]) -> None:
            nonlocal stopped_by, peak
            with contextlib.suppress(OSError):  # should RAM run out after all, the kernel is to kill this first
                Path(f"/proc/{job.pid}/oom_score_adj").write_text("1000")
            stopped_by, peak = watch(job, family, ram_room, deadline, lambda: self._done(job))

        code = self._run(wait)
        if stopped_by:
            return Trial(size, stopped_by), None
        try:
            if code:
                raise self._failure(code)
            measured = self._measured()
        except (ScriptFailed, SegtuiError) as error:
            short_of = _lack_of_memory("\n".join(each.error or "" for each in self._reports.all), code)
            return Trial(size, short_of or ERROR, error=None if short_of else error), None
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
            dataset_size=found.get("dataset_size"),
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
