"""Reads a stack: which line of the user's own code it is at, and what kind of work that is."""

from __future__ import annotations

import functools
import gc
import inspect
import linecache
import os
import re
import sys
from traceback import walk_stack
from typing import Any, NamedTuple

# What a thread is doing.
MODEL, LOADER, TIMED, VALIDATION, COLLECTIVE, OTHER = "model", "loader", "timed", "validation", "collective", "other"
# Whose code a file is. A sample is charged to the highest of these on the stack.
OURS, PYTHON, TORCH, LIBRARY, OWN = range(5)

_BLOCKED, _CHILD = "blocked", "child"
_STANDARD = re.compile(r"/lib(64)?/python3\.\d+t?/|/bin/[\w-]+$|^<(?!string>|stdin>)")  # with installed commands
_BLOCKING = re.compile(r"/(queue|queues|threading|selectors|connection|synchronize|pool|_base)\.py$")
_FETCHING = re.compile(r"__next__$|_?(get|next|load|fetch|read|sample)_\w*batch")
_VALIDATING = re.compile(r"_?(run_|do_)?(val|valid|validate|validation|eval|evaluate|evaluation)(_|$)")
_QUEUE_STATE = re.compile(r"\.(full|empty|qsize)\(\)|\b(Full|Empty)\b")
MOST_CODES = 20_000


class Place(NamedTuple):
    file: str
    line: int
    function: str


class Reading(NamedTuple):
    place: Place | None  # the innermost line of the user's own code or, without one, of a library other than torch
    activity: str
    blocked: bool  # on a queue, a pipe or a lock
    child: bool  # of multiprocessing, as loader workers are
    idle: bool  # if it is a worker, it waits for work, or for room for what it has made


def owner(file: str) -> int:
    if "/segtui/inject/" in file:
        return OURS
    if "site-packages" in file or "dist-packages" in file:
        return TORCH if re.search(r"-packages/(torch|tqdm)/", file) else LIBRARY
    if "torchinductor_" in file:
        return TORCH
    return PYTHON if _STANDARD.search(file) else OWN


def _kind(code: Any, whose: int) -> str | None:
    file, name = code.co_filename, code.co_name
    if whose == OURS:
        return TIMED if name == "timed" else None
    if whose == PYTHON:
        if name == "_bootstrap" and file.endswith("process.py"):
            return _CHILD
        return _BLOCKED if _BLOCKING.search(file) else None
    if whose == TORCH:
        if file.endswith("distributed_c10d.py") or name == "_distributed_broadcast_coalesced":
            return COLLECTIVE
        return MODEL if name == "_call_impl" or "/torch/optim/" in file else None
    generator = code.co_flags & inspect.CO_GENERATOR and name != "<genexpr>"
    if _FETCHING.match(name) or (generator and (whose == OWN or name == "__iter__")):
        return LOADER
    if name == "__getitem__" and whose == OWN:
        return LOADER
    return VALIDATION if _VALIDATING.match(name) else None


@functools.lru_cache(1024)
def is_polling(file: str, line: int) -> bool:
    """Whether this line sleeps until a queue has room or work, as some workers do in place of blocking on it."""
    before = "".join(linecache.getlines(file)[max(line - 6, 0) : line])
    return "sleep(" in linecache.getline(file, line) and bool(_QUEUE_STATE.search(before))


class StackReader:
    def __init__(self) -> None:
        self._codes: dict[int, tuple[int, str | None, str, Any]] = {}
        self._loop: set[int] = set()

    def _describe(self, code: Any) -> tuple[int, str | None, str, Any]:
        if len(self._codes) > MOST_CODES:
            self._codes.clear()
        whose, path = owner(code.co_filename), _path(code.co_filename)
        known = self._codes[id(code)] = (whose, _kind(code, whose), path, code)  # held, so that its id is not reused
        return known

    def note_loop(self, frame: Any) -> None:
        """Functions that lead to a training step are the loop itself, even if they look like a loader."""
        self._loop.update(id(each.f_code) for each, _ in walk_stack(frame))

    def read(self, frame: Any) -> Reading:
        best, place, kinds, blocked = TORCH, None, set(), ""
        while frame is not None:
            code = frame.f_code
            whose, kind, path, _ = self._codes.get(id(code)) or self._describe(code)
            if kind == _CHILD:  # beyond it lie the parent's frames, as they were at the fork
                break
            if whose > best:
                best, place = whose, Place(path, frame.f_lineno or 0, code.co_name)
            if kind == _BLOCKED:
                blocked = code.co_name if place is None else blocked
            elif kind and (kind == TIMED or id(code) not in self._loop):
                kinds.add(kind)
            frame = frame.f_back
        activity = next((kind for kind in (COLLECTIVE, TIMED, VALIDATION, MODEL, LOADER) if kind in kinds), OTHER)
        child = frame is not None
        idle = (
            blocked == "put" or bool(blocked and kinds <= {TIMED}) or bool(child and place and is_polling(*place[:2]))
        )
        return Reading(place, LOADER if blocked and activity == OTHER else activity, bool(blocked), child, idle)


def _path(file: str) -> str:
    return file if file.startswith("<") else os.path.abspath(file)  # noqa: PTH100


def stack_of(frame: Any) -> list[Place]:
    """The innermost frame first."""
    return [Place(_path(each.f_code.co_filename), line or 0, each.f_code.co_name) for each, line in walk_stack(frame)]


def current_frames() -> dict[int, Any]:
    """Python 3.11 can deadlock if it collects garbage inside this call."""
    collecting = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if collecting:
        gc.disable()
    try:
        return sys._current_frames()
    finally:
        if collecting:
            gc.enable()
