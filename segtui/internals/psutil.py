"""What psutil knows of a process, and has no public name for."""

from __future__ import annotations

import psutil


def unadjusted_start(process: psutil.Process) -> float | None:
    """The kernel's own start time. On macOS `create_time()` moves when the clock is set, and this does not."""
    return process._ident[1]  # type: ignore[attr-defined]
