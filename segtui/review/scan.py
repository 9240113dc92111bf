"""A volume's own values in any plane, and the window through which they are seen."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segtui.data.rasters import Raster
from segtui.data.rasters.intensity import Intensity, sample_of
from segtui.review.index import Box
from segtui.review.planes import Plane

Levels = tuple[float, float]  # a window's width and level, in the file's own units

CT_WINDOWS: dict[str, Levels] = {
    "soft tissue": (400, 40),
    "liver": (150, 60),
    "lung": (1500, -600),
    "bone": (1800, 400),
    "brain": (80, 40),
}
ALL_VALUES = "all values"
SLAB_BYTES = 32 << 20


@dataclass(frozen=True)
class Contrast:
    """What a person chose."""

    levels: Levels | None = None  # None is the window that the dataset or the model chose
    in_hu: bool = False  # the levels were chosen on a CT, so they suit every other
    band: int = 0  # of `Scan.showings`


AT_FIRST = Contrast()


@dataclass(frozen=True)
class Shown:
    """What came of that choice."""

    levels: Levels
    presets: dict[str, Levels]
    is_ct: bool
    band: str  # empty where the file can be shown in only one way


class Scan:
    """Besides what the file's reader keeps, it holds one slab of neighbouring planes for each axis across slices."""

    def __init__(self, raster: Raster, intensity: Intensity) -> None:
        self.raster, own = raster, intensity.for_showing(raster)
        self._limits, self._ct = {}, set()
        for band, low, high, way in zip(own.bands, own.low, own.high, own.ways, strict=True):
            band = min(band, raster.bands - 1)  # a grey file may stand in for a colour one
            self._limits[band] = (0.0, 255.0) if raster.dtype == np.uint8 and way != "each" else (low, high)
            if way == "ct" or raster.header.modality == "CT":
                self._ct.add(band)
        # The sequences of a medical scan are read one at a time. Three bands of anything else are its colours.
        in_colour = len(self._limits) >= 3 and (raster.header.is_colour or not raster.geometry.orientation)
        self.showings = [list(self._limits)[:3]] * in_colour + [[band] for band in self._limits]
        self._slabs: dict[int, tuple[range, np.ndarray]] = {}
        sample = sample_of(raster, 128)
        known = [band[np.abs(band) < 1e30] for band in sample.T]
        self._ranges = [(float(band.min()), float(band.max())) if len(band) else (0, 1) for band in known]

    def bands(self, contrast: Contrast) -> list[int]:
        return self.showings[contrast.band % len(self.showings)]

    def shown(self, contrast: Contrast) -> Shown:
        first, *others = self.bands(contrast)
        presets = {"default": _levels(*self._limits[first]), ALL_VALUES: _levels(*self._ranges[first])}
        is_ct = first in self._ct
        presets |= CT_WINDOWS if is_ct else {}
        band = "" if len(self.showings) == 1 else "colour" if others else f"band {first + 1}"
        levels = contrast.levels if contrast.in_hu == is_ct else None
        return Shown(levels or presets["default"], presets, is_ct, band)

    def values(self, plane: Plane, box: Box) -> np.ndarray:
        """[height, width, bands] in the file's own number type."""
        if plane.is_stored:
            return self.raster.read(plane.position, box)
        top, left, height, width = box
        return plane.turned(self._cut(plane.axes[0], plane.position))[top : top + height, left : left + width]

    def value_text(self, plane: Plane, row: int, column: int, contrast: Contrast) -> str:
        values = " ".join(f"{value:g}" for value in self.values(plane, (row, column, 1, 1))[0, 0, self.bands(contrast)])
        return f"{values} HU" if self.shown(contrast).is_ct else f"value {values}"

    def rgb(self, plane: Plane, box: Box, contrast: Contrast) -> np.ndarray:
        """Of three bands, the window is that of the first, and the others keep their proportion to it."""
        bands, (width, level) = self.bands(contrast), self.shown(contrast).levels
        low, high = np.array([self._limits[band] for band in bands]).T
        gain = (high - low) / (high - low)[0]
        black = low + (level - width / 2 - low[0]) * gain
        with np.errstate(over="ignore", invalid="ignore"):  # for no-data values such as -3e38
            grey = np.nan_to_num((self.values(plane, box)[..., bands] - black) / (width * gain)).clip(0, 1)
        return np.rint(grey * 255).astype(np.uint8).repeat(3 // len(bands), axis=2)

    def _cut(self, axis: int, position: int) -> np.ndarray:
        raster, (height, width) = self.raster, self.raster.shape
        if axis == 0:
            return raster.read(position)[None]
        if axis not in self._slabs or position not in self._slabs[axis][0]:
            length = raster.shape[axis - 1]
            reach = SLAB_BYTES // (raster.slices * height * width // length * raster.bands * raster.dtype.itemsize) // 2
            held = range(max(position - reach, 0), min(position + reach + 1, length))
            box = (held.start, 0, len(held), width) if axis == 1 else (0, held.start, height, len(held))
            slab = np.empty((raster.slices, *box[2:], raster.bands), raster.dtype)
            for index in range(raster.slices):
                slab[index] = raster.read(index, box)
            self._slabs[axis] = held, slab
        held, slab = self._slabs[axis]
        return slab.take([position - held.start], axis)


def _levels(low: float, high: float) -> Levels:
    return (high - low) or 1.0, (high + low) / 2
