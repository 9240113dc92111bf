"""Has other threads make the items of a stream, a few ahead of whoever reads it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from segtui.system.machine import usable_cores

T = TypeVar("T")
R = TypeVar("R")
_DEPTH, _MOST_HELPERS = 3, 8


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


def helper_threads() -> int:
    """How many may work beside the one that feeds a GPU."""
    return min(max(usable_cores() - 1, 1), _MOST_HELPERS)


def mapped_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Like `map`, which it is with no threads. `Executor.map` would hold the results of all items at once."""
    if not threads:
        yield from map(function, items)
        return
    helpers, coming = ThreadPoolExecutor(threads, "read-ahead"), deque[Future[R]]()
    try:
        for item in items:
            coming.append(helpers.submit(function, item))
            if len(coming) > 2 * threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        helpers.shutdown(cancel_futures=True)


def grouped(items: Iterable[T], size: Callable[[T], float], full: float) -> Iterator[list[T]]:
    """Each group is given as soon as its sizes add up to `full`, so no item is asked for before it is needed."""
    group, total = [], 0.0
    for item in items:
        group.append(item)
        if (total := total + size(item)) >= full:
            yield group
            group, total = [], 0.0
    if group:
        yield group
