"""One trial of the soak: a run that is killed and resumed until it is ok, or launches that race.

A trial has a process to itself, which adopts every orphan. So it signals only its own, and sees all that are left.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.soak_job import STEPS
from benchmarks.soak_work import ITEMS, JOB, Command, Items, Work
from segtui.record.state.reader import RunReader, read_run
from segtui.record.state.result import load_result
from segtui.record.state.run import RunState
from segtui.record.storage.folder import RunFolder, list_runs
from segtui.record.storage.identity import Identity
from segtui.system.process_tree import ProcessTree, adopt_orphans

MOMENTS = ("start", "middle", "saving", "ending")
MODULES = {
    "supervisor": b"segtui.supervise.supervisor",
    "driver": b"segtui.launch.sweep",
    "log writer": b".log_writer ",
}
PATIENCE_S = 300
ORPHAN_S = 30


@dataclass(frozen=True)
class Kill:
    moment: str
    victim: str
    signal: str


@dataclass
class Tally:
    kills: list[Kill] = field(default_factory=list)  # only those that reached a living process
    races: Counter[str] = field(default_factory=Counter)
    racing_launches: int = 0
    faults: list[str] = field(default_factory=list)


def _victim_of(member: Identity) -> str | None:
    try:
        line = Path(f"/proc/{member.pid}/cmdline").read_bytes()
    except OSError:
        return None
    marks = MODULES | {"CLI": b"\0-m\0segtui\0"}
    is_job = b"\0segtui.worker\0" in line or bytes(JOB) in line
    return next((victim for victim, mark in marks.items() if mark in line), "job" if is_job else None)


class Trial:
    def __init__(self, work: Work, seed: str) -> None:
        self.work, self.rng, self.tally = work, random.Random(seed), Tally()
        self._launchers: list[subprocess.Popen[bytes]] = []
        self._tree = ProcessTree(Identity("", "", 0, ""), adopter=os.getpid())
        self._reader: RunReader | None = None
        self._earlier = 0  # attempts before the latest launch
        work.place.mkdir()
        os.environ.update(SEGTUI_HOME=str(work.place / "home"), OMP_NUM_THREADS="1")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of thousands of starts compiles segtui again
        adopt_orphans()

    def launch(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        with (self.work.place / "cli.log").open("ab") as log:
            command = [sys.executable, "-m", "segtui", *arguments]
            self._launchers.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        return self._launchers[-1]

    def race(self, name: str, *launches: list[str]) -> list[int]:
        self.tally.races[name] += 1
        self.tally.racing_launches += len(launches)
        return [launcher.wait(PATIENCE_S) for launcher in [self.launch(arguments) for arguments in launches]]

    def state(self) -> RunState | None:
        if self._reader is None:
            self._reader = next((RunReader(run) for run in list_runs() if not run.spec().parent), None)
        return self._reader.poll() if self._reader else None

    def over(self) -> bool:
        return all(each.poll() is not None for each in self._launchers) and not ((now := self.state()) and now.live)

    def wait(self, reached: Callable[[], object], every_s: float = 0.004) -> bool:
        """False if the run ends first."""
        began, looked = time.monotonic(), 0.0
        while not reached():
            if (now := time.monotonic()) - looked > 0.1:
                looked = now
                if self.over():
                    return False
                if now - began > PATIENCE_S:
                    raise TimeoutError("the run neither went on nor ended")
            time.sleep(every_s)
        return True

    def victims(self, name: str) -> list[Identity]:
        return [member for member in self._tree.members() if _victim_of(member) == name]

    def strike(self, kill: Kill) -> bool:
        """Whether it landed."""
        if kill.moment == "start" and isinstance(self.work, Command):  # while segtui itself is setting the run up
            before = self._attempts()
            came = self.wait(lambda: self._attempts() > before if kill.victim == "CLI" else self.victims(kill.victim))
            delay_s = self.rng.uniform(0, 0.5) ** 2 * (0.2 if kill.victim == "CLI" else 1)
        else:
            reached = self.work.awaiting(kill.moment, self.rng)
            if reached():  # an earlier attempt was past it
                return False
            came = self.wait(reached, 0.001 if kill.moment == "saving" else 0.004)
            delay_s = self.rng.uniform(0, {"saving": 0.002, "ending": 0.03}.get(kill.moment, 0.05))
        time.sleep(delay_s)
        found = self.victims(kill.victim) if came else []
        # The first is the main process of a job, and not its worker.
        if not (found and found[0].signal(signal.Signals[f"SIG{kill.signal}"])):
            return False
        self.tally.kills.append(kill)
        return True

    def _attempts(self) -> int:
        return sum(len(run.attempts()) for run in list_runs())

    def draw_kills(self, count: int) -> list[Kill]:
        victims = ["job", "job", "supervisor", "supervisor", "log writer", "CLI"]
        victims += ["driver"] * 4 * (self.work.name == "sweep")
        moments = sorted(self.rng.choices(MOMENTS, k=count), key=MOMENTS.index)
        if self.work.name == "sweep":  # each of its runs has all the moments
            self.rng.shuffle(moments)
        return [Kill(moment, self.rng.choice(victims), self.rng.choice(("KILL", "TERM"))) for moment in moments]

    def kill_and_resume(self, count: int) -> RunState:
        kills, state = self.draw_kills(count), None
        while state is None or state.status != "ok":
            launcher, first = self._begin(state), len(self.tally.kills)
            while kills and not self.over() and not self._ends_the_attempt(self.tally.kills[first:]):
                self.strike(kills.pop(0))
            self.wait(lambda: False, 0.03)
            dealt = self.tally.kills[first:]
            if (state := self.state()) is not None:
                self.check(state)
                if launcher and launcher.returncode >= 0 and (launcher.returncode == 0) != (state.status == "ok"):
                    self.tally.faults.append(f"wrongly ok: the CLI gave {launcher.returncode} for {state.status}")
            if (state is None or state.status != "ok") and not self._excused(dealt, state):
                raise AssertionError(f"it ended as {state and state.cause} after only {dealt}")
        self._check_log(state)
        return state

    def _begin(self, state: RunState | None) -> subprocess.Popen[bytes] | None:
        self._earlier = len(state.attempts) if state else 0
        if state is None:
            return self.launch(self.work.arguments())
        if self.rng.random() > 0.1:
            return self.launch(["resume", "--yes", state.id])
        codes = self.race("double resume", *[["resume", "--yes", state.id, "--detach"]] * 2)
        if sorted(codes) != [0, 2] or len(state.folder.attempts()) != len(state.attempts) + 1:
            self.tally.faults.append(f"done twice: two resumes at once gave the codes {codes}")
        return None

    def _ends_the_attempt(self, dealt: list[Kill]) -> bool:
        if self.work.name == "sweep":
            return any(kill.victim == "driver" for kill in dealt)
        return any(kill.victim == "job" or (kill.victim, kill.signal) == ("supervisor", "TERM") for kill in dealt)

    def _excused(self, dealt: list[Kill], state: RunState | None) -> bool:
        """Whether these kills are a reason not to end well."""
        hit = {kill.victim for kill in dealt}
        started = state and len(state.attempts) > self._earlier and state.ranks[0].attempt.supervisor
        if "CLI" in hit and not started:
            return True
        if self.work.reports_its_end:  # with neither a supervisor nor a log writer, the job has no console
            return self._ends_the_attempt(dealt) or {"supervisor", "log writer"} <= hit
        return bool(hit & {"job", "supervisor", "driver"})

    def _check_log(self, state: RunState) -> None:
        """A log writer that is killed may take with it the line in its hand, and no more."""
        if self.work.name == "command":
            lines = state.folder.attempts()[-1].output.read_text().count(" loss ")
            if lines < STEPS - sum(kill.victim == "log writer" for kill in self.tally.kills):
                self.tally.faults.append(f"lost: the log has {lines} of {STEPS} lines")

    def check(self, state: RunState) -> None:
        faults = self.tally.faults
        faults += self.work.faults(state)
        if (shown := load_result(state.folder)["status"]) != state.status:
            faults.append(f"wrongly ok: it is {state.status}, and is listed as {shown}")
        for path in state.folder.path.rglob("[!.]*.json*"):
            if any(part.startswith(".") for part in path.relative_to(state.folder.path).parts):
                continue
            try:
                text = path.read_text()
                for document in text.split("\n")[:-1] if path.suffix == ".jsonl" else [text]:
                    json.loads(document)
            except FileNotFoundError:
                pass
            except ValueError:
                faults.append(f"torn: {path}")

    def queue_burst(self) -> None:
        """Launches that all ask for the queue at once. One of their supervisors is then killed."""
        codes = self.race("queue burst", *[self.work.arguments("--queue", "--detach")] * self.rng.randint(3, 6))
        supervisors = self.victims("supervisor")
        if killed := bool(supervisors and self.rng.choice(supervisors).signal(signal.SIGKILL)):
            self.tally.kills.append(Kill("middle", "supervisor", "KILL"))
        states = self._all_ended()
        if any(codes) or [state.status for state in states].count("ok") < len(codes) - killed:
            self.tally.faults.append(f"lost: a queue gave {codes} and {[state.status for state in states]}")
        for state in states:
            self.check(state)

    def one_output(self) -> None:
        """Two runs on one folder, with the same settings or not. One does all the items."""
        work = self.work
        assert isinstance(work, Items)
        other = self.rng.random() < 0.5
        self.race("two runs on one output", work.arguments(), work.arguments("--name=b", other_settings=other))
        states = self._all_ended()
        winners = [state for state in states if state.results.get("done")]
        if [(state.status, state.results["done"]) for state in winners] != [("ok", ITEMS)]:
            self.tally.faults.append(
                f"done twice: two runs did {[state.results.get('done') for state in states]} items"
            )
        elif not (other and winners[0].spec.name == "b"):  # only the usual settings have an unbroken run to equal
            self.check(winners[0])

    def _all_ended(self) -> list[RunState]:
        runs: list[RunFolder] = list_runs()
        for run in runs:
            self._reader = RunReader(run)
            self.wait(lambda: False, 0.03)
        return [read_run(run) for run in runs]

    def finish(self) -> Tally:
        deadline = time.monotonic() + ORPHAN_S
        while (left := self._tree.members()) and time.monotonic() < deadline:
            time.sleep(0.02)
        if left:
            self.tally.faults.append(f"orphaned: {[_victim_of(member) or member.pid for member in left]}")
            self._tree.terminate(0)
        for launcher in self._launchers:
            launcher.wait()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        for log in (self.work.place / "cli.log", *self.work.place.glob("home/runs/*/ranks/*/supervisor.log")):
            if re.search(r'File ".*/segtui/(?!inject)\w+/', log.read_text(errors="replace")):
                self.tally.faults.append(f"crashed: {log} has a traceback")
        return self.tally
