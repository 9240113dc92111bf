"""The photos of a review, read from the files that were scored."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from segtui.data.rasters import Raster, open_raster
from segtui.data.rasters.intensity import Intensity
from segtui.errors import InputError
from segtui.review.index import Box, Origin, ScoredImage
from segtui.review.planes import Plane, planes_through
from segtui.review.scan import AT_FIRST, Contrast, Scan

if TYPE_CHECKING:
    from segtui.data.video import FrameReader

Opened = tuple[tuple[int, ...], Callable[[Box], np.ndarray]]  # a photo's shape, and what reads a part of it as RGB

OVERVIEW_SIDE = 2048
_STRIP_PIXELS = 1 << 22


def overview_factor(shape: tuple[int, ...]) -> int:
    return -(-max(shape[:2]) // OVERVIEW_SIDE)


class Originals:
    """Only the file that was read last stays open, as it may be a gigabyte of pixels."""

    def __init__(self, intensity: dict[str, Any] | None) -> None:
        try:
            self._intensity = Intensity.from_json(intensity) if intensity else Intensity()
        except (KeyError, TypeError):
            raise InputError("The review's record of how to show the photos is damaged.", "Score it again.") from None
        self._opened: tuple[Origin, Opened] | None = None
        self._scan: tuple[Origin, Scan] | None = None
        self._video: FrameReader | None = None

    def overview(self, entry: ScoredImage) -> np.ndarray:
        """Of a volume, its worst slice."""
        plane = planes_through(entry)[0] if entry.volume else None
        shape = plane.shape if plane else entry.shape
        return self.read(entry, (0, 0, *shape), overview_factor(shape), plane)

    def scan(self, entry: ScoredImage) -> Scan:
        """Of any image but a frame of a clip."""
        assert entry.origin
        if not self._scan or self._scan[0] != entry.origin:
            self._scan, raster = None, open_origin(entry.origin)
            slices = entry.volume.slices if entry.volume else raster.slices
            _check_size(entry, (raster.slices, *raster.shape), (slices, *entry.shape))
            self._scan = entry.origin, Scan(raster, self._intensity)
        return self._scan[1]

    def read(
        self, entry: ScoredImage, box: Box, factor: int, plane: Plane | None = None, contrast: Contrast = AT_FIRST
    ) -> np.ndarray:
        """uint8 RGB, where a pixel is the mean of `factor` by `factor` of the photo's."""
        if contrast != AT_FIRST and entry.origin and entry.origin.frame is None:
            plane = plane or Plane.flat(entry.shape, entry.origin.slice or 0)
        window = partial(self.scan(entry).rgb, plane, contrast=contrast) if plane else self._flat(entry)
        top, left, height, width = box
        rows = max(_STRIP_PIXELS // width // factor, 1) * factor
        strips = (window((top + row, left, min(rows, height - row), width)) for row in range(0, height, rows))
        return np.concatenate([np.asarray(Image.fromarray(strip).reduce(factor)) for strip in strips])

    def close(self) -> None:
        if self._video:
            self._video.close()
        self._opened = self._scan = self._video = None

    def _flat(self, entry: ScoredImage) -> Callable[[Box], np.ndarray]:
        assert entry.origin
        if not self._opened or self._opened[0] != entry.origin:
            self._opened = entry.origin, (self._raster if entry.origin.frame is None else self._frame)(entry.origin)
        shape, window = self._opened[1]
        _check_size(entry, tuple(shape), entry.shape)
        return window

    def _raster(self, origin: Origin) -> Opened:
        raster = open_origin(origin)
        if (origin.slice or 0) >= raster.slices:
            raise InputError(f"{origin.path} has no slice {origin.slice}.")
        intensity = self._intensity.for_showing(raster)
        return raster.shape, lambda box: intensity.to_rgb(raster.read(origin.slice, box))

    def _frame(self, origin: Origin) -> Opened:
        from segtui.data.video import FrameReader  # PyAV takes a while to import, and only videos need it

        if not self._video or self._video.path != Path(origin.path):
            self.close()
            self._video = FrameReader(Path(origin.path))
        frame = self._video.read(origin.frame or 0)
        return frame.shape[:2], lambda box: frame[box[0] : box[0] + box[2], box[1] : box[1] + box[3]]


def open_origin(origin: Origin) -> Raster:
    more = [Path(path) for path in origin.more]
    return open_raster(Path(origin.path), more, planes=origin.planes, series=origin.series)


def read_frame(origin: Origin) -> np.ndarray:
    from segtui.data.video import FrameReader

    with contextlib.closing(FrameReader(Path(origin.path))) as frames:
        return frames.read(origin.frame or 0)


def _check_size(entry: ScoredImage, now: tuple[int, ...], then: tuple[int, ...]) -> None:
    if now != then and entry.origin:
        sizes = ("x".join(map(str, size[::-1])) for size in (now, then))
        raise InputError("{} is {}, but was {} when it was scored.".format(entry.origin.path, *sizes))
