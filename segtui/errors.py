"""Errors that reach the user as one message, and the exit codes that go with them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Literal

# Why a run did not end well. docs/reference/results.md explains each. A plug-in may raise a kind of its own.
CauseKind = Literal[
    "bad-input",
    "check",
    "deleted",
    "disk-full",
    "error",
    "exception",
    "exit-code",
    "gpu-oom",
    "limit",
    "lost",
    "no-batch-fits",
    "non-finite-loss",
    "oom-kill",
    "preempted",
    "ram-exhausted",
    "rank-lost",
    "shm-full",
    "signal",
    "stopped",
    "unavailable",
    "variant-failed",
    "worker-died",
]


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNAVAILABLE = 3
    STOPPED = 130


class SegtuiError(Exception):
    """A failure we can explain: what is wrong and where, then what to do. It is shown without a traceback."""

    kind: CauseKind = "error"
    exit_code = ExitCode.FAILED

    def __init__(self, message: str, advice: str = "", *, kind: CauseKind | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.advice = advice
        if kind is not None:
            self.kind = kind

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()


class InputError(SegtuiError):
    """Bad usage, a bad preset or bad data."""

    kind = "bad-input"
    exit_code = ExitCode.BAD_INPUT


class Unconfirmed(InputError):
    """A risk that only the user may take. At a terminal they are asked, and a yes sets `options`."""

    def __init__(self, message: str, advice: str, options: Mapping[str, object] | None = None) -> None:
        super().__init__(message, advice)
        self.options = dict(options or {})


class UnavailableError(SegtuiError):
    """A device, model or dependency that this machine does not have."""

    kind = "unavailable"
    exit_code = ExitCode.UNAVAILABLE


class Stopped(BaseException):
    """Raised in a workload's main thread when its run is asked to stop."""


def first_line(error: BaseException) -> str:
    """What another library's error says, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def did_you_mean(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    """A question that offers the nearest choice, or "" when none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=likeness)
    return f'Did you mean "{nearest[0]}"?' if nearest else ""
