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


class _Watch:
    free_cores: int | None = None  # None while the machine is quiet

    def until(self, ended: threading.Event) -> None:
        before, quiet_checks, quiet_again = CoreSeconds.now(), 0, threading.Event()
        while not ended.wait(CHECK_S):
            now = CoreSeconds.now()
            others, before = other_cores(before, now), now
            quiet_checks = 0 if others else quiet_checks + 1
            if others and "torch" in sys.modules:
                if self.free_cores is None:
                    quiet_again = threading.Event()
                    threading.Thread(target=_keep_idle_team, args=(quiet_again,), daemon=True).start()
                self.free_cores = max(round(now.cores - others), 1)
            elif quiet_checks == QUIET_CHECKS:
                self.free_cores = None
                quiet_again.set()
        self.free_cores = None
        quiet_again.set()


_watch = _Watch()  # OpenMP's threads belong to the whole process, so there is one


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    ended = threading.Event()
    threading.Thread(target=_watch.until, args=(ended,), name="segtui-shared-cores", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def use_free_cores(threads: int) -> None:
    """Of `threads`, run as many as have a core. That is quicker still, but the last digits of results depend on it."""
    import torch

    if (wanted := min(threads, _watch.free_cores or threads)) != torch.get_num_threads():
        torch.set_num_threads(wanted)


def _keep_idle_team(until: threading.Event) -> None:
    """A thread's first parallel operation gives it a team, which lasts until the thread ends."""
    import torch  # if the main thread is still importing it, this waits

    torch.ones(1 << 18)
    until.wait()
