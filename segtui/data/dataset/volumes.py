"""The volumes of a labelled case, turned as a model takes them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segtui.data.dataset.case import Case, Slice, class_pixels
from segtui.data.instances import Instances
from segtui.data.rasters import Raster
from segtui.data.rasters.recent import recent
from segtui.data.volume import MOST_VOXELS, Box, Grid, Triple, Volume, depth_of, within_box


@dataclass(frozen=True, eq=False)
class LabelledVolume:
    case: Case
    volume: Volume

    @property
    def name(self) -> str:
        return self.case.name if len(self.volume.slices) == self.raster.slices else self.slices[0].name

    @property
    def raster(self) -> Raster:
        return self.case.raster

    @property
    def shape(self) -> tuple[int, ...]:
        return self.volume.shape

    @property
    def spacing(self) -> Triple | None:
        return self.volume.spacing

    @cached_property
    def slices(self) -> list[Slice]:
        """As the file stores them."""
        return self.case.slices[self.volume.slices.start : self.volume.slices.stop]

    @cached_property
    def pixels(self) -> Counter[int]:
        return class_pixels(self.slices)

    def read_raw(self, box: Box) -> np.ndarray:
        return self.volume.read(box)

    def read_labels(self, box: Box | None = None) -> np.ndarray:
        """int16 class ids and IGNORE. They are shared between calls, so they must not be changed."""
        labels = self.volume.from_stored(recent("volume", self.slices[0].labels.path, self, self._stored_labels))
        return labels if box is None else labels[within_box(box)]

    def read_instances(self) -> Instances | None:
        """None where the labels do not tell objects apart."""
        cuts = [found for one in self.slices if (found := one.read_instances()) is not None]
        if not cuts:
            return None
        stored = Instances.stacked(cuts)
        return stored.with_numbers(self.volume.from_stored(stored.id_map()))

    def by_slice(self, values: np.ndarray) -> np.ndarray:
        """Values of this volume's shape, as a map for each of `slices`."""
        return self.volume.to_stored(values)

    def _stored_labels(self) -> np.ndarray:
        labels = np.empty((len(self.slices), *self.raster.shape), np.int16)
        for place, one in enumerate(self.slices):
            labels[place] = one.read_labels()
        return labels


Sample = Slice | LabelledVolume  # what a model labels at once


def not_a_volume(cases: Sequence[Case]) -> Case | None:
    """The first case that keeps these from being learnt as volumes. Scans of one slice do so only if all are such."""
    depths = [depth_of(case.raster) for case in cases]
    for case, depth in zip(cases, depths, strict=True):
        is_flat = depth == 1 and not (case.raster.header.is_scan and max(depths) > 1)
        if is_flat or depth * math.prod(case.raster.shape) > MOST_VOXELS:
            return case
    return None


def samples_of(cases: Sequence[Case], grid: Grid | None) -> list[Sample]:
    """Without a grid, each slice stands alone."""
    if grid is None:
        return [one for case in cases for one in case.slices]
    return [LabelledVolume(case, volume) for case in cases for volume in grid.volumes(case.raster)]
