"""Finds volumes in which only some slices were painted, along any axis, and the rest left at 0."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from segtui.data.labels.listing import Labels
from segtui.data.masks.coded import CodedMask, is_blank
from segtui.data.rasters import Raster

_THICKEST = 3  # neighbouring slices that were painted together
_ABRUPT = 0.6  # planes that cross a painted one leave less than this share of its area in the next
_UNSTATED_SPACING = (3.0, 1.0, 1.0)  # stacks mostly have thick slices


@dataclass(frozen=True, slots=True)
class Painting:
    """The planes that were painted, supposing that the other ones are unlabelled."""

    planes: Sequence[np.ndarray]  # whether each slice, each row and each column is one of them
    strays: np.ndarray  # of each slice, the painted pixels outside those planes
    sheets: int = 0  # the separate thin layers that hold the labels, or 0 if the labels look whole
    flatness: float = 0  # the width of the objects in the largest layer, over its thickness


class Profiles:
    """Counts the painted voxels of each plane along the three axes, as a stack's slices are decoded."""

    def __init__(self, raster: Raster) -> None:
        self.raster, geometry = raster, raster.geometry
        self.areas = [np.zeros(length, np.int64) for length in (raster.slices, *raster.shape)]
        stated = geometry.slice_spacing and geometry.spacing and (geometry.slice_spacing, *geometry.spacing)
        self.spacing = np.array(stated or _UNSTATED_SPACING)

    def add(self, index: int, coded: CodedMask) -> None:
        if not all(map(is_blank, coded.markings.values())):
            painted = _painted(coded)
            self.areas[0][index] = np.count_nonzero(painted)
            self.areas[1] += painted.sum(axis=1, dtype=np.int32)
            self.areas[2] += painted.sum(axis=0, dtype=np.int32)

    def painting(self, labels: Sequence[Labels]) -> Painting:
        axes = [axis.name for axis in self.raster.geometry.slice_axes]
        in_space = len(axes) <= 1 and axes != ["T"]
        if in_space and (found := self._sheets(labels)):
            return found
        extents = self.spacing * [np.count_nonzero(areas) for areas in self.areas]
        thinnest = extents.argmin() if in_space else 0
        planes = [(areas > 0) & (axis == thinnest) for axis, areas in enumerate(self.areas)]
        return Painting(planes, np.zeros_like(self.areas[0]))

    def _sheets(self, labels: Sequence[Labels]) -> Painting | None:
        """Only labels whose profiles are spikes get a second look, while a scan's decoded voxels are still held."""
        layers = [(axis, *layer) for axis, areas in enumerate(self.areas) for layer in _thin_layers(areas)]
        sizes, total = [self.areas[axis][start:end].sum() for axis, start, end in layers], self.areas[0].sum()
        if sum(sizes) <= 0.8 * total:
            return None
        planes = slices, rows, columns = tuple(np.zeros(len(areas), bool) for areas in self.areas)
        for (axis, start, end), size in zip(layers, sizes, strict=True):
            planes[axis][start:end] = size >= max(sizes) / 100  # a slip of the brush labels no slice
        strays = np.zeros_like(self.areas[0])
        for index in np.flatnonzero(self.areas[0] * ~slices).tolist():
            strays[index] = np.count_nonzero(_painted(labels[index].coded())[np.ix_(~rows, ~columns)])
        if strays.sum() > 0.2 * total:
            return None
        axis, start, end = layers[np.argmax(sizes)]
        inside = self._cut(lambda index: _painted(labels[index].coded()), axis, [start])[0]
        beside = [place for place in (start - 1, end) if 0 <= place < len(planes[axis])]
        own, *others = self._cut(self.raster.read, axis, [start, *beside])[:, inside].astype(np.float64)
        # What is really this thin can be seen to end in the image.
        ends = all((abs(np.median(one, 0) - np.median(own, 0)) > 2 * own.std(0)).any() for one in others)
        runs = [np.count_nonzero(np.diff(inside, axis=way, prepend=False) & inside) for way in (0, 1)]
        width = (inside.sum() * np.delete(self.spacing, axis) / runs).min()
        sheets = 0 if ends or planes[axis].mean() > 0.6 else sum(size >= max(sizes) / 100 for size in sizes)
        return Painting(planes, strays, sheets, width / ((end - start) * self.spacing[axis]))

    def _cut(self, read: Callable[[int], np.ndarray], axis: int, places: list[int]) -> np.ndarray:
        if axis == 0:
            return np.stack([read(place) for place in places])
        lines = [read(index).take(places, axis - 1) for index in range(self.raster.slices)]
        return np.moveaxis(np.stack(lines), axis, 0)


def _painted(coded: CodedMask) -> np.ndarray:
    return ~np.isin(coded.codes, [code for code, marking in coded.markings.items() if is_blank(marking)], kind="sort")


def _thin_layers(areas: np.ndarray) -> list[tuple[int, int]]:
    """The start and end of each few planes that hold far more than the planes on both sides of them."""
    padded, taken, found = np.pad(areas, 1), np.zeros(len(areas), bool), []
    for length in range(1, min(_THICKEST + 1, len(areas))):
        least = np.lib.stride_tricks.sliding_window_view(areas, length).min(axis=1)
        for start in np.flatnonzero(np.maximum(padded[: -length - 1], padded[length + 1 :]) < _ABRUPT * least).tolist():
            if not taken[start : start + length].any():
                taken[start : start + length] = True
                found.append((start, start + length))
    return found
