"""Follows a run folder. Readers start from the last summary, so a long run opens as fast as a short one."""

from __future__ import annotations

import contextlib
import heapq
import os
import time
from collections.abc import Iterator
from dataclasses import replace

from segtui.errors import CauseKind
from segtui.record.events.lines import FORMAT, Event
from segtui.record.events.tail import EventTail
from segtui.record.schema.documents import RankStatus
from segtui.record.state.attempt import AttemptState
from segtui.record.state.endings import with_reported_outcome
from segtui.record.state.liveness import SILENCE_S, SlurmQueue, liveness, starter_alive
from segtui.record.state.run import Rank, RunState
from segtui.record.storage.files import read_json, write_json
from segtui.record.storage.folder import Attempt, RunFolder

START_WAIT_S = 60
MOST_LISTED = 256  # files that have ended
INCOMPLETE = "Some of the job's last events have not reached this machine, so its last results may be missing."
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
                closed = set(summary["closed"])
                self.state = replace(AttemptState.load(summary["state"]), rank=attempt.rank, number=attempt.number)
                self._tails, self._closed = tails, closed

    def poll(self) -> bool:
        """Take in new events, and say whether there were any."""
        was_over = self.state.outcome is not None
        changed = self._read()
        if self.state.outcome and not was_over:  # the job's last events may have come since its files were read
            self._read()
        for name, tail in list(self._tails.items()):
            cut_short = tail.torn and self.complete  # nobody is left to finish the line
            self.state.damaged += tail.damaged + cut_short
            tail.damaged = 0
            if cut_short or name in self._closed:
                self._closed.add(name)
                del self._tails[name]
        return changed

    @property
    def complete(self) -> bool:
        """Whether it has ended, and all that its supervisor had read by then has reached this host."""
        return self.state.outcome is not None and all(
            name in self._closed or (name in self._tails and self._tails[name].offset >= size)
            for name, size in self.state.final_sizes.items()
        )

    def sizes(self) -> dict[str, int]:
        """For the supervisor's last event: how much of the job's latest files it has read."""
        closed = []
        for name in self._closed:
            with contextlib.suppress(OSError):
                status = (self.attempt.path / name).stat()
                closed.append((status.st_mtime, name, status.st_size))
        sizes = {name: size for _, name, size in heapq.nlargest(MOST_LISTED, closed)}
        return sizes | {name: tail.offset for name, tail in self._tails.items() if name != self.attempt.events.name}

    def _read(self) -> bool:
        names = [name for name in self.state.final_sizes if "/" not in name]
        with contextlib.suppress(OSError):
            names += os.listdir(self.attempt.path)  # noqa: PTH208 (names alone are much cheaper)
        for name in names:
            if name.endswith(".jsonl") and name not in self._tails and name not in self._closed:
                self._tails[name] = EventTail(self.attempt.path / name)
        changed = False
        streams = [self._labelled(name, tail) for name, tail in sorted(self._tails.items())]
        for name, event in heapq.merge(*streams, key=lambda item: item[1]["t"]):
            self.state.apply(name.removesuffix(".jsonl"), event)
            changed = True
            if event["ev"] == "end" and name != self.attempt.events.name:
                self._closed.add(name)
        return changed

    def _labelled(self, name: str, tail: EventTail) -> Iterator[tuple[str, Event]]:
        return ((name, event) for event in tail.events(self.state.final_sizes.get(name, 0)))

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
        self._slurm = SlurmQueue()

    def poll(self) -> RunState:
        self.changed = False
        count = 1 if self.spec.is_sweep else max(self.spec.ranks, 1)
        for attempt in self.folder.attempts():
            if attempt.rank >= count:
                continue
            if (reader := self._readers.get(attempt)) is None:
                reader = self._readers[attempt] = AttemptReader(attempt)
                self.changed = True
            elif reader.complete:
                continue
            self.changed |= reader.poll()
        readers = [reader for _, reader in sorted(self._readers.items())]
        latest = {reader.attempt.rank: reader for reader in readers}
        now = time.time()
        ranks = [self._rank(index, latest.get(index), now) for index in range(count)]
        statuses = [rank.status for rank in ranks]
        self.changed |= statuses != self._statuses
        self._statuses = statuses
        lag_s = next((rank.attempt.lag_s for rank in ranks if rank.working), 0.0)
        return RunState(self.folder, self.spec, [reader.state for reader in readers], ranks, now - lag_s)

    def _rank(self, index: int, reader: AttemptReader | None, now: float) -> Rank:
        state = reader.state if reader else AttemptState(index)
        status = liveness(state, now) if state.supervisor and not state.outcome else None
        if reader and status in ("lost", "unsupervised"):
            self.changed |= reader.poll()  # it may have ended between the read and the look
        if reader and state.ended and not reader.complete:
            if now - state.lag_s - state.ended < SILENCE_S:
                return Rank(state, "running")
            state = replace(state, warnings=state.warnings | {"incomplete": INCOMPLETE})
        elif status == "lost":
            state = with_reported_outcome(state, self.spec) if not state.outcome else state
        if state.outcome:
            requeued = state.outcome.cause is not None and state.outcome.cause.kind == REQUEUED
            return Rank(state, "queued" if requeued and self._in_slurm() else state.outcome.status)
        watched = status == "unsupervised" and self.spec.only_watches  # `watch` ends with its supervisor
        if status == "lost" or watched:
            status = "stopped" if self.folder.stop_file.exists() else "lost"
        return Rank(state, status or self._unstarted(index, reader, now))

    def _in_slurm(self) -> bool | None:
        if not (job := self.folder.slurm_job()):
            return None
        return not self.folder.stop_file.exists() and self._slurm.holds(job)

    def _unstarted(self, index: int, reader: AttemptReader | None, now: float) -> RankStatus:
        waiting = self._in_slurm()
        if waiting is None and reader:
            waiting = starter_alive(reader.attempt.starter)
        if waiting is None and not (reader and reader.attempt.number) and starter_alive(self.folder.starter) is False:
            # It may have started the supervisors, and exited, since the attempts were listed.
            named = [
                attempt for attempt in self.folder.attempts() if attempt.rank == index and attempt.starter.exists()
            ]
            waiting = None if named else False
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
