"""Tells where one training ends and the next begins, as in a loop over folds."""

from __future__ import annotations

import os
import time
from typing import Any

from segtui.inject import loggers
from segtui.record.events import steady_time
from segtui.record.events.writer import EventWriter
from segtui.record.log import ATTEMPT_DIR_VARIABLE, api

FEWEST_STEPS = 5  # of a training. An optimiser that is made sooner is a part of it.
MOST_TRAININGS = 50


class Trainings:
    """A training begins with the first step of a process, or of a later optimiser that has only new weights."""

    def __init__(self) -> None:
        self.known: set[int] = set()  # the optimisers that have stepped
        self._late: set[int] = set()
        self._versions: dict[int, int] = {}  # of its weights. A weak reference would keep torch from swapping them.
        self._first_step = 0.0
        self._count = 0

    def made(self, optimizer: Any, steps: float) -> None:
        self.known.discard(id(optimizer))  # that of one which has been freed
        (self._late.add if steps - self._first_step >= FEWEST_STEPS else self._late.discard)(id(optimizer))

    def is_late(self, optimizer: Any) -> bool:
        """Whether it was made after the training was under way, and so takes the place of another."""
        return id(optimizer) in self._late

    def begins_with(self, optimizer: Any, steps: float) -> bool:
        """For the first step of an optimiser."""
        self.known.add(id(optimizer))
        weights = [each for group in getattr(optimizer, "param_groups", ()) for each in group["params"]]
        # An address may be used again, but not by a weight that has been changed more often than the earlier one had.
        trained = any(each._version > self._versions.get(id(each), each._version) for each in weights)
        begins = not self._count or (self.is_late(optimizer) and not trained and self._count < MOST_TRAININGS)
        if begins:
            self._versions, self._first_step, self._count = {}, steps, self._count + 1
            self._late.clear()
        for each in weights:
            self._versions.setdefault(id(each), each._version)
        return begins

    def announce(self) -> None:
        """At once, and not from another thread, so that no reader meets a metric of the new training before this."""
        if not (attempt := os.environ.get(ATTEMPT_DIR_VARIABLE)):
            return
        for meter in (api._meter, loggers.listening_meter()) if self._count > 1 else ():
            if meter:
                meter.end_training()
                time.sleep(0.001)  # events are dated to the millisecond
        writer = EventWriter(f"{attempt}/job-{os.getpid()}-{os.urandom(3).hex()}.jsonl")
        writer.emit("training", t=steady_time.now())
        writer.emit("end")
        writer.close()
