"""Reads in a thread, so that a slow disk or a run of many ranks never holds up a key press."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from textual.message import Message
from textual.message_pump import MessagePump

INTERVAL_S = 1.0
LONGEST_WAIT_S = 10.0
REST = 10  # after a costly read, wait this many times its cost
FIRST_WAIT_S = 0.5

Snapshot = TypeVar("Snapshot")


class FeedUpdated(Message, bubble=False):
    """The feed has a new snapshot."""


@dataclass
class FeedFailed(Message):
    """It rises to the application, which says so."""

    error: Exception


class Feed(Generic[Snapshot]):
    """Calls `read`, which returns a frozen snapshot or None for no news. A busy screen sees only the latest.

    It ends with its owner, the widget or screen that it sends its messages to.
    """

    def __init__(self, read: Callable[[], Snapshot | None], owner: MessagePump, interval_s: float = 0) -> None:
        self.latest: Snapshot | None = None
        self.error: Exception | None = None
        self._read, self._owner = read, owner
        self._interval_s = interval_s
        self._woken, self._first = threading.Event(), threading.Event()
        self._paused = False

    def start(self, *, wait: bool = True) -> None:
        """Waits a moment for the first snapshot, which spares most screens a flash of emptiness."""
        threading.Thread(target=self._run, name="segtui-feed", daemon=True).start()
        self._first.wait(FIRST_WAIT_S * wait)

    def wake(self) -> None:
        self._woken.set()

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self.wake()

    def _run(self) -> None:
        while self._owner.is_running:
            began = time.thread_time()
            try:
                snapshot, self.error = self._read(), None
                if snapshot is not None:
                    self.latest = snapshot
                    self._owner.post_message(FeedUpdated())
            except Exception as error:  # it is reported once, and the screen keeps what it has
                earlier, self.error = self.error, error
                if repr(error) != repr(earlier):
                    self._owner.post_message(FeedFailed(error))
            cost = time.thread_time() - began if self._first.is_set() else 0
            self._first.set()
            self._woken.wait(min(max(self._interval_s or INTERVAL_S, cost * REST), LONGEST_WAIT_S))
            while self._paused and self._owner.is_running:
                self._woken.wait(LONGEST_WAIT_S)
                self._woken.clear()
            self._woken.clear()
