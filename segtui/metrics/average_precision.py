"""COCO's mask AP as pycocotools computes it, but from sparse pairs, so for volumes and any number of objects too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segtui.data.instances import Instances
from segtui.metrics.matching import Pairs
from segtui.metrics.outcomes import shared_pixels

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_ALL = (1 << len(THRESHOLDS)) - 1


@dataclass(frozen=True, slots=True)
class Detections:
    """The found objects of one image, best first. `right` and `wrong` have a bit for each IoU threshold."""

    class_ids: list[int]
    scores: list[float]
    right: list[int]
    wrong: list[int]

    @classmethod
    def of(
        cls, true: Instances, found: Instances, pairs: Pairs, ignored: np.ndarray, most: int | None = None
    ) -> Detections:
        """An object with no score counts as certain. With `most`, only that many of each class count.

        Those that are `ignored` may be right, but are never wrong.
        """
        scores = np.ones(len(found)) if found.scores is None else found.scores
        order = np.argsort(-scores, kind="stable")
        pairs = pairs.take(true.class_ids[pairs.true] == found.class_ids[pairs.found])
        crowds = pairs.take(true.crowd[pairs.true])
        excused = np.where(ignored, _ALL, 0)
        inside = shared_pixels(crowds, true, found) / found.areas[crowds.found]
        np.maximum.at(excused, crowds.found, _passed(inside))

        # Each found object in turn takes the closest true one that is still free, or the last of equally close ones.
        pairs = pairs.take(~true.crowd[pairs.true] & (pairs.ious >= THRESHOLDS[0]))
        pairs = pairs.take(np.lexsort((-pairs.true, -pairs.ious, np.argsort(order)[pairs.found])))
        taken, hits = [0] * len(true), [0] * len(found)
        for one, other, passed in np.stack([pairs.true, pairs.found, _passed(pairs.ious)], axis=1).tolist():
            free = passed & ~taken[one] & ~hits[other]
            taken[one] |= free
            hits[other] |= free
        if most is not None:
            classes = found.class_ids[order]
            order = np.delete(order, [at for one in set(classes) for at in np.flatnonzero(classes == one)[most:]])
        right = np.array(hits, np.int64)
        return cls(*(values[order].tolist() for values in (found.class_ids, scores, right, _ALL & ~right & ~excused)))


@dataclass(frozen=True, eq=False)
class Ranking:
    """The found objects of one class in all images, best first."""

    images: np.ndarray
    right: np.ndarray  # bool [thresholds, objects]
    wrong: np.ndarray

    def average_precision(self, true: int) -> np.ndarray:
        """At each threshold. NaN if there is no true object to find."""
        if not true:
            return np.full(len(THRESHOLDS), np.nan)
        means = []
        for right, wrong in zip(self.right, self.wrong, strict=True):
            best = np.append(best_precision(right, wrong), 0)
            means.append(best[np.searchsorted(right.cumsum() / true, _RECALLS)].mean())
        return np.array(means)


def rankings(images: Sequence[Detections], class_ids: Sequence[int]) -> list[Ranking]:
    """One for each class. Equal scores stay in the order of their images."""
    classes, scores, right, wrong = (
        np.array([value for image in images for value in getattr(image, name)], kind)
        for name, kind in (("class_ids", int), ("scores", float), ("right", np.uint16), ("wrong", np.uint16))
    )
    owners = np.repeat(np.arange(len(images)), [len(image.scores) for image in images])
    order, bits = np.lexsort((-scores, classes)), 1 << np.arange(len(THRESHOLDS), dtype=np.uint16)[:, None]
    starts, stops = (np.searchsorted(classes[order], class_ids, side) for side in ("left", "right"))
    parts = (order[start:stop] for start, stop in zip(starts, stops, strict=True))
    return [Ranking(owners[own], right[own] & bits > 0, wrong[own] & bits > 0) for own in parts]


def best_precision(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Along the last axis, of counts in order of score: the highest precision at that recall or a greater one."""
    hits = right.cumsum(-1)
    precision = hits / np.maximum(hits + wrong.cumsum(-1), 1)
    return np.maximum.accumulate(precision[..., ::-1], -1)[..., ::-1]


def _passed(ious: np.ndarray) -> np.ndarray:
    return np.asarray((1 << np.searchsorted(THRESHOLDS, ious, "right")) - 1)
