"""Finds images that are copies of one another, or one picture saved again at another size, quality or brightness."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 32

_COARSE = 4  # the tree holds thumbnails of this side
_NEIGHBOURS = 8
_CORRELATION = 0.98
_SLOPE = 3  # grey levels; gentler slopes are noise
_AGREEMENT = 0.95


def make_thumbnail(pixels: np.ndarray) -> bytes:
    """[H, W, bands] as a small square of greys, stretched from black to white."""
    grey = np.where(np.abs(pixels) < 1e30, pixels, 0)[..., :3].mean(axis=2, dtype=np.float32)
    small = np.asarray(Image.fromarray(grey).resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX))
    return np.rint((small - small.min()) * (255 / (np.ptp(small) or 1))).astype(np.uint8).tobytes()


def near_pairs(thumbnails: Sequence[bytes], others: Sequence[bytes] | None = None) -> Iterator[tuple[int, int]]:
    """Places of look-alikes, among `thumbnails` or between them and `others`.

    A tree of very coarse pictures offers each one a few neighbours, so the time grows as n log n.
    """
    from scipy.spatial import KDTree

    first = _stack(thumbnails)
    second = first if others is None else _stack(others)
    # Blank pictures are like nothing, and many equal points would make the tree slow.
    places, other_places = (np.flatnonzero(stack.any(axis=(1, 2))) for stack in (first, second))
    if not len(places) or not len(other_places):
        return
    reach = np.sqrt(2 * (1 - _CORRELATION))
    tree = KDTree(_coarse(second)[other_places])
    _, nearest = tree.query(_coarse(first)[places], _NEIGHBOURS, eps=1, distance_upper_bound=reach)
    rows, columns = np.nonzero(nearest < len(other_places))
    pairs = np.stack([places[rows], other_places[nearest[rows, columns]]], axis=1)
    if others is None:
        pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
    for start in range(0, len(pairs), 2048):
        some = pairs[start : start + 2048]
        yield from ((a, b) for a, b in some[_are_alike(first[some[:, 0]], second[some[:, 1]])].tolist())


def unlikeness(thumbnails: Sequence[bytes], others: Sequence[bytes]) -> float:
    """The median of one less the correlation, over pairs of thumbnails."""
    return 1 - float(np.median((_standardised(_stack(thumbnails)) * _standardised(_stack(others))).sum(axis=(1, 2))))


def clusters(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` things, the first of all those that a chain of pairs joins it to."""
    from scipy.sparse import coo_array, csgraph

    ends = np.array(list(pairs), int).reshape(-1, 2).T
    _, numbers = csgraph.connected_components(coo_array((np.ones(ends.shape[1]), ends), (count, count)), directed=False)
    return np.unique(numbers, return_index=True)[1][numbers].tolist()


def _stack(thumbnails: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def _coarse(stack: np.ndarray) -> np.ndarray:
    """Block means of the standardised pictures. They are never further apart than the pictures themselves."""
    block = THUMBNAIL_SIDE // _COARSE
    parts = (_standardised(stack[start : start + 4096]) for start in range(0, len(stack), 4096))
    means = [part.reshape(-1, _COARSE, block, _COARSE, block).mean(axis=(2, 4)) * block for part in parts]
    return np.concatenate(means).reshape(len(stack), -1)


def _standardised(stack: np.ndarray) -> np.ndarray:
    centred = stack - stack.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    return centred / np.maximum(np.linalg.norm(centred, axis=(1, 2), keepdims=True), 1e-6)


def _are_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Any two retinas or chest films correlate, so the fine slopes must also run the same way."""
    correlated = (_standardised(first) * _standardised(second)).sum(axis=(1, 2)) >= _CORRELATION
    steep, agreeing = np.zeros(len(first)), np.zeros(len(first))
    for axis in (1, 2):
        one, other = (np.diff(stack.astype(np.int16), axis=axis) for stack in (first, second))
        counts = np.maximum(np.abs(one), np.abs(other)) >= _SLOPE
        steep += counts.sum(axis=(1, 2))
        agreeing += (counts & (np.sign(one) == np.sign(other))).sum(axis=(1, 2))
    return correlated & (agreeing >= _AGREEMENT * steep)
