"""The supervisor of one rank: starts its job, samples it from outside, and records how it ended.

Started as `python -m segtui.supervise.supervisor RUN_FOLDER RANK LOCAL_RANK`.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
import traceback
from dataclasses import asdict, replace
from pathlib import Path
from subprocess import Popen

from segtui.config.workload import load_named
from segtui.errors import InputError, SegtuiError
from segtui.record.events import steady_time
from segtui.record.events.writer import EventWriter
from segtui.record.secrets.marks import conceal, redact, reveal
from segtui.record.state.attempt import AttemptState, Cause, Outcome
from segtui.record.state.endings import failed_checks, last_figures, resume_advice, with_reported_outcome
from segtui.record.state.reader import REQUEUED, AttemptReader, read_run
from segtui.record.state.result import cache_result
from segtui.record.storage.folder import Attempt, RunFolder
from segtui.record.storage.identity import Identity
from segtui.record.storage.spec import TIMING_PROBES, Spec, states_results
from segtui.supervise import slurm
from segtui.supervise.cause.diagnosis import Evidence, diagnose
from segtui.supervise.cause.hidden import hidden_failure, may_hide_failures
from segtui.supervise.code import await_recorder, script_of, start_recorder
from segtui.supervise.evidence import is_full, with_final_output
from segtui.supervise.leftovers import named
from segtui.supervise.monitor import Monitor
from segtui.supervise.process import Job, StartedJob, Unlogged, WatchedJob
from segtui.supervise.queueing import wait_for_turn
from segtui.supervise.relay import Relay
from segtui.supervise.sampler import Sampler
from segtui.supervise.signals import USER, Signals
from segtui.supervise.watchdog import Watchdog
from segtui.system.machine import hardware, versions
from segtui.system.memory import Cgroup
from segtui.system.neighbours import CoreSeconds, busy_warning

TICK_S = 0.5
QUICK_TICK_S = 0.1  # for a job that has just started, or that could overshoot a RAM limit between ticks
RESERVE_BYTES = 256_000  # given back when the job ends, so that its end can be recorded on a full disk


class Supervisor:
    def __init__(self, folder: RunFolder, attempt: Attempt, local_rank: int) -> None:
        self.folder, self.attempt, self.local_rank = folder, attempt, local_rank
        stored = folder.spec_of(attempt.rank)  # a weak password such as "postgres" may also be part of any path in it
        self.spec = replace(stored, options=reveal(stored.options), cwd=reveal(stored.cwd))
        self.writer = EventWriter(attempt.events)
        self.reader = AttemptReader(attempt)
        self.watchdog = Watchdog(self.spec.limits, resume_advice(stored, folder.id))
        self.signals = Signals()
        self.relay = Relay(self.spec, self.signals)
        self._recorder: Popen[bytes] | None = None
        self._reserve = attempt.path / ".reserve"

    def _sync(self) -> None:
        """Write our events, and read everybody's: we judge by the same state that viewers see."""
        self.writer.flush()
        self.reader.poll()

    def run(self) -> Outcome:
        self.writer.emit("start", supervisor=asdict(Identity.of(os.getpid())))  # type: ignore[arg-type]
        self.writer.flush()
        with contextlib.suppress(OSError):
            self._reserve.write_bytes(os.urandom(RESERVE_BYTES))
        try:
            wait_for_turn(self.spec, self.writer, self._stop_request)
            outcome = self._stop_request() or self._supervise()
        except SegtuiError as error:
            outcome = Outcome("failed", Cause(error.kind, error.message, error.advice))
        self._record(outcome)
        return outcome

    def _stop_request(self) -> Outcome | None:
        if self.folder.stop_file.exists():
            return Outcome("stopped", Cause("stopped", "It was stopped on request."))
        if self.signals.stop is None:
            return None
        advice = resume_advice(self.spec, self.folder.id)
        if slurm.inside_job() and self.signals.stop != signal.SIGINT:
            return Outcome("stopped", Cause(REQUEUED, "Slurm preempted or cancelled it, or its time ran out.", advice))
        return Outcome(
            "stopped", Cause("stopped", f"Its supervisor got {signal.Signals(self.signals.stop).name}.", advice)
        )

    def _supervise(self) -> Outcome:
        spec = self.spec
        cwd = Path(spec.options.get("cwd") or spec.cwd)
        script = script_of(spec.options["command"], cwd) if "command" in spec.options else None
        self._recorder = None if spec.only_watches else start_recorder(self.attempt.path, cwd, script, self.writer)
        self.writer.emit("info", hardware=hardware(), versions=versions(), ram_free_bytes=Cgroup.of().free())
        cores = CoreSeconds.now()
        self.relay.open()
        job = WatchedJob(spec) if spec.only_watches else StartedJob(self.folder, spec, self.attempt, self.local_rank)
        job.tree.excluded |= {self._recorder.pid} if self._recorder else set()
        self.writer.emit("start", job=asdict(job.tree.main))
        self.writer.flush()
        monitor = Monitor(self.folder, spec, job, self.reader, self.writer, self.watchdog)
        ordered, began = None, time.monotonic()
        while job.running() and not (ordered := self._stop_request() or self._breach()):
            monitor.tick()
            quick = "ram_bytes" in spec.limits or time.monotonic() - began < 2
            self.signals.pause(min(QUICK_TICK_S if quick else TICK_S, spec.sample_s or TICK_S))
            self.relay.poll(job)
        at_exit = monitor.evidence.collect(job.code)
        if self.relay.close(job):
            ordered = ordered or self._stop_request()
        if spec.runs_user_command and not ordered:
            ordered = self._await_background(job, monitor)
        if isinstance(job, StartedJob) or (ordered and ordered.status == "failed"):
            self._end_tree(job, monitor.sampler)
        unlogged = job.close()
        at_exit = replace(at_exit, code=job.code)
        self._report_losses(unlogged)
        if spec.workload in TIMING_PROBES and (busy := busy_warning(cores, CoreSeconds.now())):
            self.writer.warn("busy", busy)
        monitor.listen(final=True)
        self._sync()
        evidence = with_final_output(at_exit, self.reader.state, self.attempt.output, unlogged.last_words, spec)
        if evidence.code == 0 and not ordered and may_hide_failures(spec):
            cause = hidden_failure(evidence, monitor.hooks.last_python if monitor.hooks else None)
            ordered = Outcome("failed", cause) if cause else None
        return self._conclude(evidence, ordered)

    def _conclude(self, evidence: Evidence, ordered: Outcome | None) -> Outcome:
        # A scheduler signals the job and us together, and the job may be the quicker.
        ordered = ordered or (self._stop_request() if evidence.code != 0 else None)
        terminated = bool(ordered) and self.signals.stop == signal.SIGTERM and not self.spec.only_watches
        outcome = diagnose(replace(evidence, terminated=terminated))
        finished = evidence.reported is not None and evidence.reported.status == "ok"
        # A stop may come too late to matter, or be systemd's answer to an out-of-memory kill.
        if ordered and not (ordered.status == "stopped" and (finished or (terminated and evidence.oom_kills))):
            saved = self.relay.passed or slurm.saved_on_term(evidence)
            if slurm.is_requeued(ordered) and slurm.must_save(self.spec) and not saved:
                advice = f"{slurm.UNSAVED_ADVICE} {resume_advice(self.spec, self.folder.id)}"
                ordered = Outcome("stopped", Cause("stopped", slurm.UNSAVED, advice))
            return replace(ordered, exit_code=outcome.exit_code)
        if self.spec.only_watches:
            self.writer.warn(
                "watched", "Only its parent sees a watched process's exit code: ok here means that it ended."
            )
        if self.relay.passed and slurm.inside_job() and outcome.status == "ok":
            name = signal.Signals(min(self.relay.passed)).name
            self.writer.warn(
                "signalled", f"It got {name}, Slurm's warning of a time limit, so it may have ended early."
            )
        if finished and outcome.exit_code:
            self.writer.warn("late-exit", f"It had finished its work when it ended with code {outcome.exit_code}.")
            outcome = replace(outcome, exit_code=0)
        return self._judge(outcome) if outcome.status == "ok" else outcome

    def _await_background(self, job: Job, monitor: Monitor) -> Outcome | None:
        """What a command left running has the grace period to finish. The run fails if that cuts a training short."""
        deadline = time.monotonic() + self.spec.limits.get("grace_s", 10)
        job.tree.find_strays()
        while job.tree.members() and time.monotonic() < deadline and not (self._stop_request() or self._breach()):
            monitor.tick()
            self.signals.pause(QUICK_TICK_S)
            job.running()
        if left := job.tree.members():
            message = f"These outlived the command and had to be ended: {named(left)}."
            advice = "End the command with `wait`, or give them longer, as with `--set limits.grace=5m`."
            training = {report.pid for report in monitor.hooks.reports.trainers} if monitor.hooks else set()
            if not job.code and any(member.pid in training for member in left):
                return self._stop_request() or Outcome("failed", Cause("limit", message, advice))
            self.writer.warn("background", f"{message} {advice}")
        return None

    def _breach(self) -> Outcome | None:
        cause = self.watchdog.breach(self.reader.state, steady_time.now())
        return Outcome("failed", cause) if cause else None

    def _end_tree(self, job: Job, sampler: Sampler) -> None:
        usual_s, began = self.spec.limits.get("grace_s", 10), time.monotonic()

        def pause(seconds: float) -> bool:
            """A job that goes on growing towards the kernel's limit loses the rest of its grace period."""
            self.signals.pause(seconds)
            job.running()
            if sample := sampler.sample(self.reader.state.info):
                self.writer.emit("sample", **sample)
                self.writer.flush()
            ceiling, limit = self.reader.state.sample.get("ram_limit_bytes"), self.spec.limits.get("ram_bytes")
            ram = (sample or {}).get("ram_bytes", 0)
            asked = time.monotonic() - began > usual_s and self.folder.stop_file.exists()  # ends Slurm's longer grace
            return asked or bool(ceiling and limit and ram > min(1.5 * limit, 0.95 * ceiling))

        job.tree.find_strays()
        if stuck := job.tree.terminate(self.relay.grace_s(usual_s), pause):
            pids = ", ".join(str(member.pid) for member in stuck)
            self.writer.warn(
                "stuck", f"Even KILL did not end process {pids}: it is stuck in a driver or a file system."
            )

    def _report_losses(self, unlogged: Unlogged) -> None:
        if unlogged.capped:
            self.writer.warn(
                "log-capped", f"{unlogged.capped:,} bytes were dropped from the middle of the log, to cap it."
            )
        if unlogged.unwritten:
            self.writer.warn(
                "log-unwritten", f"{unlogged.unwritten:,} bytes of output could not be written to the log."
            )
        if is_full(self.attempt.path):
            self.writer.warn("disk-full", "The run's disk was full when it ended, so its last metrics may be missing.")
        self._reserve.unlink(missing_ok=True)

    def _judge(self, outcome: Outcome) -> Outcome:
        """A job that ended well still fails if its workload's judge raises, or if a check has failed."""
        if self.spec.judge:
            try:
                verdict = load_named(self.spec.judge)(read_run(self.folder))
            except Exception as error:
                traceback.print_exc()
                message = f"The workload's judge failed: {type(error).__name__}: {error}"
                return replace(outcome, status="failed", cause=Cause("exception", message))
            self.writer.emit("info", results=dict(verdict.results))
            for check in verdict.checks:
                self.writer.emit("check", **asdict(check))
        self._sync()
        cause = failed_checks(self.reader.state)
        return replace(outcome, status="failed", cause=cause) if cause else outcome

    def _record(self, outcome: Outcome) -> None:
        self._reserve.unlink(missing_ok=True)
        if self._recorder:
            await_recorder(self._recorder)
        self._sync()
        state = self.reader.state
        if not states_results(self.spec.workload):
            loss = state.series["loss"].total.last if "loss" in state.series else None
            rate = state.rate_sum / state.rate_seconds if state.rate_seconds else None
            self.writer.emit("info", results={"loss": loss, "items_per_s": rate})
        if (diverged := self.watchdog.non_finite(state)) != state.warnings.get("non-finite-loss", ""):
            self.writer.warn("non-finite-loss", diverged)
        if outcome.status == "ok" and "stall" in state.warnings:
            self.writer.warn("stall", "")
        if outcome.cause:
            said = {"message": redact(outcome.cause.message), "advice": redact(outcome.cause.advice)}
            outcome = replace(outcome, cause=Cause(outcome.cause.kind, **said, last=last_figures(state)))
        self.writer.emit("end", **conceal(asdict(outcome)), files=self.reader.sizes())
        self.writer.close()
        self.reader.poll()
        self.reader.save_summary()
        cache_result(self.folder)


def _is_done(latest: AttemptState, spec: Spec) -> bool:
    """Whether a rank is to stay as it is now that Slurm has requeued its job, which restarts every rank."""
    ended = latest.outcome or with_reported_outcome(latest, spec).outcome
    if slurm.must_save(spec) and latest.started and not slurm.is_requeued(ended):
        return True
    # In a job of the user's own a command runs again, as it would without us: it may have only saved and left.
    return ended is not None and ended.status == "ok" and not (spec.runs_user_command and spec.slurm is None)


def main(path: str, rank: str, local_rank: str) -> int:
    folder = RunFolder(Path(path))
    try:
        spec = folder.spec()
        # The last attempt may be the empty one that the launcher has prepared for us.
        earlier = [AttemptReader(attempt) for attempt in folder.attempts() if attempt.rank == int(rank)][-2:]
        for reader in earlier:
            reader.poll()
        if earlier and _is_done(earlier[-1].state, spec):
            return 0
        steady_time.restart(max((reader.state.updated for reader in earlier), default=0))
        supervisor = Supervisor(folder, folder.claim_attempt(int(rank)), int(local_rank))
    except InputError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    outcome = supervisor.run()
    signals, relay = supervisor.signals, supervisor.relay
    timed_out = (relay.warning or signals.stop in USER) and slurm.is_requeued(outcome)
    requeued = timed_out and slurm.requeue(folder, spec, signals, relay.deadline if relay.warning else 0)
    if spec.on_end and not requeued:
        from segtui.supervise.on_end import run_on_end  # most supervisors are spared the report's modules

        run_on_end(folder, supervisor.attempt)
    return 0 if outcome.status == "ok" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
