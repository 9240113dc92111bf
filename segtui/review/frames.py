"""One frame of a video, by its number."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np

from segtui.data.video import read_frames
from segtui.errors import InputError


class Frames:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._frames = read_frames(path)
        self._last: tuple[int, np.ndarray] | None = None

    def read(self, number: int) -> np.ndarray:
        if self._last and number < self._last[0]:
            self.close()
            self._frames, self._last = read_frames(self._path), None
        if not self._last or number > self._last[0]:
            skipped = number - (self._last[0] + 1 if self._last else 0)
            if (frame := next(itertools.islice(self._frames, skipped, None), None)) is None:
                raise InputError(f"{self._path} has no frame {number}.")
            self._last = number, frame
        return self._last[1]

    def close(self) -> None:
        self._frames.close()
