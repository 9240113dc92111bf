"""Turns the evidence that a job left into its cause of death."""

from __future__ import annotations

import math
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from segtui.record.state.attempt import Cause, Outcome
from segtui.record.state.endings import OOM_ADVICE
from segtui.supervise.cause.first_failure import Failure, first_failure
from segtui.supervise.cause.launchers import LAUNCHER_ERROR, last_round
from segtui.supervise.cause.symptoms import (
    DISK_FULL,
    NON_FINITE,
    SHM_FULL,
    SYMPTOMS,
    WORKER_KILLED,
    WORKER_VANISHED,
    WORKERS_GONE,
    Symptom,
    recognise,
)
from segtui.supervise.cause.tracebacks import Error, is_chatter, split_label

LONGEST_MESSAGE = 1000
LAST_WORDS = 5

_KILLED = re.compile(r"\bKilled\b|SIGKILL|exit ?code\s*:?\s*-9|signal 9")
_SLURM_OOM = re.compile(r"Detected \d+ oom[-_]kill event|srun: error: .*: Out Of Memory")
_SIGNAL_ADVICE = {
    "SIGKILL": "The cgroup counted no out-of-memory kill: look for a person, a scheduler or a daemon like earlyoom.",
    "SIGTERM": "Something other than segtui asked it to end: a person, a scheduler or a shutdown.",
    "SIGSEGV": "Native code crashed. Run it with PYTHONFAULTHANDLER=1 to see where, and check that libraries match.",
    "SIGABRT": "Native code gave up. Its last message is in the log.",
    "SIGBUS": "A mapped file was cut short, or /dev/shm ran out.",
    "SIGILL": "A library was built for a newer CPU than this one.",
}
_TRACEBACK_ADVICE = "The traceback is at the end of the log: `segtui logs`."
_WORKER_ADVICE = "Its traceback comes before the last one in the log: `segtui logs`."
_INPUT_ADVICE = (
    "It asked for input, as input() and breakpoint() do, and a run has no keyboard. "
    "Take that call out, or pipe the answers in: `echo y | segtui run -- ...`."
)
_WANTS_INPUT = re.compile(
    r"EOFError: EOF when reading a line|bdb\.BdbQuit|click\.exceptions\.Abort"
    r"|EOFError \(which followed from termios|No such device or address: '/dev/tty'"  # the former is getpass's
)


@dataclass(frozen=True)
class Evidence:
    code: int | None  # negative for a signal; None for a process that we only watched
    lines: Sequence[str] = ()  # the end of its output
    reported: Outcome | None = None
    oom_kills: int | None = 0  # whether the cgroup's counter rose just before; None if it can't be read
    terminated: bool = False  # its supervisor got SIGTERM
    shm_full: bool = False
    disk_full: bool = False
    loss: float | None = None  # the last one

    @property
    def diverged(self) -> bool:
        return self.loss is not None and not math.isfinite(self.loss)


def diagnose(evidence: Evidence) -> Outcome:
    code, reported = evidence.code, evidence.reported
    exit_code = 128 - code if code is not None and code < 0 else code
    if reported and reported.status == "ok":  # whatever happened as it unloaded, its work is done
        code = 0
    elif evidence.oom_kills and _ended_by_term(evidence):
        cause = _oom_kill("a process in its cgroup")
        message = f"{cause.message} The rest then got SIGTERM, which systemd sends after such a kill."
        return Outcome("failed", replace(cause, message=message), exit_code)
    if reported and reported.status != "ok" and (reported.cause is None or reported.cause.kind != "exception"):
        stopped = Cause("stopped", "It was told to stop by something other than segtui.")
        return Outcome(reported.status, reported.cause or stopped, exit_code)
    if code:
        return Outcome("failed", explain(evidence, code), exit_code)
    if code is None and evidence.oom_kills:
        return Outcome("failed", _oom_kill(), exit_code)
    if evidence.diverged:
        message = f"It ended with a loss of {evidence.loss}."
        return Outcome("failed", Cause(NON_FINITE.kind, message, NON_FINITE.advice), exit_code)
    return Outcome("ok", None, exit_code)


def _ended_by_term(evidence: Evidence) -> bool:
    stopped = evidence.reported is not None and evidence.reported.status == "stopped"
    return evidence.terminated or stopped or evidence.code in (-signal.SIGTERM, 128 + signal.SIGTERM)


def _oom_kill(who: str = "it") -> Cause:
    message = f"The kernel killed {who} for want of RAM: the cgroup's count of out-of-memory kills rose."
    return Cause("oom-kill", message, OOM_ADVICE)


def explain(evidence: Evidence, code: int) -> Cause:
    lines = last_round([line for line in evidence.lines if line.strip()])
    failure = first_failure(lines, code)
    if evidence.reported and evidence.reported.cause:  # our own worker has named its exception
        error = replace(failure.error or Error("", 0), text=evidence.reported.cause.message, worker=None)
        failure = Failure(code, error=error)
    cause = _by_error(evidence, failure.error, lines) if failure.error else _by_exit(evidence, failure.code, lines)
    # The counter covers the whole cgroup, so it counts only if there is a sign that our own process was killed.
    worker_killed = cause.advice in (WORKER_KILLED.advice, WORKERS_GONE.advice)
    killed = failure.code in (-signal.SIGKILL, 128 + signal.SIGKILL) or any(map(_KILLED.search, lines[-60:]))
    if evidence.oom_kills and (killed or worker_killed):
        cause = _oom_kill("a loader worker" if worker_killed else "it")
    elif (killed or worker_killed) and (said := next(filter(_SLURM_OOM.search, lines[-60:]), None)):
        cause = Cause("oom-kill", f"The kernel killed it for want of RAM: {said}", OOM_ADVICE)
    where = "" if failure.rank is None else f"Rank {failure.rank}: "
    if failure.error and failure.error.worker is not None:
        where += f"Loader worker {failure.error.worker}: "
    elif failure.in_worker:
        where += "A worker: "
        cause = replace(cause, advice=_WORKER_ADVICE) if cause.advice == _TRACEBACK_ADVICE else cause
    return replace(cause, message=(where + cause.message)[:LONGEST_MESSAGE])


def _known(evidence: Evidence, symptom: Symptom, message: str) -> Cause:
    if symptom is DISK_FULL and evidence.shm_full and not evidence.disk_full:
        symptom = SHM_FULL
    return Cause(symptom.kind, message.strip(), symptom.advice)


def _by_error(evidence: Evidence, error: Error, lines: Sequence[str]) -> Cause:
    if known := recognise(error, lines):
        symptom, shown = known[0], split_label(known[1])[1]
        named = shown == WORKER_VANISHED or any(shown == link.text for link in error.chain)
        return _known(evidence, symptom, shown if named or symptom is SHM_FULL else f"{error.text[:400]} | {shown}")
    message = " ".join([error.text, *error.detail[:1]]) if error.text.endswith(":") else error.text
    if evidence.shm_full and "Bus error" in message:
        return _known(evidence, SHM_FULL, "It hit a bus error with /dev/shm full.")
    if evidence.diverged:
        return _known(evidence, NON_FINITE, f"The loss became {evidence.loss}, and then: {message}")
    if error.earlier:
        message = f"{message[:600]} (which followed from {error.chain[0].text})"
    return Cause("exception", message, _INPUT_ADVICE if _WANTS_INPUT.match(message) else _TRACEBACK_ADVICE)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _final_lines(lines: Sequence[str]) -> list[str]:
    """What the job itself printed last, before any launcher reported on it."""
    report = next((at for at in reversed(range(len(lines))) if LAUNCHER_ERROR.match(lines[at])), None)
    if report is None:
        return list(lines[-LAST_WORDS:])
    return [line for line in lines[:report] if not (is_chatter(line) or line.startswith("Traceback"))][-LAST_WORDS:]


def _by_exit(evidence: Evidence, code: int, lines: Sequence[str]) -> Cause:
    """For a process that left no error that ended it."""
    words = _final_lines(lines)
    for symptom in SYMPTOMS if code not in (-signal.SIGKILL, -signal.SIGSEGV) else ():
        if symptom.kind != "rank-lost" and (said := symptom.found_in(words)):
            return _known(evidence, symptom, said)
    if evidence.shm_full and code in (-signal.SIGBUS, 128 + signal.SIGBUS):
        return _known(evidence, SHM_FULL, "It hit a bus error with /dev/shm full.")
    if code < 0:
        name = _signal_name(-code)
        advice = _SIGNAL_ADVICE.get(name, "The end of the log may say more.")
        if name == "SIGKILL" and evidence.oom_kills is None:
            advice = "No out-of-memory counter can be read here. Compare its last RAM figure with the ceiling."
        return Cause("signal", f"It was killed by {name}.", advice)
    if evidence.diverged:
        return _known(evidence, NON_FINITE, f"The loss became {evidence.loss}, and then: exited with code {code}.")
    if evidence.disk_full and not lines:
        return _known(evidence, DISK_FULL, f"It exited with code {code} while its disk was full.")
    hint = f" A shell gives that code when its command dies of {_signal_name(code - 128)}." if 128 < code < 160 else ""
    if any("(Pdb)" in line for line in words):  # from Python 3.14 the debugger exits with no traceback
        return Cause("exit-code", f"It exited with code {code} in the debugger.", _INPUT_ADVICE)
    advice = f"Its last line was: {words[-1][:300]}" if words else "It printed nothing."
    return Cause("exit-code", f"It exited with code {code}.{hint}", advice)
