"""How much of an opaque training step is spent waiting for its data loader."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader

from segtui.data.ring.loader import RingLoader, _Epoch
from segtui.internals.torch import DataLoaderIterator


class DataWait:
    """Adds up the time that this thread spends inside `DataLoader` and `RingLoader`.

    Loaders that other threads drain do not hold the step up, so they are not counted.
    """

    def __init__(self) -> None:
        self.seen = False
        self._seconds = 0.0
        self._inside = False
        self._thread = threading.get_ident()

    def take(self) -> float | None:
        """The seconds since the last call, or None as long as no loader has been used."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds if self.seen else None

    @contextlib.contextmanager
    def watching(self) -> Iterator[DataWait]:
        """`__iter__` counts too, since it may start the workers."""
        methods = [
            (DataLoader, "__iter__"),
            (DataLoaderIterator, "__next__"),
            (RingLoader, "__iter__"),
            (_Epoch, "__next__"),
        ]
        with contextlib.ExitStack() as restore:
            for owner, name in methods:
                method = getattr(owner, name)
                restore.callback(setattr, owner, name, method)
                setattr(owner, name, self._counted(method))
            yield self

    def _counted(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*args: Any) -> Any:
            if self._inside or threading.get_ident() != self._thread:
                return method(*args)
            self.seen = self._inside = True
            start = time.perf_counter()
            try:
                return method(*args)
            finally:
                self._seconds += time.perf_counter() - start
                self._inside = False

        return counted
