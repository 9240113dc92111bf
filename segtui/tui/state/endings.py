"""Finds the runs that have just ended or stalled, among all runs, for next to nothing while none has."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable

from segtui.errors import InputError
from segtui.record.events.tail import EventTail
from segtui.record.schema.documents import Result
from segtui.record.state.result import load_result
from segtui.record.state.run import LIVE
from segtui.record.storage.folder import RunFolder
from segtui.tui.state.run_index import RunIndex

QUIET_S = 12.0  # a working supervisor writes more often than this


class _LiveRun:
    """Follows only what its supervisors write, and reads the whole run when that says something or falls silent."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.stalled = False
        self._tails: dict[str, EventTail] = {}
        self._heard = -QUIET_S

    def news(self) -> Result | None:
        eventful, now = False, time.monotonic()
        for tail in self._tails.values():
            for event in tail.events():
                self._heard = now
                eventful |= event["ev"] == "end" or "warning" in event
        if not (eventful or not self._tails or now - self._heard >= QUIET_S or self.folder.result_file.exists()):
            return None
        self._heard = now
        for attempt in self.folder.attempts():
            with contextlib.suppress(OSError):
                self._tails.setdefault(attempt.path.name, EventTail(attempt.events, attempt.events.stat().st_size))
        return load_result(self.folder)


class EndingsSource:
    """`elsewhere` gives runs that have been opened, which need not be in the folder of runs."""

    def __init__(self, elsewhere: Callable[[], Iterable[RunFolder]] = tuple) -> None:
        self._index, self._elsewhere = RunIndex(), elsewhere
        self._versions: dict[str, int | None] | None = None
        self._opened: set[RunFolder] = set()
        self._live: dict[RunFolder, _LiveRun] = {}
        self._ended: set[tuple[str, int]] = set()  # a folder, and how many attempts it had

    def read(self) -> list[Result]:
        """What has happened since the last call. What was over or stalled before the first is no news."""
        earlier = self._look_for_runs()
        news = []
        for folder, run in list(self._live.items()):
            try:
                if (result := run.news()) is None:
                    continue
            except InputError:  # deleted, or damaged
                del self._live[folder]
                continue
            over, stalled = result["status"] not in LIVE, bool(result.get("stall"))
            ending = (result["dir"], result["attempts"])
            ended = over and ending not in self._ended and not result["parent"]  # only its sweep is announced
            ended &= (result["workload"], result["status"]) != ("label", "ok")  # which only says that a screen closed
            if folder not in earlier and (ended or (stalled and not run.stalled)):
                news.append(result)
            run.stalled = stalled
            if over:
                self._ended.add(ending)
                del self._live[folder]
        return news

    def _look_for_runs(self) -> set[RunFolder]:
        """Follow runs that may be live, and return those of them that were there before we looked."""
        root, before = self._index.folder, self._versions
        earlier = {folder for folder in self._elsewhere() if folder.path.parent != root} - self._opened
        self._opened |= earlier
        begun: list[str] = []
        if (versions := self._index.scan()) is not None:
            self._versions = versions
            if before is None:
                unended = (name for name in versions if not os.path.exists(f"{root}/{name}/result.json"))  # noqa: PTH110
                earlier |= {RunFolder(root / name) for name in unended}
            else:
                begun = [name for name, version in versions.items() if before.get(name, ...) != version]
        for folder in (*earlier, *(RunFolder(root / name) for name in begun)):
            self._live.setdefault(folder, _LiveRun(folder))
        return earlier
