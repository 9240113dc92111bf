"""The order in which images are taken, for a run that has time for only the first of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.dataset import Sample

S = TypeVar("S", bound=Sample)

_SLICES_AT_ONCE = 8


def rare_classes_first(samples: Sequence[S], seed: int) -> list[S]:
    """A shuffle in which every class comes early, so that a run with time for only the first images meets them all."""
    images = Counter(class_id for sample in samples for class_id, count in sample.pixels.items() if count)
    seen: Counter[int] = Counter()
    turns = []
    for place in np.random.default_rng(seed).permutation(len(samples)).tolist():
        present = (class_id for class_id, count in samples[place].pixels.items() if count)
        rarest = min(present, key=images.__getitem__, default=IGNORE)
        seen[rarest] += 1
        turns.append((seen[rarest] / math.sqrt(images[rarest] or 1), place))
    return _slices_together([samples[place] for _, place in sorted(turns)])


def fair_order(samples: Sequence[S], seed: int) -> list[S]:
    """A plain shuffle, but for one image of each class at its front.

    To score mostly images with rare classes would flatter a model, since its false alarms are in the others.
    """
    met: set[int] = set()
    front: list[S] = []
    rest: list[S] = []
    for place in np.random.default_rng(seed).permutation(len(samples)).tolist():
        present = {class_id for class_id, count in samples[place].pixels.items() if count}
        (rest if present <= met else front).append(samples[place])
        met |= present
    return _slices_together(front + rest)


def _slices_together(samples: Sequence[S]) -> list[S]:
    """A compressed volume is unpacked whole to read one slice, so its slices come several at a time."""
    bundles: dict[tuple[str, int], list[S]] = {}
    taken: Counter[str] = Counter()
    for sample in samples:
        bundles.setdefault((sample.case.name, taken[sample.case.name] // _SLICES_AT_ONCE), []).append(sample)
        taken[sample.case.name] += 1
    return [sample for bundle in bundles.values() for sample in bundle]
