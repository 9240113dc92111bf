"""Runs an iterator in a thread, a few items ahead of whoever reads it."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")
_DEPTH = 3


def read_ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """The same items, none of which may be None. An error is raised at its own place in the order."""
    with closing(items):
        thread = ThreadPoolExecutor(1, "read-ahead")
        try:
            coming = deque(thread.submit(next, items, None) for _ in range(_DEPTH))
            while (item := coming.popleft().result()) is not None:
                coming.append(thread.submit(next, items, None))
                yield item
        finally:
            thread.shutdown(cancel_futures=True)
