"""Gathers every score, an image at a time, without keeping any pixels."""

from __future__ import annotations

import math
import statistics
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from segtui.data.classes import Class, background_ids
from segtui.data.dataset import Slice
from segtui.data.prediction import Prediction
from segtui.metrics.boundary import BoundaryScore, Outlines
from segtui.metrics.confusion import Confusion
from segtui.metrics.image_counts import ImageCounts, as_case_dice
from segtui.metrics.objects import ObjectCounts
from segtui.metrics.suspects import Dispute, find_disputes

Boundaries = dict[int, BoundaryScore]  # by class id


@dataclass
class Scores:
    classes: Sequence[Class]
    tolerance: float | None  # None measures no outlines
    in_3d: bool  # outlines are the surfaces of whole volumes, in their own spacing
    apart: Collection[str] = ()  # cases that are listed one by one, and count in no sum
    images: list[ImageCounts] = field(default_factory=list)
    boundaries: dict[str, Boundaries | None] = field(default_factory=dict)  # by image, or by volume if in_3d
    disputes: dict[str, list[Dispute]] = field(default_factory=dict)
    has_confidence: bool = False

    def __post_init__(self) -> None:
        self.confusion = Confusion(self.classes)
        self._outlines: Outlines | None = None
        self._counted_outlines: list[Boundaries] = []

    @property
    def counted(self) -> list[ImageCounts]:
        """One patient or video gives no interval, so then its cases are resampled, as if each were a group."""
        counted = [image for image in self.images if image.case not in self.apart]
        if len({image.group for image in counted}) == 1:
            return [replace(image, group=image.case) for image in counted]
        return counted

    @property
    def has_volumes(self) -> bool:
        return any(image.image != image.case for image in self.images)

    def case_dice(self, images: Sequence[ImageCounts]) -> list[ImageCounts]:
        """See `as_case_dice`. The background is left out."""
        regions = self.confusion.regions
        return as_case_dice(images, {one.id for one in regions} - background_ids(regions))

    def add(self, sample: Slice, truth: np.ndarray, predicted: Prediction) -> ImageCounts:
        """The slices of a volume must come in order."""
        counts = sample.case.name not in self.apart
        own = (self.confusion if counts else Confusion(self.classes)).add(truth, predicted.labels)
        digest = f"{sample.digest}-{zlib.crc32(np.ascontiguousarray(truth).data):08x}"
        self.images.append(ImageCounts.of(sample.name, sample.case.group, digest, own, sample.case.name))
        self.disputes[sample.name] = find_disputes(truth, predicted.labels, predicted.confidence)
        self.has_confidence |= predicted.confidence is not None
        if self.tolerance is not None:
            self._add_outlines(sample, truth, predicted.labels, self.tolerance)
        return self.images[-1]

    def add_objects(self, counts: Mapping[str, ObjectCounts]) -> None:
        """By the name of the image."""
        self.images = [replace(image, objects=counts.get(image.image)) for image in self.images]

    def _add_outlines(self, sample: Slice, truth: np.ndarray, labels: np.ndarray, tolerance: float) -> None:
        index = (sample.index or 0) if self.in_3d else 0
        if self._outlines is None or index == 0:
            voxel_size = sample.case.geometry.voxel_size
            self._outlines = Outlines(voxel_size if self.in_3d and voxel_size else (1, 1), self.confusion.regions)
        self._outlines.add(truth, labels, index)
        if not self.in_3d or index == sample.raster.slices - 1:
            self.boundaries[sample.case.name if self.in_3d else sample.name] = own = self._outlines.scores(tolerance)
            self._counted_outlines += [own] if own and sample.case.name not in self.apart else []

    def boundaries_by_class(self) -> dict[int, dict[str, Any]]:
        """Means over the images or volumes that have the class. The distance leaves out those that are infinite."""
        found = defaultdict(list)
        for own in self._counted_outlines:
            for number, score in own.items():
                found[number].append(score)
        return {one.id: mean_boundary(found[one.id]) for one in self.confusion.regions}


def mean_boundary(scores: Sequence[BoundaryScore]) -> dict[str, Any]:
    distances = [score.hd95 for score in scores if math.isfinite(score.hd95)]
    return {
        "boundary_f": statistics.fmean(score.f_score for score in scores) if scores else None,
        "surface_dice": statistics.fmean(score.surface_dice for score in scores) if scores else None,
        "hd95": statistics.fmean(distances) if distances else None,
        "one_sided": len(scores) - len(distances),
    }
