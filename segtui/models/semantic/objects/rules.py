"""Which fragments are one object, and which objects are real: two logistic regressions, and a threshold for each.

Cells are best parted at their borders and people by their centres, so the weights are fitted to each model's outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from segtui.models.semantic.objects.regions import Means, Regions

# Each term with its weight before any fitting. Few or easy examples leave the weights near to these.
_OF_ANY_PAIR = {
    "apart": -2.0,
    "unlike extents": -1.0,
    "part's way": 0.5,
    "whole's way": -1.0,
    "whole's doubt": -0.5,
    "part's filling": -0.5,
    "overfilled": -2.0,
    "part's sureness": 0.0,
}
_OF_A_BORDER = {"contact": -5.0, "border depth": 1.0, "valley": -4.0, "border share": 0.0}
JOINS = {
    "touching": {"base": 4.5, **_OF_ANY_PAIR, **_OF_A_BORDER},
    "unlike": {"base": 0.0, **_OF_ANY_PAIR, **_OF_A_BORDER},  # touching, and of two classes
    "apart": {"base": -1.5, **_OF_ANY_PAIR},
}
REAL = {
    "base": 1.0,
    "sureness": 1.0,
    "peak": 2.0,
    "size": 0.5,
    "way": -1.0,
    "doubt": -2.0,
    "unfilled": -2.5,
    "overfilled": 0.0,
}


_SHALLOW = 0.02  # a fragment that rises no more than this above a border was cut off by noise
_MARGINS = (4, 3, 2, 1.5, 1, 0.5, *[0] * 10)  # the surest joins come first, so that the doubtful ones know more

Veto = Callable[[Regions, np.ndarray, dict[str, np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Rules:
    joins: dict[str, dict[str, float]] = field(default_factory=JOINS.copy)
    real: dict[str, float] = field(default_factory=REAL.copy)

    def join(self, regions: Regions, veto: Veto | None = None) -> tuple[Regions, np.ndarray]:
        """The objects, and the number of each fragment's one. Number 0 stays that of no object.

        `veto` is shown each round's regions, the fragments' numbers and the pairs, and says which may not be joined.
        """
        regions, numbers = without_shallow(regions)
        for turn, margin in enumerate(_MARGINS):
            regions = regions.with_far_pairs() if margin == 0 and _MARGINS[turn - 1] else regions
            pairs = np.where(
                regions.areas[regions.ends[0]] <= regions.areas[regions.ends[1]], regions.ends, regions.ends[::-1]
            )
            terms = pair_terms(regions, pairs)
            odds = np.sum([terms[f"are {kind}"] * weighed(terms, weights) for kind, weights in self.joins.items()], 0)
            if veto:
                odds[veto(regions, numbers, terms)] = -np.inf
            if (odds > margin).any():
                regions, renumbered = regions.joined(*_best(pairs, odds, odds > margin))
                numbers = renumbered[numbers]
            elif margin == 0:
                break
        return regions, numbers

    def scores(self, objects: Regions) -> np.ndarray:
        """How likely each is to match a true object. The fit moves them so that its threshold lies at `USUAL_CONF`."""
        return expit(weighed(object_terms(objects), self.real))


def without_shallow(regions: Regions) -> tuple[Regions, np.ndarray]:
    (first, second), peaks = regions.ends, regions.peaks
    pairs = np.where(peaks[first] <= peaks[second], regions.ends, regions.ends[::-1])
    length, _, contact, saddle = regions.borders.T
    shallow = (peaks[pairs[0]] - saddle <= _SHALLOW) & (contact < length / 2)
    return regions.joined(*_best(pairs, saddle, shallow & (regions.classes[first] == regions.classes[second])))


def _best(pairs: np.ndarray, worth: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each first region, only its best pair. So a small one between two objects can't be a bridge."""
    pairs = pairs[:, allowed][:, np.argsort(-worth[allowed], kind="stable")]
    return pairs[:, np.unique(pairs[0], return_index=True)[1]]


def pair_terms(regions: Regions, pairs: np.ndarray) -> dict[str, np.ndarray]:
    """The first region of a pair is the smaller: the part. The whole is what the two would be together."""
    (part, other), means = pairs, regions.means
    whole, axes = Means.of(regions.sums[part] + regions.sums[other]), means.way.shape[1]
    length, depth, contact, saddle = regions.borders.T
    alike = regions.classes[part] == regions.classes[other]
    return class_terms(regions.classes[other]) | {
        "are touching": (length > 0) & alike,
        "are unlike": (length > 0) & ~alike,
        "are apart": (length == 0) & alike,
        "base": np.ones(len(part)),
        "contact": contact / length.clip(min=1e-6),
        "border depth": depth / length.clip(min=1e-6),
        "valley": np.minimum(regions.peaks[part], regions.peaks[other]) - saddle,
        "border share": (length / regions.areas[part] ** (1 - 1 / axes) / axes).clip(max=2),
        "apart": np.log1p(regions.apart(pairs)),
        "unlike extents": np.abs(np.log(means.extent[part] / means.extent[other])).mean(1),
        "part's way": np.linalg.norm(means.way[part], axis=1),
        "whole's way": np.linalg.norm(whole.way, axis=1) - np.linalg.norm(means.way[other], axis=1),
        "whole's doubt": np.log(whole.doubt.max(1) / means.doubt[other].max(1)),
        "part's filling": means.filled[part].mean(1),
        "overfilled": whole.filled.max(1).clip(min=0),
        "part's sureness": means.sure[part],
    }


def object_terms(objects: Regions) -> dict[str, np.ndarray]:
    means = objects.means
    return class_terms(objects.classes) | {
        "base": np.ones(len(objects.areas)),
        "sureness": -np.log(1.01 - means.sure) - 1.5,
        "peak": objects.peaks,
        "size": np.log1p(objects.areas) / means.way.shape[1] - 2.5,
        "way": np.linalg.norm(means.way, axis=1),
        "doubt": np.log1p(means.doubt.max(1)),
        "unfilled": (-means.filled.mean(1)).clip(0, 3),
        "overfilled": means.filled.max(1).clip(0, 3),
    }


def class_terms(classes: np.ndarray) -> dict[str, np.ndarray]:
    """Windows may often touch where cars hardly do."""
    return {f"class {place}": classes == place for place in np.unique(classes).tolist()}


def weighed(terms: dict[str, np.ndarray], weights: dict[str, float]) -> np.ndarray:
    return np.sum([weight * terms[name] for name, weight in weights.items() if name in terms], axis=0)
