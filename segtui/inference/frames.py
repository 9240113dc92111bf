"""An image, a stack or a clip, as the frames that a model is given."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from segtui.data.images import opened
from segtui.data.rasters import Raster, open_raster
from segtui.data.rasters.intensity import Intensity, sample_of, without_nodata
from segtui.data.rasters.recent import forget_recent
from segtui.data.rasters.storage import dicom_files
from segtui.data.read_ahead import read_ahead
from segtui.data.video import VIDEO_SUFFIXES, read_frames, video_info
from segtui.errors import InputError
from segtui.inference.items.pipeline import LARGE_PIXELS
from segtui.inference.pixels import Reader, as_reader, reduced_photo
from segtui.models.preprocessing import Preprocessing, every_few

MOST_PIXELS = 1_000_000_000  # its class map is held whole


@dataclass(frozen=True)
class Frame:
    index: int | None  # counted on through all the series of a file; None for an image that stands alone
    shape: tuple[int, int]  # with a depth before these, for an array that holds a volume
    read: Reader
    intensity: Intensity  # of its own case
    raster: Raster | None = None  # for a model that needs the slices around it
    slice: int = 0
    unstretched: Reader | None = None  # the file's own values, where `read` may give others

    def photo(self, most_pixels: int = MOST_PIXELS) -> tuple[np.ndarray, int]:
        """uint8 RGB for people, and the factor by which it is smaller than the frame."""
        return reduced_photo(self.read, self.shape, self.intensity, most_pixels)


class Source:
    """Opening it reads headers alone. Its frames are refused if they are unlike what the model expects."""

    def __init__(self, files: Sequence[Path], expected: Preprocessing) -> None:
        self.path, self._expected, self._intensity = files[0], expected, expected.intensity
        self.series: list[Raster] = []  # the separate images of the file, of which most have one and a clip none
        if self.path.is_dir() and not dicom_files(self.path, 1):
            raise InputError(f"{self.path} is a folder.", "List the images or clips in it.")
        if _is_clip(self.path):
            expected.check_bare(self.path, flat=True)
            self.video = video_info(self.path)
            self.count, self.pixels = self.video.frames or 1, 0
            return
        bands = self._intensity.source_bands
        self.series = [one.with_bands(bands) for one in open_raster(self.path, files[1:]).all_series()]
        height, width = max((one.shape for one in self.series), key=math.prod)
        self.count, self.pixels = sum(one.slices for one in self.series), height * width
        if self.pixels > MOST_PIXELS:
            raise InputError(f"{self.path} is {width}x{height} pixels.", "The limit is a billion: cut it into tiles.")
        self._held = self.pixels  # of one frame
        if expected.grid:  # a volume is held whole
            volumes = [each for one in self.series for each in expected.grid.volumes(one, expected.allow_unlike)]
            self.pixels = max(math.prod(volume.shape) for volume in volumes)

    @property
    def is_single(self) -> bool:
        return bool(self.series) and self.count == 1

    @property
    def is_for_volumes(self) -> bool:
        return self._expected.grid is not None

    def frames(self) -> Generator[Frame, None, None]:
        if not self.series:
            return read_ahead(self._of_clip())
        starts = accumulate((one.slices for one in self.series), initial=0)
        frames = (frame for one in self.series for frame in self._of_raster(one, next(starts)))
        # A volume is decoded once for each thread that reads it, so one thread reads all of it.
        return frames if self.is_single or self.pixels > LARGE_PIXELS else read_ahead(frames)

    def _of_clip(self) -> Generator[Frame, None, None]:
        refusals: list[InputError | None] = []
        for index, pixels in enumerate(read_frames(self.path)):
            if all(refusals):  # one familiar frame is enough, as a clip may open on a title or a fade
                refusals.append(self._expected.refusal(self.path, every_few(pixels, 128), deep=False))
            read, shape = as_reader(pixels, None)
            yield Frame(index, shape, read, self._intensity.for_pixels(pixels))
        if all(refusals) and (refusal := next(iter(refusals), None)):
            raise refusal

    def _of_raster(self, raster: Raster, start: int) -> Generator[Frame, None, None]:
        deep, small = raster.dtype != np.uint8, self._held <= LARGE_PIXELS
        try:
            stretch = self._intensity.for_showing(raster) if self._expected.stretches and deep else None
            # A huge picture is decoded now, so that its class map can take the memory that the decoder frees.
            first = raster.read(0, None if small else (0, 0, 1, 1))
            self._check(raster, first if small and self.is_single else None)
            intensity = self._intensity.for_raster(raster)

            for index in range(raster.slices):
                raw = (raster.read(index) if index else first) if small else partial(raster.read, index)
                own, number = as_reader(raw, raster.shape)[0], None if self.is_single else start + index
                yield Frame(number, raster.shape, _stretched(own, stretch), intensity, raster, index, own)
        finally:
            forget_recent()

    def _check(self, raster: Raster, whole: np.ndarray | None) -> None:
        if self._expected.allow_unlike:  # which spares a pass over the file
            return
        if whole is None:
            sample = sample_of(raster, 256 if raster.is_stack else 512)
        else:
            sample = without_nodata(every_few(whole, 128 if raster.is_photo else 512), raster.geometry.nodata)
        if refusal := self._expected.refusal(self.path, sample, deep=raster.dtype != np.uint8):
            raise refusal


def _stretched(read: Reader, stretch: Intensity | None) -> Reader:
    return (lambda window: stretch.to_rgb(read(window))) if stretch else read


def _is_clip(path: Path) -> bool:
    if path.suffix.lower() != ".gif":
        return path.suffix.lower() in VIDEO_SUFFIXES
    with opened(path) as picture:
        return bool(getattr(picture, "is_animated", False))
