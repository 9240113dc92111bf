"""The errors in a job's output: Python's tracebacks with their chains, and those that abort native code."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

MOST_DETAIL = 60

# The labels of torch.distributed and `torchrun --tee` (which may follow an unfinished bar), srun -l and mpirun.
_LABEL = re.compile(r"(?:^ {0,3}(\d{1,5}): |^\[\d+,(\d+)\]<std\w+>:|\[(?:rank|default)(\d+)\]: ?)(?:\[rank(\d+)\]: ?)?")
_GROUP_MARGIN = re.compile(r"^ {2,}[|+] ")  # of an ExceptionGroup
_FRAME = re.compile(r'\s+File ".*", line \d+(?:,|$)')
_EXCEPTION = re.compile(r"([A-Za-z_][\w.]*)(?::.*)?")
_SURELY_AN_EXCEPTION = re.compile(r"(?:Error|Exception|Interrupt)$|\w\.\w")
# When two processes write at once, one's exception can land on the end of the other's source line or its carets.
_AFTER_SOURCE = re.compile(r" .*?[)\]^~]([A-Za-z_][\w.]*(?:Error|Exception|Interrupt)(?:: .*)?)")
_LINK = re.compile(r"The above exception was the direct cause|During handling of the above exception")
_PASSED_ON = re.compile(r"Caught \w+ in (?:DataLoader worker process (\d+)|replica|pin memory)")
_SPAWNED = re.compile(r"-- Process (\d+) terminated with the following error")
_BACKGROUND = ("Exception ignored", "Exception in thread")
_NATIVE = re.compile(r"\s*what\(\):\s+(?:\[Rank \d+\] )?(.*)|.*(Watchdog caught collective operation timeout.*)")
_OWN_RANK = re.compile(r"\bRank (\d+)\]")
_UNPRINTED = re.compile(r"object type name: (\w+)")  # all that Python says when printing a traceback itself fails
_PROGRESS = re.compile(r"\b(?:step|iter|iteration|epoch|batch)\W{1,3}\d|it/s|s/it|\bloss[=: ]+\d", re.IGNORECASE)
_CHATTER = re.compile(
    r"[=-]{5}|frame #|wandb:|srun:|slurmstepd|\[?[WEI]\d{3,4} |terminate called|object (?:address|refcount|type|repr)"
    r"|lost sys\.stderr|Extension modules:|Fatal Python error|(?:Current t|T)hread 0x|.*(?:NCCL INFO|\] Assertion `)"
)


@dataclass
class Error:
    """An exception with what led to it. The counts are filled in as later lines are read."""

    text: str  # the line that names it
    at: int
    rank: int | None = None
    worker: int | None = None  # the loader worker that raised it
    frames: list[str] = field(default_factory=list)
    detail: list[str] = field(default_factory=list)  # the further lines of its message
    earlier: Error | None = None  # the one that it was raised from, or while handling
    background: bool = False  # of a thread or a destructor, so it ended nothing by itself
    native: bool = False
    interrupted: bool = False  # a signal handler raised while it was being printed
    lines_after: int = 0
    steps_after: int = 0

    @property
    def chain(self) -> list[Error]:
        """The first error that was raised, and so on up to this one."""
        errors = [self]
        while errors[-1].earlier:
            errors.append(errors[-1].earlier)
        return errors[::-1]


def split_label(line: str) -> tuple[int | None, str]:
    """The rank that printed a line, if it says, and the line without that label."""
    if not (label := _LABEL.search(line)):
        return None, line
    return int(label[label.lastindex or 0]), line[label.end() :]


def is_chatter(line: str) -> bool:
    """Whether it is a line that launchers and libraries add to any death."""
    return line.startswith((" ", "│", "╰")) or bool(_CHATTER.match(line))


class _Stream:
    """The lines of one rank. Ranks that print no label share a stream, in which their tracebacks may interleave."""

    def __init__(self) -> None:
        self.errors: list[Error] = []
        self.lines = self.steps = 0  # those that belong to no traceback
        self._open = 0
        self._frames: list[str] = []
        self._previous = ""
        self._background = self._linked = self._in_message = False
        self._spawned: int | None = None

    def read(self, at: int, rank: int | None, line: str) -> None:
        previous, self._previous = self._previous, line
        if "Traceback (most recent call last)" in line:
            self._open += 1
            self._background = previous.startswith(_BACKGROUND)
        elif _FRAME.match(line):
            self._open = self._open or 1
            self._frames.append(line)
        elif _LINK.match(line):
            self._linked = True
        elif spawned := _SPAWNED.match(line):
            self._spawned = int(spawned[1])
        elif native := _NATIVE.fullmatch(line):
            own = _OWN_RANK.search(line)
            self._add(Error(native[1] or native[2] or line, at, int(own[1]) if own else rank, native=True))
        elif unprinted := _UNPRINTED.match(line):
            self._close(Error(unprinted[1], at, rank, interrupted=True))
        elif self._open and (exception := self._exception_in(line, previous)):
            self._close(Error(exception, at, rank if self._spawned is None else self._spawned))
        else:
            self._read_other(line)

    @staticmethod
    def _exception_in(line: str, previous: str) -> str | None:
        if not (named := _EXCEPTION.fullmatch(line)):
            return joined[1] if (joined := _AFTER_SOURCE.fullmatch(line)) else None
        if _SURELY_AN_EXCEPTION.search(named[1]):
            return line
        other_output = named[1].isupper() or is_chatter(line) or _PROGRESS.search(line)
        return line if previous.startswith((" ", "╰")) and not other_output else None

    def _close(self, error: Error) -> None:
        error = replace(error, frames=self._frames, background=self._background)
        last = self.errors[-1] if self.errors else None
        if last and (passed_on := _PASSED_ON.search(last.text)):
            self.errors.pop()
            error.background, error.worker = last.background, int(passed_on[1]) if passed_on[1] else None
        elif last and self._linked:
            self.errors.pop()
            error.background, error.worker, error.earlier = last.background, last.worker, last
            error.rank = last.rank if error.rank is None else error.rank
        self._open, self._frames = max(self._open - 1, 0), []
        self._background, self._linked, self._spawned = False, False, None
        self._add(error)

    def _add(self, error: Error) -> None:
        error.lines_after, error.steps_after = -self.lines, -self.steps
        self.errors.append(error)
        self._in_message = True

    def _read_other(self, line: str) -> None:
        step = bool(_PROGRESS.search(line)) and not line.startswith(" " * 4)
        if self._open or step or line.startswith(_BACKGROUND) or _CHATTER.match(line):
            self._in_message = False
        if self._in_message and len(self.errors[-1].detail) < MOST_DETAIL:
            self.errors[-1].detail.append(line.strip())
        self.lines += not (is_chatter(line) or line.startswith(_BACKGROUND))
        self.steps += step


def errors_in(lines: Sequence[str]) -> list[Error]:
    """Every error in the order printed. Those of one chain are one error."""
    streams: defaultdict[int | None, _Stream] = defaultdict(_Stream)
    for at, labelled in enumerate(lines):
        rank, line = split_label(labelled)
        if line.strip():
            streams[rank].read(at, rank, _GROUP_MARGIN.sub("", line))
    for stream in streams.values():
        for error in stream.errors:
            error.lines_after += stream.lines
            error.steps_after += stream.steps
    return sorted((error for stream in streams.values() for error in stream.errors), key=lambda error: error.at)
