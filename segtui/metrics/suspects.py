"""Images and regions where the label is the likeliest to be wrong.

Most disagreement is the model's: outlines that are a little off, and pairs of classes that it mixes up everywhere. So a
pixel counts only if neither class is found nearby on the other side, it counts by the model's confidence, and each
pair of classes is judged against what is usual for that pair in the other images.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from segtui.data.classes import IGNORE

MOST_PIXELS = 1 << 20  # larger images are read at every second, third... pixel
MOST_PAIRS = 24  # kept for each image
REACH = 0.01  # what is nearby, as a share of the image's side
FLOOR = 0.0003  # the share of an image that is noise for any pair of classes
USUAL = 0.75
SHARPNESS = 4


@dataclass(frozen=True, slots=True)
class Dispute:
    """All the pixels of one image that are labelled as one class and predicted as another."""

    labelled: int
    predicted: int
    weight: float  # their share of the image, each pixel counted by its confidence
    pixels: int  # this and the rest describe their weightiest connected region
    box: tuple[int, int, int, int]  # left, top, right and bottom, the last two just outside
    confidence: float | None


@dataclass(frozen=True, slots=True)
class Suspect:
    image: str
    score: float  # how many times the usual disagreement for that pair of classes
    disputes: list[Dispute]  # the unusual ones, the most unusual first


def find_disputes(truth: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None = None) -> list[Dispute]:
    """Without a confidence, every pixel counts in full."""
    (height, width), step = truth.shape, math.ceil(math.sqrt(truth.size / MOST_PIXELS))
    truth, predicted = truth[::step, ::step], predicted[::step, ::step]
    disputed = _far_from_agreeing(truth, predicted)
    if not disputed.any():
        return []
    rows, columns = np.nonzero(disputed)
    sureness = np.ones(len(rows)) if confidence is None else confidence[::step, ::step][disputed].astype(float)
    weights = sureness**SHARPNESS / truth.size
    regions = ndimage.label(disputed, np.ones((3, 3)))[0][disputed]
    pairs, owners = np.unique((truth[disputed].astype(np.int64) << 16) + predicted[disputed], return_inverse=True)
    totals, disputes = np.bincount(owners, weights), []
    for pair in np.argsort(-totals, kind="stable")[:MOST_PAIRS]:
        own = np.flatnonzero(owners == pair)
        own = own[regions[own] == np.bincount(regions[own], weights[own]).argmax()]
        left, top, right, bottom = (int(end(side[own])) * step for end in (np.min, np.max) for side in (columns, rows))
        box = left, top, min(right + step, width), min(bottom + step, height)
        mean = None if confidence is None else float(sureness[own].mean())
        disputes.append(Dispute(*divmod(int(pairs[pair]), 1 << 16), float(totals[pair]), len(own) * step**2, box, mean))
    return disputes


def rank_suspects(disputes: Mapping[str, Sequence[Dispute]]) -> list[Suspect]:
    """The images, of all those given, that have more than the usual disagreement. The most unusual comes first."""
    weights = defaultdict(list)
    for own in disputes.values():
        for dispute in own:
            weights[dispute.labelled, dispute.predicted].append(dispute.weight)
    usual = {
        pair: float(np.quantile(np.pad(own, (0, len(disputes) - len(own))), USUAL, method="lower"))
        for pair, own in weights.items()
    }

    def excess(dispute: Dispute) -> float:
        return dispute.weight / (usual[dispute.labelled, dispute.predicted] + FLOOR)

    suspects = []
    for image, own in disputes.items():
        if unusual := sorted((one for one in own if excess(one) > 1), key=excess, reverse=True):
            suspects.append(Suspect(image, excess(unusual[0]), unusual))
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _far_from_agreeing(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    # With a bit for each class, one pass finds what is nearby for all classes. Ids 64 apart share a bit.
    true_bits, predicted_bits = (np.uint64(1) << (ids & 63).astype(np.uint64) for ids in (truth, predicted))
    reach = max(round(REACH * math.sqrt(truth.size)), 1)
    near = (_spread(true_bits, reach) & predicted_bits) | (_spread(predicted_bits, reach) & true_bits)
    return (near == 0) & (truth != IGNORE) & (predicted != IGNORE)


def _spread(bits: np.ndarray, reach: int) -> np.ndarray:
    """Each pixel's bits together with those of all pixels up to `reach` rows and columns away."""
    bits = bits.copy()
    for view in (bits, bits.T):
        done = 0
        while shift := min(done + 1, reach - done):
            view[shift:] |= view[:-shift]
            view[:-shift] |= view[shift:]
            done += shift
    return bits
