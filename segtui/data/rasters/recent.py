"""The last decoded file of each thread, so that its windows and slices do not decode it again and again."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_held = threading.local()


def recent(slot: str, path: Path, detail: object, load: Callable[[], T]) -> T:
    """What `load` gave for this file, until the slot is asked for another. An image and its labels use two slots."""
    try:
        status = path.stat()
    except OSError:
        return load()  # which names the problem
    key, slots = (path, status.st_mtime_ns, status.st_size, detail), _held.__dict__
    if slot not in slots or slots[slot][0] != key:
        slots.pop(slot, None)  # first, so that two large files are never held at once
        slots[slot] = key, load()
    return slots[slot][1]


def forget_recent() -> None:
    """Frees what this thread holds."""
    _held.__dict__.clear()
