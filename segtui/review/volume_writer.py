"""What the review keeps of a volume while its slices arrive."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from segtui.data.classes import Class
from segtui.data.instances import Instances
from segtui.data.rasters import Raster
from segtui.metrics.confusion import Confusion, case_dice
from segtui.review.index import Origin, ScoredImage, Span, Volume
from segtui.review.maps import SliceWriter, band_rows
from segtui.review.object_writer import ObjectWriter


class VolumeWriter:
    """`append` stores bytes in the pack."""

    def __init__(self, name: str, raster: Raster, classes: Sequence[Class], append: Callable[[bytes], Span]) -> None:
        self.name, self.confusion = name, Confusion(classes)
        self._raster, self._slices = raster, SliceWriter(raster.slices, raster.shape, append)
        self._objects, self._has_objects = ObjectWriter(raster, append), False

    def add(
        self, index: int, truth: np.ndarray, predicted: np.ndarray, objects: tuple[Instances, Instances] | None
    ) -> None:
        self._slices.add(index, truth, predicted)
        self.confusion.add(truth, predicted)
        if objects:
            self._objects.add(index, truth, *objects)
            self._has_objects = True

    def finish(self) -> ScoredImage:
        raster, volume = self._raster, Volume.of(self._raster, self._slices.finish(), self._slices.runs)
        score, rows = case_dice([self.confusion])[0], band_rows(raster.shape[1])
        entry = ScoredImage(self.name, raster.shape, score, [], rows, [], Origin.of(raster), volume=volume)
        if self._has_objects:
            entry.tally = self._objects.finish(score)
            entry.score = entry.tally.f1()
        return entry
