"""A process forked while the caller holds a batch holds it too, and sees the ring itself, not a private copy."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection


class ForkedChildren:
    """The forked processes that have inherited lent slots. Each holds a pipe open until it exits or execs."""

    def __init__(self, leases: Mapping[int, Callable[[], object]]) -> None:
        self._leases = leases
        self._slots_by_pipe: dict[Connection, set[int]] = {}
        _WATCHING.add(self)

    def slots(self) -> set[int]:
        """The slots that a living child process may still read."""
        held: set[int] = set()
        for pipe, slots in list(self._slots_by_pipe.items()):
            if pipe.poll():  # nothing is ever written, so this is the end of the file
                self._slots_by_pipe.pop(pipe, None)
            else:
                held |= slots
        return held

    def expect(self) -> int | None:
        """The descriptor for the next child to inherit, if there is a batch for it to inherit."""
        self.slots()  # or the pipes of children that have gone would pile up between epochs
        slots = {slot for slot, lease in list(self._leases.items()) if lease() is not None}
        if not slots:
            return None
        ours, theirs = os.pipe()
        self._slots_by_pipe[Connection(ours, writable=False)] = slots
        return theirs


_WATCHING: weakref.WeakSet[ForkedChildren] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.descriptors = [descriptor for children in list(_WATCHING) if (descriptor := children.expect()) is not None]


def _after_fork() -> None:
    for descriptor in vars(_forking).pop("descriptors", ()):
        os.close(descriptor)


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_WATCHING.clear)
