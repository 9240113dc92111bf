"""The driver of a sweep: runs its variants one at a time, each as an ordinary run, and compares them as they end.

Started as `python -m segtui.launch.sweep RUN_FOLDER`. To viewers it is the supervisor of the sweep's only rank.
"""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import cast

from segtui.config.resolve import combinations, variant_spec
from segtui.errors import InputError, SegtuiError, UnavailableError
from segtui.launch import control
from segtui.launch.start import start_ranks
from segtui.record.events.writer import EventWriter
from segtui.record.schema.documents import Comparison, Failure, Result, Stall, SweepVariant, kind_of
from segtui.record.secrets.marks import conceal
from segtui.record.state.attempt import Cause, Outcome
from segtui.record.state.reader import AttemptReader, RunReader, read_run
from segtui.record.state.result import cache_result, load_result
from segtui.record.state.run import LIVE
from segtui.record.storage.files import write_json
from segtui.record.storage.folder import RunFolder, create_run
from segtui.record.storage.identity import Identity
from segtui.report.comparison.build import compare
from segtui.report.comparison.variants import Arm, slot_file, slot_results, split_by_code, sweep_arms, variant_folder
from segtui.supervise.on_end import run_on_end
from segtui.supervise.queueing import wait_for_turn
from segtui.supervise.signals import ENDING, Signals
from segtui.system.machine import hardware, versions

POLL_S = 0.1
HEARTBEAT_S = 5.0
PUBLISH_S_PER_RUN = 0.25  # every event holds the whole table, so a large sweep sends it less often
FEW_RUNS = 30
HOPELESS = (InputError.kind, UnavailableError.kind)
RUN_FIELDS = ("id", "dir", "status", "device", "duration_s", "peak", "headline")

Slot = tuple[int, int]  # variant, repeat


def schedule(variants: int, repeats: int) -> list[Slot]:
    """A B C, C B A, A B C: a machine that warms up or gets busy then weighs on every variant alike."""
    return [(variant, n) for n in range(repeats) for variant in range(variants)[:: -1 if n % 2 else 1]]


class Sweep:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.spec = folder, folder.spec()
        self.attempt = folder.claim_attempt(0)
        self.writer = EventWriter(self.attempt.events)
        self.variants = combinations(self.spec.sweep)
        self.slots = schedule(len(self.variants), self.spec.repeats)
        self.results: dict[Slot, Result | None] = {}
        self.done: set[Slot] = set()
        self._signals = Signals(ENDING)
        self._published = -float("inf")

    def _stopping(self) -> bool:
        return self._signals.stop is not None or self.folder.stop_file.exists()

    def run(self) -> Outcome:
        me = asdict(Identity.of(os.getpid()))  # type: ignore[arg-type]
        self.writer.emit("start", supervisor=me)
        self.writer.flush()
        try:
            wait_for_turn(self.spec, self.writer, self._stopping)
            self.writer.emit("start", job=me)
            self.writer.emit("info", hardware=hardware(), versions=versions())
            outcome = self._drive()
        except SegtuiError as error:
            outcome = Outcome("failed", Cause(error.kind, error.message, error.advice))
        except Exception as error:  # a full disk, most likely: the sweep must still end, and say why
            traceback.print_exc()
            advice = f"`segtui resume {self.folder.id}` continues it."
            outcome = Outcome("failed", Cause("exception", f"The sweep broke: {type(error).__name__}: {error}", advice))
        self.writer.emit("end", **conceal(asdict(outcome)))
        self.writer.close()
        reader = AttemptReader(self.attempt)
        reader.poll()
        reader.save_summary()
        cache_result(self.folder)
        run_on_end(self.folder, self.attempt)
        return outcome

    def _drive(self) -> Outcome:
        slot_file(self.folder, 0, 0).parent.mkdir(exist_ok=True)
        self.results = slot_results(self.folder, self.spec)
        # A run that outlived the last driver goes first: nothing else may be timed beside it.
        pending = sorted(self.slots, key=lambda slot: not ((run := self.results[slot]) and run["status"] in LIVE))
        for slot in pending:
            if (result := self.results[slot]) and result["status"] == "ok":
                self._keep(slot, result)
                self.done.add(slot)
        hopeless: set[int] = set()
        for slot in pending:
            if self._stopping():
                break
            if slot not in self.done and slot[0] not in hopeless:
                result = self._run_slot(slot)
                if result["status"] == "stopped" and self._stopping():
                    break
                if kind_of(result["cause"]) in HOPELESS:  # its repeats would fail in the same way
                    hopeless.add(slot[0])
            self.done.add(slot)
        self._phase("comparing" if len(self.done) == len(self.slots) else "stopped")
        return self._outcome(self._publish(self.spec.fail_if_slower if len(self.done) == len(self.slots) else None))

    def _run_slot(self, slot: Slot) -> Result:
        title = f"{self._arms()[slot[0]].label}, run {slot[1] + 1} of {self.spec.repeats}"
        self._phase(title)
        try:
            run = self._start(slot)
        except SegtuiError as error:  # such as a file that only this variant names, deleted since the launch
            self._say(f"{title}: can't start. {error}")
            return self._keep_failure(slot, Cause(error.kind, error.message, error.advice))
        self._say(f"{title}: started as {run.id}")
        if time.monotonic() - self._published >= (len(self.slots) - FEW_RUNS) * PUBLISH_S_PER_RUN:
            self._publish()
        self._follow(run)
        if not run.spec_file.exists():
            return self._keep_failure(slot, Cause("lost", f"The folder of {run.id} was deleted."))
        if count := control.end_leftovers(read_run(run)):  # nothing may be timed beside them
            self._say(f"{title}: ended {count} of its processes, which had outlived its supervisor")
        result = self._keep(slot, load_result(run))
        self._say(f"{title}: {result['status']}. {result['cause']['message'] if result['cause'] else ''}".strip())
        return result

    def _start(self, slot: Slot) -> RunFolder:
        """The slot's earlier run continues if it is still there, so that a long training keeps its checkpoint."""
        earlier = self.results[slot]
        if (run := variant_folder(self.folder, earlier["id"]) if earlier else None) is None:
            spec = variant_spec(self.spec, self.variants[slot[0]], self.folder.id, slot[1] + 1)
            run = create_run(spec, starter=Identity.of(os.getpid()) if spec.slurm is None else None)
            self._keep(slot, load_result(run))  # before it starts, so that a crash here leaves no run unclaimed
            start_ranks(run, spec, range(spec.ranks))
        elif load_result(run)["status"] not in (*LIVE, "ok"):
            control.resume(run, current_env=True)  # ours, which the sweep's own resume has settled
        self._keep(slot, load_result(run))
        return run

    def _follow(self, run: RunFolder) -> None:
        reader, beat, stall = RunReader(run), 0.0, None
        while run.spec_file.exists() and (state := reader.poll()).live:
            if state.stall != stall:
                self._pass_on(stall := state.stall)
            if self._stopping() and not run.stop_file.exists():
                control.stop(run, wait=False)
            if time.monotonic() - beat >= HEARTBEAT_S:
                beat = time.monotonic()
                self.writer.emit("metrics", done=len(self.done), eta_s=self._time_left(state.duration_s or 0))
                self.writer.flush()
            time.sleep(POLL_S)
        if stall:
            self._pass_on(None)

    def _pass_on(self, stall: Stall | None) -> None:
        """Lists show a sweep and not its runs, so it is stalled while its run is."""
        warning = {"key": "stall", "message": stall["message"] if stall else ""}
        self.writer.emit("info", warning=warning, stalled_at=stall and stall["at"])
        self.writer.flush()

    def _time_left(self, current_s: float) -> float | None:
        """Unknown until every variant has run once: one may be ten times slower than the last."""
        took = [
            [run["duration_s"] for run in arm.runs if run["status"] not in LIVE and run["duration_s"]]
            for arm in self._arms()
        ]
        waiting = [took[variant] for variant, repeat in self.slots if (variant, repeat) not in self.done]
        return max(sum(map(statistics.fmean, waiting)) - current_s, 0) if all(waiting) else None

    def _keep(self, slot: Slot, result: Result) -> Result:
        self.results[slot] = result
        write_json(slot_file(self.folder, *slot), result)
        return result

    def _keep_failure(self, slot: Slot, cause: Cause) -> Result:
        """Records the failure of a slot whose run could not be created."""
        stand_in = {"id": "", "status": "failed", "cause": asdict(cause), "duration_s": None}
        return self._keep(slot, cast(Result, stand_in))

    def _arms(self) -> list[Arm]:
        return sweep_arms(self.spec, self.results)

    def _phase(self, name: str) -> None:
        self.writer.emit("phase", name=name, total=len(self.slots), done=len(self.done), unit="runs")

    def _say(self, line: str) -> None:
        with contextlib.suppress(OSError), self.attempt.output.open("a", errors="replace") as log:
            log.write(f"{line}\n")

    def _publish(self, fail_if_slower: float | None = None) -> Comparison:
        arms = split_by_code(self._arms())
        comparison, self._published = compare(arms, fail_if_slower), time.monotonic()
        variants: list[SweepVariant] = [
            {
                "label": arm.label,
                "options": arm.options,
                "status": arm.status,
                "runs": [{name: run.get(name) for name in RUN_FIELDS} for run in arm.runs if run["id"]],
            }
            for arm in arms
        ]
        finished = [run for arm in arms for run in arm.finished]
        self.writer.emit("info", variants=variants, comparison=comparison)
        if finished:
            devices = dict.fromkeys(run["device"] for run in finished)
            first = finished[0]
            self.writer.emit("info", device=", ".join(devices), hardware=first["hardware"], versions=first["versions"])
            self.writer.emit("info", code=first.get("code", {}))
        self.writer.flush()
        return comparison

    def _outcome(self, comparison: Comparison) -> Outcome:
        again = f"`segtui resume {self.folder.id}`"
        if len(self.done) < len(self.slots):
            return Outcome("stopped", Cause("stopped", "It was stopped on request.", f"{again} runs what is left."))
        if gate := comparison["gate"]:
            self.writer.emit("check", name="fail-if-slower", passed=gate["passed"], message=gate["message"])
        if bad := [row for row in comparison["rows"] if row["status"] != "ok"]:
            first = bad[0]["cause"] or Failure(kind="lost", message="", advice="")
            alike = all(kind_of(row["cause"]) == first["kind"] for row in comparison["rows"])
            if alike and first["kind"] in HOPELESS:  # then it is the sweep's own fault, with its own exit code
                return Outcome("unavailable" if first["kind"] == UnavailableError.kind else "failed", Cause(**first))
            count = f"{len(bad)} of {len(comparison['rows'])}"
            message = f"{count} variants did not end well. {bad[0]['label']}: {first['message']}"
            return Outcome("failed", Cause("variant-failed", message, f"{again} tries the failed runs again."))
        if gate and not gate["passed"]:
            return Outcome("failed", Cause("check", f"The check fail-if-slower failed: {gate['message']}"))
        return Outcome("ok")


if __name__ == "__main__":
    sys.exit(Sweep(RunFolder(Path(sys.argv[1]))).run().status != "ok")
