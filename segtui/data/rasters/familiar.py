"""What a model's training images looked like, by which an image that is unlike all of them is known.

A model gives masks for any numbers. Those for another bit depth, range or colouring look plausible and mean nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np

from segtui.data.rasters.hounsfield import Units, units_of
from segtui.data.rasters.intensity import Intensity

TOP_PERCENTILE = 99.9
# Between the highest and the lowest band of an 8-bit pixel. The gap leaves pale and tinted pictures to either side.
GREY_CHROMA, COLOURED_CHROMA = 2, 16
TOP_FACTOR, MEDIAN_FACTOR = 8, 4  # by which an image may be dimmer or brighter than all the training images
FLAT_SHARE = 0.005

Range = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Look:
    """Of one image or volume, in its file's own numbers."""

    deep: bool
    median: tuple[float, ...]  # of each band
    top: tuple[float, ...]
    chroma: float | None  # None for a picture that is blank, or whose bands are not colours
    bottom: tuple[float, ...]  # zeros included
    units: tuple[Units, ...]

    @classmethod
    def of(cls, pixels: np.ndarray, deep: bool) -> Look:
        """From a sample of pixels, [n, bands], in which NaN and the largest floats stand for no data.

        Zeros are left out too. They are mostly padding or a background that was taken away, and no scaling moves them.
        """
        measured = pixels[(np.abs(pixels.astype(np.float64)) < 1e30).all(1)].astype(np.float32)
        known = measured[measured.any(1)]
        known = known if len(known) else np.zeros((1, pixels.shape[1]), np.float32)
        median, top = np.percentile(known, (50, TOP_PERCENTILE), axis=0)
        chroma = None
        if not deep and known.shape[1] in (1, 3) and np.ptp(pixels[:, :3]) > COLOURED_CHROMA:
            chroma = float(np.percentile(np.ptp(known, axis=1), TOP_PERCENTILE))
        bottom = np.percentile(measured if len(measured) else known, 100 - TOP_PERCENTILE, axis=0)
        units = tuple(units_of(band) if deep else "other" for band in measured.T)
        return cls(deep, tuple(median.tolist()), tuple(top.tolist()), chroma, tuple(bottom.tolist()), units)

    def units_of(self, band: int) -> Units:
        return self.units[band % len(self.units)]  # a grey image stands for all three colours

    def levels(self, intensity: Intensity) -> Range:
        """The median and the top, as means over the bands that a model sees and scales alike in all cases."""
        fixed = [band for band, way in zip(intensity.bands, intensity.ways, strict=True) if way != "each"]
        if not fixed:
            return 0, 0
        bands = fixed if len(self.median) == intensity.source_bands else slice(None)
        return float(np.mean(np.array(self.median)[bands])), float(np.mean(np.array(self.top)[bands]))


@dataclass(frozen=True)
class Extremes:
    """The least and the most of each figure, over the training images of one depth."""

    median: Range
    top: Range
    chroma: Range | None
    units: Sequence[Sequence[Units]] = ()  # all that each of the model's bands looked like

    def joined(self, other: Extremes) -> Extremes:
        medians, tops = (*self.median, *other.median), (*self.top, *other.top)
        chromas = (*(self.chroma or ()), *(other.chroma or ()))
        units = [sorted({*ours, *theirs}) for ours, theirs in zip(self.units or other.units, other.units, strict=True)]
        chroma = (min(chromas), max(chromas)) if chromas else None
        return Extremes((min(medians), max(medians)), (min(tops), max(tops)), chroma, units)


@dataclass(frozen=True)
class Familiar:
    extremes: Mapping[str, Extremes]  # under "8-bit" and "deep". Empty for a model that does not say.

    @classmethod
    def of(cls, looks: Iterable[Look], intensity: Intensity) -> Familiar:
        by_depth: dict[str, list[Look]] = {}
        for look in looks:
            by_depth.setdefault(_depth(look.deep), []).append(look)
        return cls({depth: _extremes(own, intensity) for depth, own in by_depth.items()})

    def joined(self, other: Familiar) -> Familiar:
        """Of the images of both."""
        shared = self.extremes.keys() & other.extremes.keys()
        both = {depth: self.extremes[depth].joined(other.extremes[depth]) for depth in shared}
        return Familiar({**self.extremes, **other.extremes, **both})

    def to_json(self) -> dict[str, Any]:
        return {depth: asdict(own) for depth, own in self.extremes.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Familiar:
        return cls({depth: Extremes(**own) for depth, own in stored.items()})

    def why_unlike(self, look: Look, intensity: Intensity) -> str | None:
        """The rest of a sentence that begins with the image's name, or None if the model knows such images."""
        fixed = np.array(intensity.ways) != "each"
        low, high = (float(np.mean(one, where=fixed)) if fixed.any() else 0 for one in (intensity.low, intensity.high))
        known = self.extremes or {_depth(intensity.deep): _assumed(look, intensity, (low, high))}
        if reason := self._why_other_units(look, intensity):
            return reason
        if (own := known.get(_depth(look.deep)) or (None if fixed.any() else next(iter(known.values())))) is None:
            theirs, ours = ("more than 8", "8-bit") if look.deep else ("8", "deeper")
            learnt = "learnt from" if look.deep or self.extremes else "is scaled for"  # and may have seen both depths
            return f"has {theirs} bits a pixel, but the model {learnt} {ours} images"
        if look.chroma is not None and own.chroma and intensity.source_bands in (1, 3):
            if look.chroma <= GREY_CHROMA and own.chroma[0] > COLOURED_CHROMA:
                return "is grey, but the model learnt from colour images"
            if look.chroma > COLOURED_CHROMA and own.chroma[1] <= GREY_CHROMA:
                return "is in colour, but the model learnt from grey images"
        if any(intensity.ct):
            if any("ct" in seen or "other" not in seen for seen in compress(own.units, intensity.ct)):
                return None  # Hounsfield units are alike everywhere, and a median only tells how much air is in view
            low, high = min(low, own.median[0]), max(high, own.top[1])  # the window shows only a part of the range
        median, top = look.levels(intensity)
        if (median, top) != (0, 0) and _out_of_range(median, top, own, (low, high) if look.deep else (0, 255)):
            return (
                f"has a median of {median:.6g} and reaches {top:.6g}, but the training images have medians of "
                f"{own.median[0]:.6g} to {own.median[1]:.6g} and reach {own.top[1]:.6g}"
            )
        return None

    def _why_other_units(self, look: Look, intensity: Intensity) -> str | None:
        for channel, (band, way) in enumerate(zip(intensity.bands, intensity.ways, strict=True)):
            seen = {units for own in self.extremes.values() if own.units for units in own.units[channel]}
            where = f" in band {band + 1}" * (len(look.units) > 1)
            if way == "each" and look.units_of(band) == "ct" and seen and not seen & {"ct", "cropped"}:
                return f"looks like CT{where}, but the model learnt from images that are not in Hounsfield units"
            if way == "ct" and look.units_of(band) == "other" and seen and "other" not in seen:
                return f"is not in Hounsfield units{where}, but the model learnt from CT"
        return None


def _assumed(look: Look, intensity: Intensity, window: Range) -> Extremes:
    """All that a checkpoint's scaling tells. A grey picture in three bands may be just what it learnt from."""
    chroma = (0.0, 0.0) if intensity.source_bands == 1 else (255.0, 255.0) if len(look.median) == 1 else None
    return Extremes(window, (window[1], window[1]) if intensity.deep else window, chroma)


def is_transparency(band: np.ndarray) -> bool:
    """Whether the fourth band of an 8-bit image is alpha. Files call it so even when it is near infrared."""
    return bool(np.isin(band, (0, 255)).mean() > 0.9)


def _out_of_range(median: float, top: float, own: Extremes, window: Range) -> bool:
    """A blank or a crowded image moves one of the two figures. Another scaling moves both, or one beyond all use."""
    low, high = window
    margin = (high - low) / 4
    clipped = top < min(own.top[0], low) or top > max(own.top[1], high) + 10 * margin
    clipped |= not min(own.median[0], low) - margin <= median <= max(own.median[1], high) + margin
    pairs = ((median, own.median), (top, own.top))
    shifted = not any(least - margin <= level <= most + margin for level, (least, most) in pairs)
    # Z-scores, say, where the model knows Hounsfield units. A blank image is flat too, but at its background's level.
    shifted |= 0 < top - median < (high - low) * FLAT_SHARE and abs(median - own.median[0]) > margin
    dimmer = 0 < top < own.top[0] / TOP_FACTOR and median < own.median[0] / MEDIAN_FACTOR
    brighter = top > own.top[1] * TOP_FACTOR > 0 and median > own.median[1] * MEDIAN_FACTOR
    return clipped or shifted or dimmer or brighter


def _depth(deep: bool) -> str:
    return "deep" if deep else "8-bit"


def _extremes(looks: Sequence[Look], intensity: Intensity) -> Extremes:
    medians, tops = zip(*(look.levels(intensity) for look in looks), strict=True)
    chromas = [look.chroma for look in looks if look.chroma is not None]
    chroma = (min(chromas), max(chromas)) if chromas else None
    units = [sorted({look.units_of(band) for look in looks}) for band in intensity.bands]
    return Extremes((min(medians), max(medians)), (min(tops), max(tops)), chroma, units)
