"""What launchers say of how their ranks ended: torchrun, spawn, Lightning, accelerate, DeepSpeed, srun, mpirun."""

from __future__ import annotations

import re
import signal
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

LAUNCHER_ERROR = re.compile(r"[\w.]*(?:ChildFailedError|CalledProcessError|Process(?:Exited|Raised)Exception)\b")

_ROUND = re.compile(r"failed \(exitcode: (?P<code>-?\d+)\) local_rank: (?P<rank>\d+)")
_REPORTS = tuple(
    re.compile(pattern)
    for pattern in (
        r"process (?P<rank>\d+) terminated with (?:signal (?P<signal>SIG\w+)|exit code (?P<code>\d+))",
        r"\[rank: (?P<rank>\d+)\] Child process with PID \d+ terminated with code (?P<code>-?\d+)",
        r"CalledProcessError: .* died with <Signals\.(?P<signal>SIG\w+)",
        r"exits with return code = (?P<code>-?\d+)",
        r"srun: error: \S+ tasks? (?P<rank>\d+)\S*: (?:Exited with exit code (?P<code>\d+)|(?P<signal>[A-Za-z ]+))",
        r"process rank (?P<rank>\d+) with PID \d+ on node \S+ exited on signal (?P<number>\d+)",
    )
)
_ENTRY = re.compile(
    r"^ +rank +: (?P<rank>\d+) .*\n +exitcode +: (?P<code>-?\d+) \(pid: (?P<pid>\d+)\).*"
    r"(?:\n.*\n +traceback : (?P<traceback>Traceback.*(?:\n .*)*))?",
    re.MULTILINE,
)
_FORCED = re.compile(r"Unable to shutdown process (\d+)")
_SIGNALS = {
    **{name: number for number in signal.Signals for name in (number.name, signal.strsignal(number))},
    "Out Of Memory": signal.SIGKILL,
}


@dataclass(frozen=True)
class RankExit:
    rank: int | None
    code: int  # negative for a signal
    traceback: Sequence[str] = ()  # torchrun repeats that of a script with `@record`, whose output may be elsewhere


def last_round(lines: Sequence[str]) -> Sequence[str]:
    """Without the output of ranks that torchrun went on to restart."""
    ends = [at for at, line in enumerate(lines) if _ROUND.search(line)]
    return lines[ends[-2] + 1 :] if len(ends) > 1 else lines


def _summary(text: str) -> Iterator[RankExit]:
    """torchrun's table. It lists what it takes for the root cause last."""
    others, _, root = text.rpartition("Root Cause (first observed failure)")
    forced = _FORCED.findall(text)
    for entry in (*_ENTRY.finditer(root), *_ENTRY.finditer(others)):
        if entry["pid"] not in forced:
            traceback = textwrap.dedent(f"  {entry['traceback'] or ''}").splitlines()
            yield RankExit(int(entry["rank"]), int(entry["code"]), traceback)


def _reported(lines: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> Iterator[RankExit]:
    for said in (match.groupdict() for line in lines for pattern in patterns if (match := pattern.search(line))):
        number = said.get("number") or _SIGNALS.get((said.get("signal") or "").strip())
        if code := -int(number) if number else int(said.get("code") or 0):
            yield RankExit(int(said["rank"]) if "rank" in said else None, code)


def rank_exits(lines: Sequence[str]) -> list[RankExit]:
    """The ranks that ended badly, starting with the one that the launcher noticed first.

    Those that the launcher itself then ended are left out.
    """
    exits = list(_summary("\n".join(lines))) or list(_reported(lines, (_ROUND, *_REPORTS)))
    return [ended for ended in exits if -ended.code not in (signal.SIGTERM, signal.SIGINT)] or exits[:1]
