"""The objects that an image's maps number: the class of each, what became of it, and where it is."""

from __future__ import annotations

import zlib
from functools import lru_cache

import numpy as np

from segtui.review.index import Review, ScoredImage
from segtui.review.maps import damaged, read_span

# A true object and the one that was rightly found for it share a number, and so a row. Row 0 stands for no object.
OBJECT = np.dtype(
    [
        ("class_id", "<i4"),
        ("kind", "u1"),  # a `Kind`
        ("is_true", "?"),
        ("pixels", "<i8"),
        # Each a slice, a row and a column, and only of a wrong object.
        ("first", "<i4", 3),
        ("last", "<i4", 3),
        ("inside", "<i4", 3),
    ]
)


def pack_objects(objects: np.ndarray) -> bytes:
    return zlib.compress(objects.tobytes(), 1)


@lru_cache(4)
def objects_of(review: Review, entry: ScoredImage) -> np.ndarray:
    """Of objects that were each prompted from their label, only the class is known."""
    if entry.tally is None:
        objects = np.zeros(len(entry.objects or ()) + 1, OBJECT)
        objects["class_id"][1:] = entry.objects or ()
        return objects
    pack = review.folder / review.pack
    try:
        return np.frombuffer(zlib.decompress(read_span(pack, entry.tally.objects)), OBJECT)
    except (zlib.error, ValueError):
        raise damaged(pack, entry) from None


def of_each(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The value of the object at each pixel. An ignored pixel has that of no object."""
    return values.take(numbers, axis=0, mode="clip")
