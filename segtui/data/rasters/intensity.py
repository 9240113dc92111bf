"""Which bands of an image a model sees, and how their numbers become 0 to 1. It is fitted once for a dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from segtui.data.rasters.header import strips
from segtui.data.rasters.raster import Raster
from segtui.errors import InputError

PERCENTILES = (0.1, 99.9)  # hot pixels fall outside, and sparse bright objects mostly inside
SAMPLED_SLICES = 16

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True, slots=True)
class Intensity:
    """The defaults are those of an 8-bit colour photograph. 8-bit pixels always run from 0 to 255."""

    bands: tuple[int, ...] = (0, 1, 2)  # indices, so counted from 0
    low: tuple[float, ...] = (0.0, 0.0, 0.0)
    high: tuple[float, ...] = (255.0, 255.0, 255.0)
    source_bands: int = 3  # in the files that it was fitted to
    deep: bool = False  # those files had more than 8 bits

    @property
    def channels(self) -> int:
        return len(self.bands)

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """[H, W, bands] as float32 [H, W, channels] in 0..1. NaN becomes 0."""
        values = self._chosen(np.atleast_3d(raw))
        if raw.dtype == np.uint8:
            return np.divide(values, 255, dtype=np.float32)
        if not self.deep:
            raise InputError(
                f"The image has {raw.dtype} pixels, but the model learnt from 8-bit images.",
                "Convert it in the way that the training images were converted.",
            )
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # for no-data values such as -3e38
            scaled = (values.astype(np.float32) - low) / (high - low)
        return np.nan_to_num(scaled, copy=False).clip(0, 1, out=scaled)

    def to_rgb(self, raw: np.ndarray) -> np.ndarray:
        """uint8 [H, W, 3] for people: the first three channels, or the first as grey if there are fewer."""
        if raw.dtype == np.uint8 and raw.shape[2:] == (3,) and self.bands == (0, 1, 2):
            return raw
        shown = [0, 1, 2] if self.channels >= 3 else [0, 0, 0]
        rgb = np.empty((*raw.shape[:2], 3), np.uint8)
        for rows in strips(raw.shape):
            rgb[rows] = np.rint(self.apply(raw[rows])[..., shown] * 255)
        return rgb

    def for_raster(self, raster: Raster) -> Intensity:
        """Itself, unless it knows only 8-bit images and the file is deeper: then that file's own percentiles."""
        if self.deep or raster.dtype == np.uint8:
            return self
        values = self._chosen(sample_of(raster, 256)[None])[0]
        return Intensity(self.bands, *_limits(values), self.source_bands, deep=True)

    def to_json(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("bands", "low", "high")}
        return {**lists, "source_bands": self.source_bands, "deep": self.deep}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Intensity:
        lists = (tuple(stored[name]) for name in ("bands", "low", "high"))
        return cls(*lists, stored["source_bands"], stored["deep"])  # type: ignore[arg-type, call-arg]

    def _chosen(self, raw: np.ndarray) -> np.ndarray:
        count, known = raw.shape[2], self.source_bands
        if count == 4 != known and raw.dtype == np.uint8:  # the fourth band of a picture is its transparency
            raw, count = raw[..., :3], 3
        if (count, known) == (1, 3):
            return np.repeat(raw, self.channels, axis=2)
        if (count, known) == (3, 1):
            return np.repeat((raw @ _LUMA)[..., None], self.channels, axis=2)
        if count != known:
            raise InputError(
                f"The image has {count} band{'s' * (count != 1)}, but the model learnt from images with {known}.",
                "Give it images with the same bands, in the same order.",
            )
        return raw if self.bands == tuple(range(count)) else raw[..., list(self.bands)]


def fit_intensity(count: int, deep_pixels: Sequence[np.ndarray], bands: Sequence[int] | None = None) -> Intensity:
    """For images of `count` bands, from [n, bands] samples of those with over 8 bits. `bands` counts from 1."""
    if bands and max(bands) > count:
        raise InputError(f"bands asks for band {max(bands)}, but the images have {count}.", "Bands are counted from 1.")
    chosen = tuple(band - 1 for band in bands) if bands else tuple(range(count))
    if not deep_pixels:
        return Intensity(chosen, (0.0,) * len(chosen), (255.0,) * len(chosen), count)
    values = np.concatenate([np.broadcast_to(part, (len(part), count))[:, list(chosen)] for part in deep_pixels])
    return Intensity(chosen, *_limits(values), count, deep=True)


def sample_of(raster: Raster, side: int) -> np.ndarray:
    """float32 [n, bands], from evenly spaced slices at no more than `side` pixels each way. No data is NaN."""
    indices = range(0, raster.slices, max(1, raster.slices // SAMPLED_SLICES))
    pixels = [raster.read_every(raster.step_for(side), index).reshape(-1, raster.bands) for index in indices]
    return without_nodata(np.concatenate(pixels), raster.geometry.nodata)


def without_nodata(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    """As float32, with NaN where the file says that nothing was measured."""
    with np.errstate(over="ignore"):
        values = pixels.astype(np.float32)
        return values if nodata is None else np.where(values == np.float32(nodata), np.float32("nan"), values)


def _limits(values: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    lows, highs = [], []
    for band in values.T:
        known = band[np.abs(band) < 1e30]  # neither NaN nor the largest float, which both stand for no data
        low, high = np.percentile(known, PERCENTILES) if len(known) else (0, 1)
        if low == high:  # nearly all of one value, so the rest is what there is to see
            low, high = known.min(), known.max()
        lows.append(float(low))
        highs.append(float(high) if high > low else float(low) + max(1.0, abs(float(low))))
    return tuple(lows), tuple(highs)
