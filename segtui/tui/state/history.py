"""Every run's result for the history. One that has ended is read once, so thousands are cheap to keep in view."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from segtui.errors import InputError
from segtui.record.schema.documents import Result
from segtui.record.state.reader import RunReader
from segtui.record.state.result import build_result, load_result
from segtui.record.state.run import LIVE
from segtui.record.storage.folder import RunFolder
from segtui.report.settings import Condition, searchable, settings_of
from segtui.report.summary import headline, status_word
from segtui.tui.state.run_index import RunIndex, version_of

LOST_RECHECK_S = 30  # a run on another host may only have been silent


@dataclass(frozen=True, eq=False)
class ListedRun:
    folder: RunFolder
    result: Result | None  # None if the run can't be opened, and then `problem` says why
    problem: str = ""

    @cached_property
    def id(self) -> str:
        return self.folder.id

    @cached_property
    def status(self) -> str:
        return self.result["status"] if self.result else "damaged"

    @property
    def created(self) -> float:
        return self.result["created"] if self.result else 0

    @cached_property
    def parent(self) -> str | None:
        return self.result["parent"] if self.result else None

    @property
    def settings(self) -> Mapping[str, Any]:
        return settings_of(self.result["workload"], self.result["results"]) if self.result else {}

    @cached_property
    def _words(self) -> str:
        if not (result := self.result):
            return f"{self.folder.id} damaged".lower()
        options = (f"{name}={value}" for name, value in result["options"].items())
        facts = (result[key] for key in ("id", "name", "workload", "device", "parent"))
        return " ".join([*filter(None, facts), status_word(result), headline(result), *options]).lower()

    def matches(self, query: str) -> bool:
        """A word such as `lr<0.01` is a condition on a setting or an option."""
        return all(word in self._words or self._meets(Condition.find(word)) for word in query.lower().split())

    def _meets(self, condition: Condition | None) -> bool:
        return bool(condition and self.result and condition.holds(searchable(self.result)))


class HistorySource:
    """Of every run, or only of those that `folders` gives."""

    def __init__(self, folders: Callable[[], Iterable[RunFolder]] | None = None) -> None:
        self._folders, self._index = folders, RunIndex()
        self._versions: dict[str, int | None] = {}
        self._known: dict[str, ListedRun] = {}  # newest first
        self._unsettled: dict[str, float] = {}  # when to read each of these again
        self._readers: dict[str, RunReader] = {}
        self._first = True

    def read(self) -> list[ListedRun] | None:
        """Newest first, or None if nothing has changed."""
        now, count = time.monotonic(), len(self._known)
        stale = self._started()
        changed, self._first = self._first or len(self._known) != count, False
        stale |= {name: self._known[name].folder for name, due in self._unsettled.items() if due <= now}
        arrived = False
        for name, folder in stale.items():
            before, entry = self._known.get(name), self._entry(folder)
            if before is None or (before.result, before.problem) != (entry.result, entry.problem):
                self._known[name], changed = entry, True
                arrived |= before is None or before.created != entry.created
            self._unsettled.pop(name, None)
            if entry.status in (*LIVE, "lost", "damaged"):
                self._unsettled[name] = now + LOST_RECHECK_S * (entry.status not in LIVE)
            if entry.status not in LIVE:
                self._readers.pop(name, None)
        if arrived:
            self._known = dict(sorted(self._known.items(), key=lambda item: -item[1].created))
        return list(self._known.values()) if changed else None

    def _started(self) -> dict[str, RunFolder]:
        """The runs that are new or have a new attempt. Those that are gone are forgotten."""
        given = {folder.id: folder for folder in self._folders()} if self._folders else None
        versions = self._index.scan() if given is None else {n: version_of(str(f.path)) for n, f in given.items()}
        if versions is None or versions == self._versions:
            return {}
        before, self._versions = self._versions, versions
        for name in before.keys() - versions.keys():
            for table in (self._known, self._unsettled, self._readers):
                table.pop(name, None)
        names = (name for name, version in versions.items() if before.get(name, ...) != version)
        return {name: given[name] if given else RunFolder(self._index.folder / name) for name in names}

    def _entry(self, folder: RunFolder) -> ListedRun:
        try:
            if (entry := self._known.get(folder.id)) and entry.status in LIVE:
                reader = self._readers[folder.id] = self._readers.get(folder.id) or RunReader(folder)
                return ListedRun(folder, build_result(reader.poll()))
            return ListedRun(folder, load_result(folder))
        except InputError as error:
            return ListedRun(folder, None, str(error))
