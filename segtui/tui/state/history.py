"""Every run's result for the history. One that has ended is read once, so a thousand are cheap to keep in view."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from segtui.errors import InputError
from segtui.record.documents import Result
from segtui.record.folder import RunFolder, list_runs
from segtui.record.reader import RunReader
from segtui.record.result import build_result, load_result
from segtui.record.state import LIVE
from segtui.report.summary import headline, status_word

LOST_RECHECK_S = 30  # a run on another host may only have been silent


@dataclass(frozen=True, eq=False)
class Entry:
    folder: RunFolder
    result: Result | None  # None if the run can't be opened, and then `problem` says why
    problem: str = ""

    @property
    def status(self) -> str:
        return self.result["status"] if self.result else "damaged"

    @property
    def created(self) -> float:
        return self.result["created"] if self.result else 0

    @property
    def parent(self) -> str | None:
        return self.result["parent"] if self.result else None

    @cached_property
    def _words(self) -> str:
        if not (result := self.result):
            return f"{self.folder.id} damaged".lower()
        options = (f"{name}={value}" for name, value in result["options"].items())
        facts = (result[key] for key in ("id", "name", "workload", "device", "parent"))
        return " ".join([*filter(None, facts), status_word(result), headline(result), *options]).lower()

    def matches(self, query: str) -> bool:
        return all(word in self._words for word in query.lower().split())


class HistorySource:
    def __init__(self, folders: Callable[[], Iterable[RunFolder]] = list_runs) -> None:
        self._folders = folders
        self._known: dict[str, tuple[object, Entry]] = {}
        self._readers: dict[str, RunReader] = {}
        self._entries: list[Entry] | None = None

    def read(self) -> list[Entry] | None:
        """Newest first, or None if nothing has changed."""
        self._known = {folder.id: self._entry(folder) for folder in self._folders()}
        self._readers = {name: reader for name, reader in self._readers.items() if self._is_live(name)}
        entries = sorted((entry for _, entry in self._known.values()), key=lambda entry: -entry.created)
        if entries == self._entries:
            return None
        self._entries = entries
        return entries

    def _is_live(self, name: str) -> bool:
        return name in self._known and self._known[name][1].status in LIVE

    def _entry(self, folder: RunFolder) -> tuple[object, Entry]:
        try:
            version: object = os.stat(f"{folder.path}/ranks").st_mtime_ns  # noqa: PTH116 (cheaper; a resume changes it)
        except OSError:
            version = None
        before, entry = self._known.get(folder.id, (None, None))
        if entry and entry.status in ("lost", "damaged"):
            version = (version, time.monotonic() // LOST_RECHECK_S)
        if entry and before == version and entry.status not in LIVE:
            return version, entry
        try:
            if entry and entry.status in LIVE:
                reader = self._readers[folder.id] = self._readers.get(folder.id) or RunReader(folder)
                return version, Entry(folder, build_result(reader.poll()))
            return version, Entry(folder, load_result(folder))
        except InputError as error:
            return version, Entry(folder, None, str(error))
