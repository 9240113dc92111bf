"""Tells masks that number their objects from masks of classes, where nobody has said which they are.

An object is one piece, is about as large as the others in its image, and has a number that means nothing in the next
image. Teeth and vertebrae are classes that look much the same, so only the plainest cases are decided here.
"""

from __future__ import annotations

import statistics
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Literal

import numpy as np

from segtui.data.dataset.scan import ScannedFile
from segtui.data.masks.coded import CodedMask, Marking

_SAMPLED = 12  # masks that are decoded again
_MOST_PARTS = 40  # more than anybody has teeth or vertebrae
_LIKE_SIZES = 8  # the largest of an image's objects, over their median


def values_are(files: Sequence[ScannedFile], ignored: Collection[object]) -> Literal["classes", "objects", "either"]:
    cases = [(file, {v for one in file.contents for v in _values(one.pixels, ignored).values()}) for file in files]
    cases = [(file, values) for file, values in cases if values]
    counts, distinct = [len(values) for _, values in cases], len({v for _, values in cases for v in values})
    if distinct < 3:
        return "classes"
    usual = statistics.median(counts)
    # Masks count from 1 up to a number of their own, or take their numbers from a far larger stock.
    missing = [len(set(range(1, len(values) + 1)) - values) for _, values in cases]
    counting = len(set(counts)) > 1 and sum(missing) <= 0.1 * sum(counts) * (usual >= 5)
    drawn = usual >= 5 and distinct >= 1.5 * usual
    unrepeated = len(cases) >= 8 and distinct == sum(counts)
    if not (counting or drawn or unrepeated or usual >= 12):
        return "classes"

    sample = [file for file, _ in cases[:: max(len(cases) // _SAMPLED, 1)]]
    fullest = (max(zip(one.contents, one.labels, strict=True), key=lambda pair: len(pair[0].pixels)) for one in sample)
    pieces, spreads = zip(*(_measure(labels.coded(), ignored) for _, labels in fullest), strict=True)
    whole, alike = np.mean(np.concatenate(pieces) == 1), statistics.median(spreads) <= _LIKE_SIZES
    many = (distinct if drawn else usual) > _MOST_PARTS or (not any(missing) and len(set(counts)) > 3 and usual >= 8)
    if many and alike and whole >= 0.9 and not any(file.raster.is_stack for file in sample):
        return "objects"
    return "either" if whole >= 0.7 and (alike or counting or unrepeated) else "classes"


def _values(markings: Iterable[Marking], ignored: Collection[object]) -> dict[Marking, Hashable]:
    """The number or colour of each that is not drawn, background or unlabelled."""
    found = {one: one.colour if one.value is None else one.value for one in markings if one.name is None}
    return {one: value for one, value in found.items() if value not in (0, 255, 65535, -1) and value not in ignored}


def _measure(mask: CodedMask, ignored: Collection[object]) -> tuple[list[int], float]:
    """The pieces of each value, and how unlike their sizes are."""
    from scipy import ndimage  # it takes a while to import, and most datasets never get here

    wanted, boxes = _values(mask.markings.values(), ignored), ndimage.find_objects(mask.codes.astype(np.int32) + 1)
    codes = [code for code, marking in mask.markings.items() if marking in wanted]
    sizes = [mask.counts[code] for code in codes] or [1]
    pieces = [ndimage.label(mask.codes[boxes[code]] == code, np.ones((3, 3)))[1] for code in codes]
    return pieces, max(sizes) / statistics.median(sizes)
