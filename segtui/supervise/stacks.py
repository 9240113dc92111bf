"""Finds out where each Python process of a job is.

A hooked process answers by itself. One that holds the GIL can't, and has faulthandler write its stack. Any other is
read from outside by py-spy, which the supervisor may do as its ancestor.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sysconfig
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import psutil

from segtui.inject.frames import OURS, TORCH, is_polling, owner
from segtui.inject.reporter import REPORT_S, STACK_SIGNAL
from segtui.profiling.script.profile import source_line
from segtui.profiling.script.reports import Report, Reports
from segtui.record.schema.profile import CodeLine, ProcessStack, ThreadStack
from segtui.record.storage.identity import Identity

ANSWER_S = 3 * REPORT_S
DUMP_S, SPY_S = 0.3, 10.0
MOST_FRAMES = 60
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_WAITING = re.compile(r"/(queues?|selectors|connection|popen_\w+|subprocess|distributed_c10d)\.py$")


def _line(file: str, line: int, function: str) -> CodeLine:
    return {"file": file, "line": line, "function": function, "code": source_line(file, line)}


def _thread(name: str, frames: Sequence[Sequence[Any]]) -> ThreadStack:
    """In a forked worker, the frames beyond `_bootstrap` are its parent's."""
    forked = (i for i, (file, _, function) in enumerate(frames) if function == "_bootstrap" and "process.py" in file)
    kept = [frame for frame in frames[: next(forked, None)] if owner(frame[0]) != OURS]
    return {"name": name, "frames": [_line(*frame) for frame in kept[:MOST_FRAMES]]}


def _dumped(member: Identity, report: Report) -> list[ThreadStack]:
    file = report.path.with_suffix(".stack")
    try:
        start = file.stat().st_size
        member.signal(STACK_SIGNAL)
        time.sleep(DUMP_S)
        text = file.read_bytes()[start:].decode(errors="replace")
    except OSError:
        return []
    # faulthandler lists the newest thread first, and writes what is not ASCII as escapes.
    blocks = [_DUMPED_FRAME.findall(block) for block in reversed(text.split("\n\n"))]
    blocks = [frames for frames in blocks if frames and owner(frames[-1][0]) != OURS]
    return [
        _thread("thread" if index else "MainThread", [(_unescaped(f), int(line), name) for f, line, name in frames])
        for index, frames in enumerate(blocks)
    ]


def _unescaped(text: str) -> str:
    return re.sub(r"\\(x\w{2}|u\w{4}|U\w{8})", lambda escape: chr(int(escape[1][1:], 16)), text)


def _spied(pid: int) -> tuple[list[ThreadStack], str | None]:
    program = shutil.which("py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if program is None:
        return [], "It has no hooks, and py-spy is not installed."
    try:
        command = [program, "dump", "--json", "--nonblocking", "--pid", str(pid)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=SPY_S)
        threads = sorted(json.loads(done.stdout), key=lambda thread: thread["thread_name"] not in ("MainThread", None))
    except subprocess.TimeoutExpired:
        return [], "It has no hooks, and py-spy did not answer."
    except ValueError:
        reason = done.stderr.strip().partition("\n")[0]
        return [], f"It has no hooks, and py-spy can't read it: {reason}"
    return [
        _thread(thread["thread_name"] or "thread", [(f["filename"], f["line"], f["name"]) for f in thread["frames"]])
        for thread in threads
    ], None


def _role(member: Identity, main: Identity, report: Report | None) -> str | None:
    """None for a process that is no Python, or only one of its helpers."""
    plain = "main" if member == main else "child"
    if report:
        rank = "" if report.rank is None else f"rank {report.rank}"
        return f"worker of {rank}".removesuffix(" of ") if report.is_worker else rank or plain
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(member.pid)
        helper = any("resource_tracker" in word for word in process.cmdline())
        if "python" in os.path.basename(process.exe()).lower() and not helper:  # noqa: PTH119
            return plain
    return None


def _describe(pid: int, role: str, threads: list[ThreadStack], problem: str | None) -> ProcessStack:
    frames = threads[0]["frames"] if threads else []
    above_torch = [frame for frame in frames if owner(frame["file"]) > TORCH]
    at = max(above_torch, key=lambda frame: owner(frame["file"]), default=None)
    inner = frames[: frames.index(at)] if at else frames
    waiting = any(_WAITING.search(frame["file"]) or frame["function"] == "_engine_run_backward" for frame in inner)
    waiting = waiting or bool(at and is_polling(at["file"], at["line"]))
    return {"pid": pid, "role": role, "at": at, "waiting": waiting, "threads": threads, "problem": problem}


def collect_stacks(members: Sequence[Identity], main: Identity, reports: Reports | None) -> list[ProcessStack]:
    pids, hooked, request = {member.pid for member in members}, {}, None
    if reports:
        with contextlib.suppress(OSError):
            request, deadline = reports.request("stacks"), time.monotonic() + ANSWER_S
            while True:
                reports.poll()
                hooked = {each.pid: each for each in reports.all if each.local and each.pid in pids and not each.ended}
                if time.monotonic() > deadline or all(r.stacks.get("request") == request for r in hooked.values()):
                    break
                time.sleep(0.05)
    stacks = []
    for member in members:
        report = hooked.get(member.pid)
        if (role := _role(member, main, report)) is None:
            continue
        answer = report.stacks if report and report.stacks.get("request") == request else None
        threads = [_thread(thread["name"], thread["frames"]) for thread in answer["threads"]] if answer else []
        if not threads and report and report.takes_signal:
            threads = _dumped(member, report)
        threads, problem = (threads, None) if threads else _spied(member.pid)
        stacks.append(_describe(member.pid, role, threads, problem))
    return stacks


def culprit(stacks: Sequence[ProcessStack]) -> ProcessStack | None:
    """The process that the others wait for: it waits for no other, and the fewest processes share its line."""
    placed = [(stack, (at["file"], at["line"])) for stack in stacks if (at := stack["at"])]
    crowd = Counter(place for _, place in placed)
    fed_by_workers = any(stack["waiting"] and not stack["role"].startswith("worker") for stack, _ in placed)

    def likelihood(item: tuple[ProcessStack, tuple[str, int]]) -> tuple[bool, bool, int]:
        stack, place = item
        return stack["waiting"], stack["role"].startswith("worker") != fed_by_workers, crowd[place]

    return min(placed, key=likelihood)[0] if placed else None
