"""How well objects were told apart and counted: object F1, count error and mask AP, with their intervals."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from segtui.data.instances import Instances
from segtui.metrics.average_precision import THRESHOLDS, Detections, Ranking, best_precision, rankings
from segtui.metrics.matching import overlapping
from segtui.metrics.outcomes import Outcome, Outcomes, labelled_parts, on_ignored, outcomes, outcomes_of, shared_pixels
from segtui.metrics.overlap import Overlap, known, known_mean, share
from segtui.metrics.ratios import Estimate
from segtui.metrics.resampling import interval, resampled

__all__ = [
    "ObjectCounts",
    "Outcome",
    "Outcomes",
    "object_gains",
    "object_scores",
    "object_scores_by_class",
    "object_totals",
    "outcomes",
]

LEADING = {"object_f1": 1.0, "count_error": np.inf, "mask_ap": 1.0}  # and the most that each can be
TOTALS = ("true", "found", "matched", "missed", "false", "merged", "split", "wrong_class")
_STEPS = 32  # of recall, in the curves that are resampled


@dataclass(frozen=True, slots=True)
class ObjectCounts:
    """All that the scores need of one image or volume."""

    by_class: list[tuple[int, int, int, int]]  # for each id that occurs: objects matched, true and found
    missed: int  # true objects with that `Outcome`, as are merged, split and wrong_class
    false: int  # found objects
    merged: int
    split: int
    wrong_class: int
    detections: Detections

    @classmethod
    def of(
        cls,
        true: Instances,
        found: Instances,
        labels: np.ndarray | None = None,
        least_score: float = 0,
        most_objects: int | None = None,
    ) -> ObjectCounts:
        """`labels` is the true class map, which says where the ignored pixels are.

        Objects under `least_score` count only towards mask AP, and `most_objects` of each class bounds only that.
        """
        found = labelled_parts(found, labels)
        pairs, ignored = overlapping(true, found), on_ignored(found, labels)
        # A class map may ignore its crowds, for which AP has a rule of its own.
        crowded = np.bincount(pairs.found, shared_pixels(pairs, true, found) * true.crowd[pairs.true], len(found))
        unjudged = (2 * (ignored - crowded) > found.areas) | (found.areas == 0)
        detections = Detections.of(true, found, pairs, unjudged, most_objects)
        if found.scores is not None and not (sure := found.scores >= least_score).all():
            pairs, found, ignored = pairs.take(sure[pairs.found]), found.take(sure), ignored[sure]
            pairs = replace(pairs, found=np.cumsum(sure)[pairs.found] - 1)
        judged = outcomes_of(true, found, pairs, ignored)
        sides = (
            true.class_ids[judged.matches.true],
            true.class_ids[~true.crowd],
            found.class_ids[judged.found != Outcome.IGNORED],
        )
        ids = np.union1d(*sides[1:])
        columns = [np.bincount(np.searchsorted(ids, side), minlength=len(ids)).tolist() for side in sides]
        of_true, of_found = (np.bincount(side, minlength=len(Outcome)).tolist() for side in (judged.true, judged.found))
        return cls(
            by_class=list(zip(ids.tolist(), *columns, strict=True)),
            missed=of_true[Outcome.MISSED],
            false=of_found[Outcome.FALSE],
            merged=of_true[Outcome.MERGED],
            split=of_true[Outcome.SPLIT],
            wrong_class=of_true[Outcome.WRONG_CLASS],
            detections=detections,
        )

    @property
    def matched(self) -> int:
        return sum(row[1] for row in self.by_class)

    @property
    def true(self) -> int:
        return sum(row[2] for row in self.by_class)

    @property
    def found(self) -> int:
        return sum(row[3] for row in self.by_class)

    @property
    def f1(self) -> float | None:
        return known(Overlap(self.matched, self.true, self.found).dice)

    @property
    def count_error(self) -> float:
        """An image with no true object is taken to have one, so each object found there costs 100%."""
        return abs(self.found - self.true) / max(self.true, 1)


def object_totals(counts: Sequence[ObjectCounts]) -> dict[str, Any]:
    """The numbers in `TOTALS`, and their `object_f1`."""
    totals = {name: sum(getattr(one, name) for one in counts) for name in TOTALS}
    return {"object_f1": known(Overlap(totals["matched"], totals["true"], totals["found"]).dice), **totals}


def object_scores(counts: Sequence[ObjectCounts], groups: Sequence[Hashable] | None = None) -> dict[str, Any]:
    """With the group of each image, the leading scores get intervals. A score that would be 0 / 0 is None."""
    totals = object_totals(counts)
    pooled = Overlap(totals["matched"], totals["true"], totals["found"])
    at_threshold = known_mean(_average_precisions(counts, *_by_class(counts)).T)
    scores: dict[str, Any] = {
        "object_f1": totals["object_f1"],
        "count_error": known(share(sum(one.count_error for one in counts), len(counts))),
        "mask_ap": known(at_threshold.mean()),
        "mask_ap50": known(at_threshold[0]),
        "mask_ap75": known(at_threshold[5]),
        "object_precision": known(pooled.precision),
        "object_recall": known(pooled.recall),
    }
    scores |= {f"objects_{name}": totals[name] if counts else None for name in TOTALS}
    if groups is not None:
        scores |= {f"{name}_{end}": None for name in LEADING for end in ("low", "high")}
        for name, values in _resampled(counts, groups, scores).items():
            ends = interval(values, len(set(groups)), 0, LEADING[name])
            scores |= {f"{name}_low": ends.low, f"{name}_high": ends.high}
    return scores


def object_scores_by_class(counts: Sequence[ObjectCounts]) -> dict[int, dict[str, Any]]:
    """By id, for each class of which an object is labelled or found."""
    ids, sums = _by_class(counts)
    f1, precisions = Overlap(*sums.T).dice, _average_precisions(counts, ids, sums).mean(axis=1)
    return {
        one: {"object_f1": known(f1[at]), "ap": known(precisions[at]), "objects_true": true, "objects_found": found}
        for at, (one, (_, true, found)) in enumerate(zip(ids, sums.tolist(), strict=True))
    }


def object_gains(
    ours: Sequence[Sequence[ObjectCounts]], theirs: Sequence[Sequence[ObjectCounts]], groups: Sequence[Hashable]
) -> dict[str, Estimate]:
    """The leading scores of some evaluations less those of others, all of the same images in the same order."""
    sides = [[_resampled(counts, groups, object_scores(counts)) for counts in side] for side in (ours, theirs)]
    gains = {}
    for name, most in LEADING.items():
        if all(name in one for side in sides for one in side):
            means = [np.mean([one[name] for one in side], axis=0) for side in sides]
            gains[name] = interval(means[0] - means[1], len(set(groups)), -most, most)
    return gains


def _by_class(counts: Sequence[ObjectCounts]) -> tuple[list[int], np.ndarray]:
    """The ids that occur, and a row for each: objects matched, true and found."""
    rows = np.array([row for one in counts for row in one.by_class], np.int64).reshape(-1, 4)
    ids, places = np.unique(rows[:, 0], return_inverse=True)
    sums = np.zeros((len(ids), 3), np.int64)
    np.add.at(sums, places, rows[:, 1:])
    return ids.tolist(), sums


def _average_precisions(counts: Sequence[ObjectCounts], ids: list[int], sums: np.ndarray) -> np.ndarray:
    """[classes, thresholds]"""
    ranked = zip(rankings([one.detections for one in counts], ids), sums[:, 1], strict=True)
    return np.array([ranking.average_precision(true) for ranking, true in ranked]).reshape(-1, len(THRESHOLDS))


def _resampled(
    counts: Sequence[ObjectCounts], groups: Sequence[Hashable], scores: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Each leading score that is known, as `resampled` gives it."""
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    places = np.array([numbers[group] for group in groups], int), np.arange(len(groups))
    members = sparse.csr_array((np.ones(len(groups)), places), (len(numbers), len(groups)))

    def of(rows: Any, score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return resampled(members @ sparse.csr_array(rows if sparse.issparse(rows) else np.array(rows)), score)

    found = {}
    if scores["object_f1"] is not None:
        found["object_f1"] = of([[one.matched, one.true, one.found] for one in counts], lambda of: Overlap(*of.T).dice)
    if scores["count_error"] is not None:
        found["count_error"] = of([[one.count_error, 1] for one in counts], lambda sums: share(*sums.T))
    if scores["mask_ap"] is not None:
        ids = _by_class(counts)[0]
        true = [{row[0]: row[2] for row in one.by_class} for one in counts]
        ranked = zip(ids, rankings([one.detections for one in counts], ids), strict=True)
        areas = [of(_curve(ranking, [own.get(one, 0) for own in true]), _area) for one, ranking in ranked]
        # Coarse curves give the spread, and the exact ones the score itself.
        means = known_mean(np.stack(areas, axis=1))
        found["mask_ap"] = means - means[0] + scores["mask_ap"]
    return found


def _curve(ranking: Ranking, true: list[int]) -> sparse.csr_array:
    """A row for each image: its true objects, then its right and its wrong ones at each threshold and step of recall.

    Such rows can be added up, which makes a resample cost the same however many objects there are.
    """
    hits = ranking.right.any(axis=0)
    steps = (hits.cumsum() - hits) * _STEPS // max(hits.sum(), 1)
    kinds, objects = np.nonzero(np.concatenate([ranking.right, ranking.wrong]) & (steps < _STEPS))
    places = (ranking.images[objects], kinds * _STEPS + steps[objects])
    found = sparse.csr_array((np.ones(len(kinds)), places), (len(true), 2 * len(THRESHOLDS) * _STEPS))
    return sparse.hstack([sparse.csr_array(np.array(true)[:, None]), found], "csr")


def _area(sums: np.ndarray) -> np.ndarray:
    right, wrong = sums[:, 1:].reshape(len(sums), 2, len(THRESHOLDS), _STEPS).swapaxes(0, 1)
    return share((right * best_precision(right, wrong)).sum(axis=2).mean(axis=1), sums[:, 0])
