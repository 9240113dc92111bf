"""The photos of a review, read from the files that were scored."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from segtui.errors import InputError
from segtui.review.index import Box, Entry, Origin

if TYPE_CHECKING:
    from segtui.data.rasters import Raster

OVERVIEW_SIDE = 2048
_STRIP_PIXELS = 1 << 22


def overview_factor(shape: tuple[int, ...]) -> int:
    return -(-max(shape[:2]) // OVERVIEW_SIDE)


def reduced(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).reduce(overview_factor(pixels.shape)))


class Originals:
    """Only the file that was read last stays open, as it may be a gigabyte of pixels."""

    def __init__(self, intensity: dict[str, Any] | None) -> None:
        self._intensity = intensity
        self._raster: tuple[str, Raster] | None = None
        self._video: tuple[str, Any] | None = None

    def overview(self, entry: Entry) -> np.ndarray:
        return self.read(entry, (0, 0, *entry.shape), overview_factor(entry.shape))

    def read(self, entry: Entry, box: Box, factor: int) -> np.ndarray:
        """uint8 RGB, where a pixel is the mean of `factor` by `factor` of the photo's."""
        assert entry.origin
        shape, window = self._open(entry.origin)
        if tuple(shape) != entry.shape:
            sizes = f"is {shape[1]}x{shape[0]}, but was {entry.shape[1]}x{entry.shape[0]} when it was scored"
            raise InputError(f"{entry.origin.path} {sizes}.")
        top, left, height, width = box
        rows = max(_STRIP_PIXELS // width // factor, 1) * factor
        strips = (window((top + row, left, min(rows, height - row), width)) for row in range(0, height, rows))
        return np.concatenate([np.asarray(Image.fromarray(strip).reduce(factor)) for strip in strips])

    def close(self) -> None:
        if self._video:
            self._video[1].close()
        self._raster = self._video = None

    def _open(self, origin: Origin) -> tuple[tuple[int, ...], Callable[[Box], np.ndarray]]:
        if origin.frame is not None:
            from segtui.review.frames import Frames  # PyAV takes a while to import, and only videos need it

            if not self._video or self._video[0] != origin.path:
                self.close()
                self._video = origin.path, Frames(Path(origin.path))
            frame = self._video[1].read(origin.frame)
            return frame.shape[:2], lambda box: frame[box[0] : box[0] + box[2], box[1] : box[1] + box[3]]
        if not self._raster or self._raster[0] != origin.path:
            from segtui.data.rasters import Raster

            self.close()
            self._raster = origin.path, Raster(Path(origin.path))
        raster = self._raster[1]
        return raster.shape, lambda box: self._to_rgb(raster.read(origin.slice or 0, box))

    def _to_rgb(self, raw: np.ndarray) -> np.ndarray:
        if self._intensity:
            from segtui.data.intensity import Intensity

            return Intensity.from_json(self._intensity).to_rgb(raw)
        if raw.dtype != np.uint8:
            raise InputError(f"The photo holds {raw.dtype} values, and the run did not record how to show them.")
        return np.ascontiguousarray(raw[..., [0, 1, 2] if raw.shape[2] >= 3 else [0, 0, 0]])
