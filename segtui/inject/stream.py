"""Pairs of a time and a number, such as each step's loss, on their way from a job to its supervisor."""

from __future__ import annotations

import base64
from array import array
from collections import deque
from collections.abc import Sequence
from typing import Any

MOST_WAITING = 16_384
FEWEST_STRETCHES, MOST_STRETCHES, MOST_CHARACTERS = 4, 20, 100_000


class Stream:
    """A report is replaced whole, so it repeats the latest stretches. A reader knows them by their numbers."""

    def __init__(self) -> None:
        self._new: deque[tuple[float, float]] = deque(maxlen=MOST_WAITING)
        self.add = self._new.append
        self._stretches: deque[tuple[int, str]] = deque(maxlen=MOST_STRETCHES)

    def stretches(self) -> list[tuple[int, str]]:
        """For the reporter's thread."""
        numbers, kept = array("d"), self._stretches
        for _ in range(len(self._new)):
            numbers.extend(self._new.popleft())
        if numbers:
            kept.append((kept[-1][0] + 1 if kept else 1, base64.b64encode(numbers).decode()))
        while len(kept) > FEWEST_STRETCHES and sum(len(text) for _, text in kept) > MOST_CHARACTERS:
            kept.popleft()
        return list(kept)


class StreamReader:
    def __init__(self) -> None:
        self._taken = 0

    def news(self, stretches: Sequence[Sequence[Any]]) -> list[tuple[float, float]]:
        numbers = array("d")
        for number, text in stretches:
            if number > self._taken:
                self._taken = number
                numbers.frombytes(base64.b64decode(text))
        return list(zip(numbers[::2], numbers[1::2]))
