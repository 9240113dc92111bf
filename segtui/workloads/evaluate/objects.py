"""Pairs the labelled objects of each slice with the predicted ones, and counts those of a volume once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segtui.data.classes import IGNORE, background_ids
from segtui.data.dataset import Slice
from segtui.data.instances import Instances
from segtui.data.prediction import Prediction
from segtui.data.volume import depth_of
from segtui.metrics.objects import ObjectCounts
from segtui.workloads.evaluate.options import EvaluateOptions
from segtui.workloads.evaluate.source import Source


@dataclass(frozen=True, eq=False)
class _Cut:
    true: Instances
    found: Instances | np.ndarray  # a class map, where its connected regions stand in for objects
    labels: np.ndarray  # only IGNORE or 0


class ObjectTally:
    """`counts` is by the name of an image, or of the last slice of a volume. Slices must come in order."""

    def __init__(self, source: Source, samples: Sequence[Slice], options: EvaluateOptions) -> None:
        self.counts: dict[str, ObjectCounts] = {}
        self.volumes: set[str] = set()  # the names in `counts` that stand for a whole volume
        self.by_slice = False  # whether a volume had to be scored as so many flat images
        self._source, self._samples, self._options = source, samples, options
        self._ids = {one.id for one in source.classes} - background_ids(source.classes)
        self._cuts: dict[str, _Cut] = {}

    def add(self, sample: Slice, truth: np.ndarray, predicted: Prediction) -> tuple[Instances, Instances] | None:
        """The true objects and those that count as found, if both sides tell objects apart."""
        if (true := self._source.true_instances(sample)) is None:
            return None
        found = predicted.instances if self._source.has_objects else None
        if found is not None:
            found = found.take(np.isin(found.class_ids, list(self._ids)))
        depth = depth_of(sample.raster)
        place = (sample.index or 0) % depth
        if place == 0:
            self._cuts = {}
        labels = np.where(truth == IGNORE, np.int8(IGNORE), np.int8(0))
        self._cuts[sample.name] = _Cut(true, predicted.labels if found is None else found, labels)
        if place == depth - 1:
            cuts, self._cuts = self._cuts, {}
            if len(cuts) == depth:  # else some of its slices had no usable prediction
                self._count_volume(sample.name, cuts)
        if found is None:
            return None
        return true, found if found.scores is None else found.take(found.scores >= self._options.min_score)

    def _count_volume(self, name: str, cuts: dict[str, _Cut]) -> None:
        maps = [cut.found for cut in cuts.values() if isinstance(cut.found, np.ndarray)]
        objects = [cut.found for cut in cuts.values() if isinstance(cut.found, Instances)]
        if len(cuts) == 1 or any(one and "value" not in one.properties for one in objects):
            self.by_slice |= len(cuts) > 1
            for own, cut in cuts.items():
                self._count(own, cut)
            return
        true = Instances.stacked([cut.true for cut in cuts.values()])
        found = np.stack(maps) if maps else Instances.stacked(objects)
        self._count(name, _Cut(true, found, np.stack([cut.labels for cut in cuts.values()])))
        self.volumes.add(name)

    def _count(self, name: str, cut: _Cut) -> None:
        if cut.labels.max() == IGNORE:
            return
        found = cut.found
        if isinstance(found, np.ndarray):
            found = Instances.of_regions(found, [one for one in self._countable if (found == one).any()])
        options = self._options
        self.counts[name] = ObjectCounts.of(cut.true, found, cut.labels, options.min_score, options.max_objects)

    @cached_property
    def _countable(self) -> list[int]:
        """Labels may tell cars apart and not roads, and then a region of road is no false object."""
        if len(self._ids) == 1:
            return list(self._ids)
        labelled = filter(None, map(self._source.true_instances, self._samples))
        return sorted({one for objects in labelled for one in objects.class_ids.tolist()})
