"""Keeps torch's CPU threads from spinning while other programs want the same cores.

OpenMP's threads spin for milliseconds as they wait for each other. That is quickest on a quiet machine. But when
another program has taken the core of one, the rest waste their turns, and a step takes ten times as long or more.

GOMP_SPINCOUNT is read only at start-up, and a low one costs up to a third on a quiet machine. However, libgomp's manual
says under that variable that it spins just 100 times while it has more threads than there are CPUs. So while the
machine is busy we keep a second, idle team of threads. The working team keeps its size, so no result changes.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from segtui.system.neighbours import CoreSeconds, other_cores

CHECK_S = 1.0
QUIET_CHECKS = 3  # in a row, before spinning again

_free_cores: int | None = None  # at the last check that found the machine busy, until it is quiet again


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    ended = threading.Event()
    threading.Thread(target=_watch, args=(ended,), name="segtui-shared-cores", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def use_free_cores(threads: int) -> None:
    """Of `threads`, run as many as have a core. That is quicker still, but the last digits of results depend on it."""
    import torch

    if (wanted := min(threads, _free_cores or threads)) != torch.get_num_threads():
        torch.set_num_threads(wanted)


def _watch(ended: threading.Event) -> None:
    while _wait_until(ended, busy=True, checks=1):
        if "torch" in sys.modules:
            team = threading.Thread(target=_keep_idle_team, args=(ended,), daemon=True)
            team.start()
            team.join()


def _keep_idle_team(ended: threading.Event) -> None:
    """A thread's first parallel operation gives it a team, which lasts until the thread ends."""
    import torch

    torch.ones(1 << 18)
    _wait_until(ended, busy=False, checks=QUIET_CHECKS)


def _wait_until(ended: threading.Event, *, busy: bool, checks: int) -> bool:
    """False if the work ended first."""
    global _free_cores
    before, seen = CoreSeconds.now(), 0
    while seen < checks and not ended.wait(CHECK_S):
        now = CoreSeconds.now()
        if others := other_cores(before, now):
            _free_cores = max(round(now.cores - others), 1)
        before, seen = now, seen + 1 if bool(others) == busy else 0
    if not busy or ended.is_set():
        _free_cores = None
    return seen == checks
