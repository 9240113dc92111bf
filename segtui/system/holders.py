"""The machine's processes: whose they are, what they hold, and which run they belong to."""

from __future__ import annotations

import contextlib
import os
import re
import time
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import psutil

from segtui.errors import InputError
from segtui.record.log import RUN_DIR_VARIABLE
from segtui.record.storage.folder import RunFolder

_SUPERVISORS = ("segtui.supervise.supervisor", "segtui.launch.sweep")
_PYTHON = re.compile(r"python[\d.]*|pt_\w+|torchrun|accelerate")


@dataclass(frozen=True)
class Process:
    pid: int
    user: str | None  # None for a process of the host, seen from a container
    command: str | None
    run: str | None = None  # its id
    run_dir: str | None = None
    cpu_percent: float | None = None  # of one core
    rss_bytes: int | None = None
    age_s: float | None = None
    gpus: list[int] = field(default_factory=list)  # by NVML's index
    gpu_bytes: int | None = None


def short_command(name: str, words: list[str]) -> str:
    """The program and, for Python, its script or module. Never other arguments, which may hold secrets."""
    if not words or not _PYTHON.fullmatch(program := Path(words[0]).name):
        return name
    for before, word in pairwise(words):
        if word == "-c":
            break
        if before == "-m":
            return f"{program} -m {word}"
        if (before == words[0] or word.endswith(".py")) and not word.startswith("-"):
            return f"{program} {Path(word).name}"
    return program


@dataclass(frozen=True)
class _Known:
    """What is read only once of a process."""

    name: str
    facts: Process
    watched: int | None = None  # the process that it records, if it is the supervisor of `segtui watch`


def _learn(process: psutil.Process, name: str) -> _Known:
    words: list[str] = []
    run = watched = None
    with contextlib.suppress(psutil.Error, OSError):
        words = process.cmdline()
        # Anybody may read a supervisor's command line, but only its owner a job's environment.
        if words[2:3] == ["-m"] and words[4:] and words[3] in _SUPERVISORS:
            run = words[4]
            with contextlib.suppress(InputError):
                spec = RunFolder(Path(run)).spec() if process.uids().real == os.getuid() else None
                watched = spec.options["process"]["pid"] if spec and spec.only_watches else None
        else:
            run = process.environ().get(RUN_DIR_VARIABLE)
    facts = Process(process.pid, process.username(), short_command(name, words), run and Path(run).name, run)
    return _Known(name, facts, watched)


class ProcessScanner:
    """CPU use is measured from one `scan` to the next."""

    def __init__(self) -> None:
        self._known: dict[psutil.Process, _Known] = {}

    def scan(self) -> dict[int, Process]:
        earlier, self._known, now = self._known, {}, time.time()
        found: dict[int, Process] = {}
        parents: dict[int, int] = {}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError), process.oneshot():
                if not (rss := process.memory_info().rss):  # a kernel thread, or a zombie
                    continue
                name, before, since_last_scan = process.name(), earlier.get(process), process.cpu_percent()
                known = before if before and before.name == name else _learn(process, name)  # an exec changes the name
                percent = since_last_scan if known is before else None
                age_s = round(max(now - process.create_time(), 0))
                found[process.pid] = replace(known.facts, cpu_percent=percent, rss_bytes=rss, age_s=age_s)
                self._known[process], parents[process.pid] = known, process.ppid()
        return self._with_runs(found, parents)

    def _with_runs(self, found: dict[int, Process], parents: dict[int, int]) -> dict[int, Process]:
        """A process belongs to the run of its nearest ancestor that has one."""
        roots = {known.watched: known.facts for known in self._known.values() if known.watched}
        roots |= {pid: process for pid, process in found.items() if process.run}
        for pid in found:
            ancestor, passed = pid, set()
            while ancestor not in roots and ancestor in parents and ancestor not in passed:
                passed.add(ancestor)
                ancestor = parents[ancestor]
            if (root := roots.get(ancestor)) and not found[pid].run:
                found[pid] = replace(found[pid], run=root.run, run_dir=root.run_dir)
        return found
