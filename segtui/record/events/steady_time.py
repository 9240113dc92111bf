"""The time in events: Unix time as of an attempt's start, carried on by a clock that nobody can set.

So a step of the wall clock, or a laptop's sleep, adds nothing to a duration and trips no limit. All processes of an
attempt on one machine share the supervisor's origin. `segtui.log` loads this module, so it must run on Python 3.8.
"""

from __future__ import annotations

import os
import time

VARIABLE = "SEGTUI_ATTEMPT_CLOCK"

# Not `time.monotonic`, which on macOS counted from each process's own start until Python 3.10.
_CLOCK = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)


def _boot() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:  # noqa: PTH123 (pathlib is slow to import)
            return file.read().strip()
    except OSError:
        return ""


def _inherited_origin() -> float | None:
    origin, _, boot = os.environ.get(VARIABLE, "").partition("@")
    return float(origin) if origin and boot == _boot() else None


_origin = _inherited_origin() or time.time() - time.clock_gettime(_CLOCK)


def now() -> float:
    return _origin + time.clock_gettime(_CLOCK)


def lag() -> float:
    """Seconds by which the wall clock is ahead of this one."""
    return time.time() - now()


def restart(not_before: float = 0.0) -> None:
    """For a new attempt, which must come after the last one even if the wall clock has been set back since."""
    global _origin
    _origin = max(time.time(), not_before) - time.clock_gettime(_CLOCK)


def environment() -> dict[str, str]:
    return {VARIABLE: f"{_origin!r}@{_boot()}"}
