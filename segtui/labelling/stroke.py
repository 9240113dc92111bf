"""The path of a drag, and the pixels that it covers."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

Pixel = tuple[int, int]  # a row and a column

THINNEST = 0.71  # a line of this radius has no gaps, even across corners


@dataclass(frozen=True)
class Stroke:
    points: tuple[Pixel, ...]
    radius: float = THINNEST  # in columns
    aspect: float = 1.0  # a pixel's height over its width

    def to(self, point: Pixel) -> Stroke:
        return self if point == self.points[-1] else replace(self, points=(*self.points, point))

    def covers(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where these rising rows and columns cross. So the screen shows the very pixels that will be saved."""
        covered, down = np.zeros((len(rows), len(columns)), bool), rows * self.aspect
        points = np.array([*self.points, self.points[-1]]) * (self.aspect, 1)
        for start, end in itertools.pairwise(points):
            low, high = np.minimum(start, end) - self.radius, np.maximum(start, end) + self.radius + 1e-9
            box = tuple(slice(*np.searchsorted(one, (low[n], high[n]))) for n, one in enumerate((down, columns)))
            y, x, step = down[box[0], None] - start[0], columns[box[1]] - start[1], end - start
            along = ((y * step[0] + x * step[1]) / max(step @ step, 1e-9)).clip(0, 1)
            covered[box] |= (y - along * step[0]) ** 2 + (x - along * step[1]) ** 2 <= self.radius**2
        return covered

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.covers(np.arange(shape[0]), np.arange(shape[1]))

    def cropped(self, shape: tuple[int, ...]) -> tuple[tuple[slice, slice], Stroke]:
        """The part of an image that it can reach, and itself within that part."""
        points, reach = np.array(self.points), np.ceil([self.radius / self.aspect, self.radius]).astype(int)
        low, high = (points.min(axis=0) - reach).clip(min=0), np.minimum(points.max(axis=0) + reach + 1, shape)
        rows, columns = map(slice, low.tolist(), high.tolist())
        return (rows, columns), replace(self, points=tuple((row, column) for row, column in (points - low).tolist()))

    def enclosed(self, shape: tuple[int, ...]) -> np.ndarray:
        """With its end joined to its start."""
        picture = Image.new("1", (shape[1], shape[0]))
        ImageDraw.Draw(picture).polygon([point[::-1] for point in (*self.points, self.points[0])], 1, 1)
        return np.array(picture)

    def box(self) -> Stroke:
        """The rectangle between its ends."""
        (top, left), (bottom, right) = self.points[0], self.points[-1]
        return replace(self, points=((top, left), (top, right), (bottom, right), (bottom, left), (top, left)))
