"""What became of each labelled object and each found one: matched, missed, false, merged or split."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.instances import Instances
from segtui.data.rle import RunMask
from segtui.metrics.matching import Pairs, overlapping

LEAST_IOU = 0.5


class Outcome(IntEnum):
    MATCHED = 0
    MISSED = 1  # only of true objects
    FALSE = 2  # only of found objects
    MERGED = 3  # a found object that covers most of two or more true ones of its class, and each of those
    SPLIT = 4  # a true object that covers most of two or more found ones of its class, and each of those
    WRONG_CLASS = 5  # it would have been matched but for its class
    IGNORED = 6  # a crowd, or an unmatched found object that lies mostly in a crowd of its class or on ignored pixels


@dataclass(frozen=True, eq=False)
class Outcomes:
    true: np.ndarray  # the `Outcome` of each object
    found: np.ndarray
    matches: Pairs  # what F1 counts. The larger of two merged objects may be among them.


def outcomes(true: Instances, found: Instances, labels: np.ndarray | None = None) -> Outcomes:
    """Of one image or volume. `labels` is its true class map, which says where the ignored pixels are."""
    found = labelled_parts(found, labels)
    return outcomes_of(true, found, overlapping(true, found), on_ignored(found, labels))


def labelled_parts(found: Instances, labels: np.ndarray | None) -> Instances:
    """A volume may be painted on a few slices, so its objects are judged on those alone. They may be left empty."""
    if labels is None or labels.ndim < 3 or not (labels == IGNORE).any():
        return found
    parts = (mask.cropped() for mask in found.masks)
    masks = (
        RunMask.from_array(pixels & (labels[box] != IGNORE), [side.start for side in box], found.shape)
        for box, pixels in parts
    )
    return replace(found, masks=tuple(masks))


def outcomes_of(true: Instances, found: Instances, pairs: Pairs, ignored: np.ndarray) -> Outcomes:
    """From the pairs that overlap, and the number of ignored pixels in each found object."""
    shared, alike = shared_pixels(pairs, true, found), true.class_ids[pairs.true] == found.class_ids[pairs.found]
    in_crowd = true.crowd[pairs.true]
    close = ~in_crowd & ~found.crowd[pairs.found] & (pairs.ious >= LEAST_IOU)
    matches = _most_pairs(pairs.take(close & alike))

    crowded = np.bincount(pairs.found, shared * (in_crowd & alike), len(found))
    of_true = np.where(true.crowd, Outcome.IGNORED, Outcome.MISSED).astype(np.uint8)
    unjudged = found.crowd | (found.areas == 0) | (2 * np.maximum(crowded, ignored) > found.areas)
    of_found = np.where(unjudged, Outcome.IGNORED, Outcome.FALSE).astype(np.uint8)
    of_true[matches.true] = of_found[matches.found] = Outcome.MATCHED

    missed, false = of_true[pairs.true] == Outcome.MISSED, of_found[pairs.found] == Outcome.FALSE
    confused = _most_pairs(pairs.take(close & missed & false))
    partners = np.full(len(true), -1)
    partners[matches.true] = matches.found
    # An object that has its own match is no part of another's merge or split.
    paired = partners[pairs.true] == pairs.found
    judged = alike & ~in_crowd & (of_found[pairs.found] != Outcome.IGNORED)
    split = judged & (false | paired) & (2 * shared > found.areas[pairs.found])
    merged = judged & (missed | paired) & (2 * shared > true.areas[pairs.true])
    for outcome, chosen in (
        (Outcome.WRONG_CLASS, confused),
        (Outcome.SPLIT, pairs.take(_side_by_side(found, pairs.found, pairs.true, split))),
        (Outcome.MERGED, pairs.take(_side_by_side(true, pairs.true, pairs.found, merged))),
    ):
        of_true[chosen.true] = of_found[chosen.found] = outcome
    return Outcomes(of_true, of_found, matches)


def on_ignored(found: Instances, labels: np.ndarray | None) -> np.ndarray:
    """How many pixels of each object the labels ignore."""
    if labels is None or not (pixels := labels == IGNORE).any():
        return np.zeros(len(found))
    ignored = Instances.of_masks([RunMask.from_array(pixels)], labels.shape)
    pairs = overlapping(ignored, found)
    return np.bincount(pairs.found, shared_pixels(pairs, ignored, found), len(found))


def shared_pixels(pairs: Pairs, true: Instances, found: Instances) -> np.ndarray:
    return np.asarray(np.rint((true.areas[pairs.true] + found.areas[pairs.found]) * pairs.ious / (1 + pairs.ious)))


def _most_pairs(pairs: Pairs) -> Pairs:
    """As many as can be made one to one. The IoU only settles ties, as one more pair outweighs any gain in it."""
    chosen = replace(pairs, ious=pairs.ious + len(pairs)).one_to_one()
    return replace(chosen, ious=chosen.ious - len(pairs))


def _side_by_side(objects: Instances, parts: np.ndarray, wholes: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """The indices of those `covered` pairs whose whole has two or more parts. One inside a larger part is none."""

    def several(chosen: np.ndarray) -> np.ndarray:
        return np.asarray(chosen[np.bincount(wholes[chosen])[wholes[chosen]] > 1])

    chosen = several(np.flatnonzero(covered))
    own = objects.take(parts[chosen])
    nested, ranks = overlapping(own, own), np.argsort(own.painting_order())
    inner = (wholes[chosen][nested.true] == wholes[chosen][nested.found]) & (ranks[nested.true] > ranks[nested.found])
    inner &= 2 * shared_pixels(nested, own, own) > own.areas[nested.true]
    return several(np.delete(chosen, nested.true[inner]))
