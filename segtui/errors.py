"""Errors that reach the user as one message, and the exit codes that go with them."""

from __future__ import annotations

import difflib
import errno
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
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


@contextmanager
def full_disk_explained(what: object, run: str = "RUN") -> Iterator[None]:
    """It goes by the text, as torch hides the OSError behind an error of its own, and safetensors keeps no more."""
    try:
        yield
    except Exception as error:
        for reason in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)):
            if reason in f"{error} {error.__context__}":
                advice = f"Make room, then run `segtui resume {run}`: what was saved is kept."
                raise SegtuiError(f"{what} cannot be saved: {reason}.", advice, kind="disk-full") from None
        raise
