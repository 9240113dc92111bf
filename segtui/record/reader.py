"""Follows a run folder. Readers start from the last summary, so a long run opens as fast as a short one."""

from __future__ import annotations

import contextlib
import heapq
import os
import time
from collections.abc import Iterator

from segtui.errors import CauseKind
from segtui.record.attempt import AttemptState
from segtui.record.documents import RankStatus
from segtui.record.events import FORMAT, Event
from segtui.record.files import read_json, write_json
from segtui.record.folder import Attempt, RunFolder
from segtui.record.liveness import SlurmQueue, liveness, starter_alive
from segtui.record.state import Rank, RunState
from segtui.record.tail import EventTail

START_WAIT_S = 60
REQUEUED: CauseKind = "preempted"


class AttemptReader:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.state = AttemptState(attempt.rank, attempt.number)
        self._tails: dict[str, EventTail] = {}
        self._closed: set[str] = set()  # writers that have ended: a loader may leave thousands
        summary = read_json(attempt.summary) or {}
        if summary.get("format") == FORMAT:
            with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError, ArithmeticError):  # only a cache
                tails = {name: EventTail(attempt.path / name, int(at)) for name, at in summary["offsets"].items()}
                self.state, self._tails, self._closed = (
                    AttemptState.load(summary["state"]),
                    tails,
                    set(summary["closed"]),
                )
                self.state.rank, self.state.number = attempt.rank, attempt.number

    def poll(self) -> bool:
        """Take in new events, and say whether there were any."""
        with contextlib.suppress(OSError):
            for name in os.listdir(self.attempt.path):  # noqa: PTH208 (names alone are much cheaper)
                if name.endswith(".jsonl") and name not in self._tails and name not in self._closed:
                    self._tails[name] = EventTail(self.attempt.path / name)
        changed = False
        streams = [self._labelled(name, tail) for name, tail in sorted(self._tails.items())]
        for name, event in heapq.merge(*streams, key=lambda item: item[1]["t"]):
            self.state.apply(name.removesuffix(".jsonl"), event)
            changed = True
            if event["ev"] == "end" and name != self.attempt.events.name:
                self._closed.add(name)
        for name, tail in list(self._tails.items()):
            cut_short = tail.torn and self.state.outcome is not None  # nobody is left to finish the line
            self.state.damaged += tail.damaged + cut_short
            tail.damaged = 0
            if cut_short or name in self._closed:
                self._closed.add(name)
                del self._tails[name]
        return changed

    @staticmethod
    def _labelled(name: str, tail: EventTail) -> Iterator[tuple[str, Event]]:
        return ((name, event) for event in tail.events())

    def save_summary(self) -> None:
        """For the supervisor, which alone writes it."""
        offsets = {name: tail.offset for name, tail in self._tails.items()}
        summary = {"format": FORMAT, "offsets": offsets, "closed": sorted(self._closed), "state": self.state.dump()}
        with contextlib.suppress(OSError):
            write_json(self.attempt.summary, summary, indent=None)


class RunReader:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.spec = folder.spec()
        self.changed = True  # whether the last poll found anything new
        self._readers: dict[Attempt, AttemptReader] = {}
        self._statuses: list[RankStatus] = []
        self._slurm = SlurmQueue(folder)

    def poll(self) -> RunState:
        self.changed = False
        for attempt in self.folder.attempts():
            if attempt.rank >= (1 if self.spec.is_sweep else self.spec.ranks):
                continue
            if (reader := self._readers.get(attempt)) is None:
                reader = self._readers[attempt] = AttemptReader(attempt)
                self.changed = True
            elif reader.state.outcome:
                continue
            self.changed |= reader.poll()
        readers = [reader for _, reader in sorted(self._readers.items())]
        latest = {reader.attempt.rank: reader for reader in readers}
        now = time.time()
        ranks = [
            self._rank(index, latest.get(index), now)
            for index in range(1 if self.spec.is_sweep else max(self.spec.ranks, 1))
        ]
        statuses = [rank.status for rank in ranks]
        self.changed |= statuses != self._statuses
        self._statuses = statuses
        return RunState(self.folder, self.spec, [reader.state for reader in readers], ranks, now)

    def _rank(self, index: int, reader: AttemptReader | None, now: float) -> Rank:
        state = reader.state if reader else AttemptState(index)
        status = liveness(state, now) if state.supervisor and not state.outcome else None
        if reader and status in ("lost", "unsupervised"):
            self.changed |= reader.poll()  # it may have ended between the read and the look
        if state.outcome:
            requeued = state.outcome.cause is not None and state.outcome.cause.kind == REQUEUED
            return Rank(state, "queued" if requeued and self._in_slurm() else state.outcome.status)
        watched = status == "unsupervised" and self.spec.only_watches  # with no supervisor there is no run
        if status == "lost" or watched:
            status = "stopped" if self.folder.stop_file.exists() else "lost"
        return Rank(state, status or self._unstarted(reader, now))

    def _in_slurm(self) -> bool | None:
        if (job := self._slurm.job()) is None:
            return None
        return not self.folder.stop_file.exists() and self._slurm.holds(job)

    def _unstarted(self, reader: AttemptReader | None, now: float) -> RankStatus:
        waiting = self._in_slurm()
        if waiting is None and reader:
            waiting = starter_alive(reader.attempt)
        if waiting is None and self.folder.stop_file.exists():  # a supervisor that came now would end at once
            waiting = False
        if waiting is None:
            since = self.spec.created
            with contextlib.suppress(OSError):
                since = reader.attempt.path.stat().st_mtime if reader else since
            waiting = now - since < START_WAIT_S
        if waiting:
            return "queued"
        if reader and reader.poll():
            return self._rank(reader.attempt.rank, reader, now).status
        return "stopped" if self.folder.stop_file.exists() else "lost"


def read_run(folder: RunFolder) -> RunState:
    return RunReader(folder).poll()
