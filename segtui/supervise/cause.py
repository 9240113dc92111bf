"""Why a job died, from the evidence that it left."""

from __future__ import annotations

import math
import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from segtui.errors import CauseKind
from segtui.record.attempt import Cause, Outcome

_RANK_PREFIX = re.compile(r"^\[(?:rank|default)\d+\]: ?")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?::.*)?")
_SURVIVED = ("Exception ignored", "Exception in thread")
_KILLED = re.compile(r"\bKilled\b|SIGKILL|exit ?code\s*:?\s*-9|signal 9")

# Tried in order on the error that ended the job. Running out of /dev/shm is also "No space left on device".
_SYMPTOMS: tuple[tuple[CauseKind, str, str], ...] = (
    (
        "gpu-oom",
        r"(CUDA|HIP|MPS backend) (error: )?out of memory"
        r"|(CUBLAS|CUDNN)_STATUS_ALLOC_FAILED|torch\.(cuda\.)?OutOfMemory",
        "Use a smaller batch or bf16, and check that nobody else holds the GPU. "
        "The step-probe workload's find_batch_size finds the largest batch that fits.",
    ),
    (
        "shm-full",
        r"insufficient shared memory|out of shared memory|unable to (write to|resize) file </torch_"
        r"|unable to allocate shared memory|No space left.*(/dev/shm|/psm_|/torch_\d)",
        "Use fewer loader workers or less prefetching, or enlarge /dev/shm (docker run --shm-size=8g).",
    ),
    (
        "disk-full",
        r"No space left on device|Disk quota exceeded",
        "Free some space, or write checkpoints and outputs to another disk.",
    ),
    (
        "ram-exhausted",
        r"\b\w*MemoryError|DefaultCPUAllocator: (can't allocate|not enough)|Cannot allocate memory|std::bad_alloc",
        "One allocation was refused. Use a smaller batch or input, or a machine with more RAM.",
    ),
)
_ADVICE = {kind: advice for kind, _, advice in _SYMPTOMS}
_SIGNAL_ADVICE = {
    "SIGKILL": "The cgroup counted no out-of-memory kill: look for a person, a scheduler or a daemon like earlyoom.",
    "SIGTERM": "Something other than segtui asked it to end: a person, a scheduler or a shutdown.",
    "SIGSEGV": "Native code crashed. Run it with PYTHONFAULTHANDLER=1 to see where, and check that libraries match.",
    "SIGABRT": "Native code gave up. Its last message is in the log.",
    "SIGBUS": "A mapped file was cut short, or /dev/shm ran out.",
    "SIGILL": "A library was built for a newer CPU than this one.",
}
NON_FINITE_ADVICE = "Lower the learning rate, use bf16 or fp32 rather than fp16, and look for bad samples."


@dataclass(frozen=True)
class Evidence:
    code: int | None  # negative for a signal; None for a process that we only watched
    lines: Sequence[str] = ()  # the end of its output
    reported: Outcome | None = None
    oom_kills: int | None = 0  # whether the cgroup's counter rose just before; None if it can't be read
    shm_full: bool = False
    disk_full: bool = False
    loss: float | None = None  # the last one


def last_exception(lines: Sequence[str]) -> tuple[str, int] | None:
    """The last line of the last Python traceback, and how many lines follow it.

    A launcher's own is passed over. So are those of threads and destructors, which often follow the real one.
    """
    found: tuple[str, int] | None = None
    inside, survived, began = False, False, 0
    for index, raw in enumerate(lines):
        line = _RANK_PREFIX.sub("", raw)
        if line.startswith(_SURVIVED):
            survived, began = True, index
        elif survived and index == began + 1 and "Traceback" not in line:
            survived = False  # it came without one
        elif "Traceback (most recent call last)" in line or re.match(r'\s+File ".*", line \d+', line):
            inside = True
        elif inside and survived and _EXCEPTION.fullmatch(line):
            inside = survived = False
            found = found and (found[0], found[1] - (index - began + 1))
        elif inside and _EXCEPTION.fullmatch(line):
            inside = False
            launcher = re.match(r"[\w.]*(ChildFailedError|CalledProcessError)", line)
            found = (found[0], 0) if found and launcher else (line, 0 if launcher else len(lines) - index - 1)
    return found


def _signal(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def diagnose(evidence: Evidence) -> Outcome:
    code, reported = evidence.code, evidence.reported
    exit_code = 128 - code if code is not None and code < 0 else code
    if reported and reported.status != "ok" and (reported.cause is None or reported.cause.kind != "exception"):
        stopped = Cause("stopped", "It was told to stop by something other than segtui.")
        return Outcome(reported.status, reported.cause or stopped, exit_code)
    cause = _why(evidence, exit_code)
    return Outcome("failed" if cause else "ok", cause, exit_code)


def _why(evidence: Evidence, exit_code: int | None) -> Cause | None:
    code, lines = evidence.code, [line for line in evidence.lines if line.strip()]
    diverged = evidence.loss is not None and not math.isfinite(evidence.loss)
    # The counter covers the whole cgroup, so it convicts only beside a sign that one of our processes was killed.
    killed = exit_code in (None, 128 + signal.SIGKILL) or (code != 0 and any(map(_KILLED.search, lines[-60:])))
    if evidence.oom_kills and killed:
        message = "The kernel killed it for want of RAM: the cgroup's count of out-of-memory kills rose."
        advice = (
            "Use fewer loader workers or a smaller batch, or ask for more RAM. --max-ram stops a run cleanly first."
        )
        return Cause("oom-kill", message, advice)
    if not code:
        return (
            Cause("non-finite-loss", f"It ended with a loss of {evidence.loss}.", NON_FINITE_ADVICE)
            if diverged
            else None
        )
    error = _final_error(evidence, lines)
    for kind, pattern, _ in _SYMPTOMS if code != -signal.SIGKILL else ():
        if said := next((line for line in ([error] if error else lines[-5:]) if re.search(pattern, line)), None):
            kind = "shm-full" if kind == "disk-full" and evidence.shm_full and not evidence.disk_full else kind
            return Cause(kind, said.strip()[:1000], _ADVICE[kind])
    if evidence.shm_full and (exit_code == 128 + signal.SIGBUS or "Bus error" in (error or "")):
        return Cause("shm-full", "It hit a bus error with /dev/shm full.", _ADVICE["shm-full"])
    if code < 0:
        name = _signal(-code)
        advice = _SIGNAL_ADVICE.get(name, "The end of the log may say more.")
        if name == "SIGKILL" and evidence.oom_kills is None:
            advice = "No out-of-memory counter can be read here. Compare its last RAM figure with the ceiling."
        return Cause("signal", f"It was killed by {name}.", advice)
    if diverged:
        then = error or f"exited with code {code}."
        return Cause("non-finite-loss", f"The loss became {evidence.loss}, and then: {then}", NON_FINITE_ADVICE)
    if error:
        return Cause("exception", error[:1000], "The traceback is at the end of the log: `segtui logs`.")
    if evidence.disk_full and not lines:
        return Cause("disk-full", f"It exited with code {code} while its disk was full.", _ADVICE["disk-full"])
    hint = f" A shell gives that code when its command dies of {_signal(code - 128)}." if 128 < code < 160 else ""
    advice = f"Its last line was: {lines[-1][:300]}" if lines else "It printed nothing."
    return Cause("exit-code", f"It exited with code {code}.{hint}", advice)


def _final_error(evidence: Evidence, lines: Sequence[str]) -> str | None:
    """The exception that ended the job. One that it printed and survived is not the cause."""
    if evidence.reported and evidence.reported.cause:
        return evidence.reported.cause.message
    found = last_exception(lines)
    return found[0] if found and (evidence.code or 0) > 0 and found[1] <= (20 if evidence.code == 1 else 2) else None
