"""What the review keeps of a volume while its slices arrive."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from segtui.data.classes import IGNORE, Class
from segtui.data.rasters import Raster
from segtui.metrics.confusion import Confusion, case_dice
from segtui.review.index import Origin, ScoredImage, Span, Volume, is_orientation
from segtui.review.maps import band_rows, pack_runs, pack_table, runs_in_bands


class VolumeWriter:
    """`append` stores bytes in the pack. Slices that never arrive count as not scored."""

    def __init__(self, name: str, raster: Raster, classes: Sequence[Class], append: Callable[[bytes], Span]) -> None:
        self.name, self.confusion = name, Confusion(classes)
        self._raster, self._append = raster, append
        self._spans: dict[int, list[Span]] = {}
        self._runs = 0

    def add(self, index: int, truth: np.ndarray, predicted: np.ndarray) -> None:
        if not truth.shape == predicted.shape == self._raster.shape or index in self._spans:
            raise ValueError(f"Slice {index} of {self.name} came twice, or is not on the grid of its file.")
        self.confusion.add(truth, predicted)
        self._spans[index] = self._store(truth, predicted)

    def finish(self) -> ScoredImage:
        raster, geometry = self._raster, self._raster.geometry
        unscored = np.broadcast_to(np.int16(IGNORE), raster.shape)
        absent = self._store(unscored, unscored) if len(self._spans) < raster.slices else []
        table = self._append(pack_table([self._spans.get(index, absent) for index in range(raster.slices)]))
        axes = [(axis.name, axis.length) for axis in geometry.slice_axes if axis.length > 1]
        axes = axes if math.prod(length for _, length in axes) == raster.slices else [("Z", raster.slices)]
        volume = Volume(axes, table, self._runs)
        if geometry.spacing:
            spacing = geometry.slice_spacing or min(geometry.spacing), *geometry.spacing
            if all(0 < length < math.inf for length in spacing):
                volume.spacing = spacing
                volume.unit = (geometry.unit or "") if geometry.slice_spacing else ""
        if is_orientation(towards := (geometry.orientation or "")[::-1]):
            volume.towards = towards
        score, rows = case_dice([self.confusion])[0], band_rows(raster.shape[1])
        return ScoredImage(self.name, raster.shape, score, [], rows, [], Origin.of(raster), volume=volume)

    def _store(self, truth: np.ndarray, predicted: np.ndarray) -> list[Span]:
        spans = []
        for runs in runs_in_bands(truth, predicted):
            spans.append(self._append(pack_runs(runs)))
            self._runs += runs.shape[1]
        return spans
