"""A seeded video of bouncing circles, with exact ground truth and no files."""

from __future__ import annotations

import colorsys
import math

import numpy as np

from segtui.errors import InputError

_BACKGROUND = (24, 24, 28)
_PLACEMENT_TRIES = 2000


class Circles:
    """Circle `n` has id `n + 1`. They start apart, and later ones pass in front of earlier ones."""

    def __init__(self, shape: tuple[int, int], count: int, radius: int, speed: float, seed: int) -> None:
        self.shape, self.count, self._radius = shape, count, radius
        self._room = np.array(shape[::-1]) - 1 - 2 * radius  # how far a centre can move, in x and y
        random = np.random.default_rng(seed)
        self._starts = self._place(random)
        angles = random.uniform(0, 2 * math.pi, count)
        self._steps = speed * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        hues = [colorsys.hsv_to_rgb(number / count, 0.8, 255) for number in range(count)]
        self._colours = np.array([_BACKGROUND, *hues]).astype(np.uint8)

    def centres(self, frame: int) -> np.ndarray:
        """[count, 2], as x and y."""
        travelled = (self._starts + frame * self._steps) % (2 * self._room)
        return self._radius + self._room - np.abs(travelled - self._room)

    def truth(self, frame: int) -> np.ndarray:
        ids, radius = np.zeros(self.shape, np.int32), self._radius
        for number, (x, y) in enumerate(self.centres(frame), start=1):
            around = np.s_[math.ceil(y - radius) : int(y + radius) + 1, math.ceil(x - radius) : int(x + radius) + 1]
            rows, columns = np.ogrid[around]
            ids[around][(rows - y) ** 2 + (columns - x) ** 2 <= radius**2] = number
        return ids

    def frame(self, frame: int) -> np.ndarray:
        return self._colours.take(self.truth(frame), axis=0)

    def _place(self, random: np.random.Generator) -> np.ndarray:
        starts = np.empty((0, 2))
        for _ in range(_PLACEMENT_TRIES if self._room.min() > 0 else 0):
            start = random.uniform(0, self._room)
            if (np.hypot(*(starts - start).T) > 2 * self._radius + 1).all():
                starts = np.vstack([starts, start])
            if len(starts) == self.count:
                return starts
        raise InputError(
            f"{self.count} circles of radius {self._radius} do not fit apart in {self.shape[1]}x{self.shape[0]}.",
            "Lower num_objects or radius, or raise width and height.",
        )
