"""Which bands of an image a model sees, and how their numbers become 0 to 1."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from segtui.data.rasters.header import strips
from segtui.data.rasters.raster import Raster
from segtui.data.rasters.tails import ONE_IN, Tails
from segtui.errors import InputError

PERCENTILES = (0.1, 99.9)  # hot pixels fall outside, and sparse bright objects mostly inside
SAMPLED_SLICES = 16
_LATTICE = 48  # points along each axis of a volume

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True, slots=True)
class Intensity:
    """The defaults are those of an 8-bit colour photograph. 8-bit pixels run from 0 to 255, unless `each`."""

    bands: tuple[int, ...] = (0, 1, 2)  # indices, so counted from 0
    low: tuple[float, ...] = (0.0, 0.0, 0.0)
    high: tuple[float, ...] = (255.0, 255.0, 255.0)
    source_bands: int = 3  # in the files that it was fitted to
    deep: bool = False  # those files had more than 8 bits
    # These two mark some of `bands`, or are empty.
    each: tuple[bool, ...] = ()  # scaled case by case. Until a case is given, low and high are 0.
    ct: tuple[bool, ...] = ()  # low and high are a window on the labelled tissue
    one_in: int = ONE_IN  # of a case's values lie beyond each of its own limits

    def __repr__(self) -> str:
        """Resume files and caches go by this, so it names the later fields only where they change the pixels."""
        names = ("bands", "low", "high", "source_bands", "deep", *(("each", "one_in") if any(self.each) else ()))
        return f"Intensity({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def channels(self) -> int:
        return len(self.bands)

    @property
    def ways(self) -> list[str]:
        """How each band is scaled, in the words of the option `intensity`."""
        each, ct = (marks or (False,) * self.channels for marks in (self.each, self.ct))
        return ["each" if own else "ct" if window else "dataset" for own, window in zip(each, ct, strict=True)]

    @property
    def takes_deep(self) -> bool:
        """Whether it can scale pixels of more than 8 bits."""
        return self.deep or set(self.ways) == {"each"}

    def describe(self) -> str:
        phrases, tail = [], 100 / self.one_in
        for way, low, high in zip(self.ways, self.low, self.high, strict=True):
            limits = " to ".join(f"{one:,.0f}" if high - low >= 20 else f"{one:.4g}" for one in (low, high))
            if way == "each":
                phrases.append(f"each case scaled by its own {tail:g}th to {100 - tail:g}th percentile")
            elif way == "ct":
                phrases.append(f"CT window {limits} HU, from the labelled tissue")
            else:
                phrases.append(f"one range for all cases, {limits}" if self.deep else "8-bit values as they are")
        if len(set(phrases)) == 1:
            return phrases[0]
        if set(self.ways) == {"dataset"}:
            return "one range a band for all cases"
        return "; ".join(f"band {band + 1}: {phrase}" for band, phrase in zip(self.bands, phrases, strict=True))

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """[H, W, bands] as float32 [H, W, channels] in 0..1. NaN becomes 0."""
        values = self._chosen(np.atleast_3d(raw))
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        if any(self.each) and (low == high)[list(self.each)].any():
            raise RuntimeError("This intensity scales case by case: call for_raster or for_pixels first.")
        if raw.dtype == np.uint8:
            if not any(self.each):
                return np.divide(values, 255, dtype=np.float32)
            low, high = np.where(self.each, low, np.float32(0)), np.where(self.each, high, np.float32(255))
        elif not self.takes_deep:
            raise InputError(
                f"The image has {raw.dtype} pixels, but the model learnt from 8-bit images.",
                "Convert it in the way that the training images were converted.",
            )
        with np.errstate(over="ignore", invalid="ignore"):  # for no-data values such as -3e38
            scaled = np.subtract(values, low, dtype=np.float32)
            scaled /= high - low
        return np.fmax(scaled, 0, out=scaled).clip(0, 1, out=scaled)  # fmax makes NaN 0

    def to_rgb(self, raw: np.ndarray) -> np.ndarray:
        """uint8 [H, W, 3] for people: the first three channels, or the first as grey if there are fewer."""
        if raw.dtype == np.uint8 and raw.shape[2:] == (3,) and self.bands == (0, 1, 2) and not any(self.each):
            return raw
        shown = [0, 1, 2] if self.channels >= 3 else [0, 0, 0]
        rgb = np.empty((*raw.shape[:2], 3), np.uint8)
        for rows in strips(raw.shape):
            rgb[rows] = np.rint(self.apply(raw[rows])[..., shown] * 255)
        return rgb

    def for_raster(self, raster: Raster) -> Intensity:
        """With the file's own limits for the bands that are scaled case by case. They are remembered."""
        if not any(self.each):
            return self
        version = []
        with contextlib.suppress(OSError):  # reading it names the problem
            version = [part.path.stat().st_ctime_ns for part in (raster, *raster.more)]
        return _for_raster(self, raster, *version)

    def for_pixels(self, pixels: np.ndarray, nodata: float | None = None) -> Intensity:
        """The same for a whole case in memory, [..., bands]."""
        if not any(self.each):
            return self
        count = pixels.size // pixels.shape[-1]
        return self._for_parts((pixels[rows] for rows in strips((len(pixels), count // len(pixels)))), count, nodata)

    def for_showing(self, raster: Raster) -> Intensity:
        """As `for_raster`, but a deep file is stretched by its own percentiles where only 8-bit images are known."""
        if self.takes_deep or raster.dtype == np.uint8:
            return self.for_raster(raster)
        values = self._chosen(_some_slices(raster, 256)[None])[0]
        return Intensity(self.bands, *_limits(values), self.source_bands, deep=True)

    def to_json(self) -> dict[str, Any]:
        lists = {name: list(own) for name in ("bands", "low", "high", "each", "ct") if (own := getattr(self, name))}
        tail = {"one_in": self.one_in} if any(self.each) else {}
        return {**lists, "source_bands": self.source_bands, "deep": self.deep, **tail}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Intensity:
        bands, low, high = (tuple(stored[name]) for name in ("bands", "low", "high"))
        each, ct = (tuple(stored.get(name, ())) for name in ("each", "ct"))
        return cls(bands, low, high, stored["source_bands"], stored["deep"], each, ct, stored.get("one_in", ONE_IN))

    def _for_parts(self, parts: Iterable[np.ndarray], count: int, nodata: float | None) -> Intensity:
        tails = {channel: Tails(count, self.one_in) for channel, own in enumerate(self.each) if own}
        for part in parts:
            values = without_nodata(self._chosen(part.reshape(1, -1, part.shape[-1]))[0], nodata)
            for channel, own in tails.items():
                own.add(values[:, channel])
        low, high = list(self.low), list(self.high)
        for channel, own in tails.items():
            low[channel], high[channel] = own.limits()
        return replace(self, low=tuple(low), high=tuple(high))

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


@lru_cache(4096)
def _for_raster(intensity: Intensity, raster: Raster, *version: int) -> Intensity:
    height, width = raster.shape
    windows = [(rows.start, 0, rows.stop - rows.start, width) for rows in strips(raster.shape)]
    parts = (raster.read(index, window) for index in range(raster.slices) for window in windows)
    return intensity._for_parts(parts, raster.slices * height * width, raster.geometry.nodata)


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
    """float32 [n, bands], with NaN for no data. A volume gives the same voxels however its axes are turned."""
    if not raster.is_stack or max(raster.shape) > 4096:
        return _some_slices(raster, side)
    slices, rows, columns = (_lattice(length) for length in (raster.slices, *raster.shape))
    pixels = [raster.read(index)[np.ix_(rows, columns)].reshape(-1, raster.bands) for index in slices]
    return without_nodata(np.concatenate(pixels), raster.geometry.nodata)


def _lattice(length: int) -> list[int]:
    """Evenly spaced places, which are the same when counted from the other end."""
    half = {(2 * step + 1) * length // (2 * _LATTICE) for step in range(_LATTICE // 2)}
    return sorted(half | {length - 1 - place for place in half})


def _some_slices(raster: Raster, side: int) -> np.ndarray:
    """From evenly spaced slices, at no more than `side` pixels each way."""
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
