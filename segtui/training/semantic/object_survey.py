"""What the objects of a dataset are like, from a few of its images: their sizes, and which classes have them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segtui.data.classes import Class, background_ids
from segtui.data.dataset import Case, class_pixels
from segtui.data.dataset.volumes import samples_of
from segtui.data.volume import depth_of
from segtui.errors import InputError
from segtui.training.semantic.order import rare_classes_first

_MOST_IMAGES, _MOST_PIXELS = 32, 50_000_000
_HIDDEN = 0.05  # of a class's area. With more beneath other objects, its labels are meant to go on there.


@dataclass(frozen=True)
class ObjectSurvey:
    countable: tuple[int, ...]  # as `ObjectObjective` has these two
    underlying: tuple[int, ...]
    small: float  # the lower quartile of the objects' sizes in pixels, each the side of a square with its area
    usual: float  # their median
    long: float  # the upper quartile of the longest sides of their boxes

    @classmethod
    def of(cls, cases: Sequence[Case], classes: Sequence[Class]) -> ObjectSurvey | None:
        """None if the labels do not tell objects apart."""
        slices, seen = [], []
        areas: Counter[int] = Counter()
        for one in rare_classes_first(samples_of(cases, None), seed=0):
            if (objects := one.read_instances()) is None:
                return None
            if objects := objects.take(~objects.crowd & (objects.areas > 0)):
                seen.append(objects)
            areas.update(dict(enumerate(np.bincount(objects.class_ids, objects.areas).tolist())))
            slices.append(one)
            if seen and (len(seen) == _MOST_IMAGES or sum(np.prod(each.shape) for each in slices) > _MOST_PIXELS):
                break
        if not seen:
            return None
        shown = class_pixels(slices)
        uncounted = background_ids(classes) | {key for key in shown if not areas[key]}
        countable = tuple(one.id for one in classes if one.id not in uncounted)
        underlying = tuple(key for key in countable if shown[key] < (1 - _HIDDEN) * areas[key])
        masks = [mask for objects in seen for mask in objects.masks[:: len(objects) // 200 + 1]]
        sizes = np.array([mask.area for mask in masks]) ** 0.5
        lengths = [max(side.stop - side.start for side in mask.box) for mask in masks]
        small, usual = np.quantile(sizes, (0.25, 0.5)).tolist()
        return cls(countable, underlying, small, usual, float(np.quantile(lengths, 0.75)))


def check_numbers_hold_through(case: Case) -> None:
    """A stack whose slices were numbered one by one would be learnt as objects that jump about."""
    cuts = [one.read_instances() for one in case.slices[: depth_of(case.raster)]]
    maps = [one.painted(one.properties["value"]) for one in cuts if one]
    shared = in_place = met = 0  # numbers that two neighbouring slices have, and those that overlap themselves
    for above, below in itertools.pairwise(maps):
        shared += int((np.intersect1d(above, below) > 0).sum())
        in_place += int((np.unique(above[above == below]) > 0).sum())
        met += int(((above > 0) & (below > 0)).any())
    if met and 2 * in_place <= shared:
        raise InputError(
            f"The objects of {case.name} change their numbers from slice to slice, so they are not objects in 3D.",
            "Give each object one number throughout, save the slices as images of their own, or set task=classes.",
        )
