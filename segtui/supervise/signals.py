"""The signals that a supervisor or a sweep's driver gets, and a pause that any of them ends."""

from __future__ import annotations

import os
import select
import signal
import time

USER = (signal.SIGUSR1, signal.SIGUSR2)  # a scheduler's warning, or whatever the job takes them for
ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
STOPPING = (*ENDING, *USER)


class Signals:
    def __init__(self, stopping: tuple[int, ...] = STOPPING) -> None:
        self.stop: int | None = None  # the first that asked us to stop
        self.terminated = False
        self.held: list[int] | None = None  # while this is a list, USR1 and USR2 go here and stop nothing
        self._wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGHUP, lambda *_: None)
        for number in stopping:
            signal.signal(number, self._on_stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stopping)  # a Slurm task holds them back while we start

    def _on_stop(self, number: int, frame: object) -> None:
        self.terminated |= number == signal.SIGTERM
        if number in USER and self.held is not None:
            self.held.append(number)
        else:
            self.stop = self.stop or number

    def pause(self, seconds: float) -> None:
        """Any signal, the job's exit among them, ends it at once."""
        if select.select([self._wake], [], [], seconds)[0]:
            os.read(self._wake, 4096)
            time.sleep(0.01)  # a job that sheds orphans by the thousand must not set our pace
