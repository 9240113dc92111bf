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
    cases = {
        place: values
        for place, file in enumerate(files)
        if (values := {value for one in file.contents for value in _values(one.pixels, ignored).values()})
    }
    are_volumes = any(file.raster.is_stack for file in files)
    if not (hint := _hint(list(cases.values()), are_volumes)):
        return "classes"
    sample = [files[place] for place in list(cases)[:: max(len(cases) // _SAMPLED, 1)]]
    fullest = (max(zip(one.contents, one.labels, strict=True), key=lambda pair: len(pair[0].pixels)) for one in sample)
    pieces, spreads = zip(*(_measure(labels.coded(), ignored) for _, labels in fullest), strict=True)
    whole, alike = np.mean(np.concatenate(pieces) == 1), statistics.median(spreads) <= _LIKE_SIZES
    if hint == "too many" and alike and whole >= 0.9 and not are_volumes:
        return "objects"
    return "either" if whole >= 0.7 and (alike or hint == "counted") else "classes"


def _hint(cases: Sequence[set[Hashable]], are_volumes: bool) -> Literal["too many", "counted", "many"] | None:
    """What in the values alone speaks for objects, given those of each case."""
    counts, distinct = [len(values) for values in cases], len(set().union(*cases))
    usual = statistics.median(counts or [0])
    if distinct < (6 if are_volumes else 3):
        return None
    never_repeat = len(cases) >= 8 and distinct == sum(counts)
    if max(counts) > _MOST_PARTS or (distinct > 2 * _MOST_PARTS and usual >= 20) or (never_repeat and usual >= 5):
        return "too many"
    gaps = sum(len(set(range(1, len(values) + 1)) - values) for values in cases)
    # Each counts up to a number of its own. A scan may lack an organ or two, so there it takes more to say so.
    if never_repeat or (len(set(counts)) > 1 + 2 * are_volumes and gaps <= (0.1 * sum(counts) if usual >= 5 else 0)):
        return "counted"
    return "many" if not are_volumes and (usual >= 12 or (usual >= 5 and distinct >= 1.5 * usual)) else None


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
