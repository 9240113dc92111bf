"""Outlines of a mask that give its very pixels back, in memory that grows with their length and not their area.

Readers disagree on what a polygon covers. pycocotools takes the pixels whose centres are inside, while ultralytics and
LabelMe round each corner down and include the edge. A corner just inside the side of a border pixel suits them all.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from segtui.data.labels.fills import INSET

EXACT = 0.1  # an outline may move this far and still pass between the same centres

_TOP = 0
_OUTWARD = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # as y, x, for a pixel's top, right, bottom and left side


def outlines(pixels: np.ndarray, tolerance: float = 0) -> list[np.ndarray]:
    """[N, 2] as x, y for each connected part. A hole is joined to the outline around it by a cut of no width."""
    padded = np.pad(pixels, 1)
    keys, following = _sides(padded)
    y, x, side = np.unravel_index(keys, (*padded.shape, 4))
    points = (np.stack([y, x], 1) - 0.5 + INSET * _OUTWARD[side])[:, ::-1]
    # Each ring is first met at its highest side, which faces up unless the ring goes round a hole.
    rings, places, outer, cuts = _rings(following), list(range(len(keys))), [], []
    for first, last in rings:
        if side[first] == _TOP:
            outer.append(first)
            continue
        top = y[first] + 1 - int(np.argmin(padded[y[first] :: -1, x[first]]))
        above = int(np.searchsorted(keys, (top * padded.shape[1] + x[first]) * 4 + _TOP))
        places += [first, above]  # the way back along the cut
        following += [len(places) - 1, following[above]]
        following[last], following[above] = len(places) - 2, first
        cuts += [first, above]
    pinned = np.zeros(len(keys), bool)
    pinned[cuts] = True
    paths = ([places[step] for step in _walk(following, first)] for first in outer)
    return [_simplified(points[path], pinned[path], max(tolerance, EXACT)) for path in paths]


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """One polygon, in which each part hangs by the shortest cut from those before it."""
    whole = parts[0]
    for part in parts[1:]:
        distances, nearest = KDTree(whole).query(part)
        start = int(np.argmin(distances))
        at = nearest[start]
        whole = np.concatenate([whole[: at + 1], part[start:], part[: start + 1], whole[at:]])
    return whole


def _sides(padded: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Every side between the mask and the rest, as 4 x pixel + side, and the index of the next one clockwise."""
    flat, steps = padded.ravel(), _OUTWARD @ (padded.shape[1], 1)
    found = []
    for side, step in enumerate(steps):
        earlier, later = flat[: -abs(step)], flat[abs(step) :]
        places = np.flatnonzero(earlier > later) if step > 0 else np.flatnonzero(later > earlier) - step
        found.append(4 * places + side)
    keys = np.sort(np.concatenate(found))
    place, sides = np.divmod(keys, 4)
    ahead = place + steps[(sides + 1) % 4]
    across = ahead + steps[sides]
    onward = np.where(flat[ahead], 4 * ahead + sides, 4 * place + (sides + 1) % 4)
    return keys, np.searchsorted(keys, np.where(flat[across], 4 * across + (sides - 1) % 4, onward)).tolist()


def _rings(following: list[int]) -> list[tuple[int, int]]:
    """The first and last side of each."""
    seen, rings = np.zeros(len(following), bool), []
    for first in range(len(following)):
        if not seen[first]:
            path = _walk(following, first)
            seen[path] = True
            rings.append((first, path[-1]))
    return rings


def _walk(following: list[int], first: int) -> list[int]:
    path = [first]
    while (step := following[path[-1]]) != first:
        path.append(step)
    return path


def _simplified(ring: np.ndarray, pinned: np.ndarray, tolerance: float) -> np.ndarray:
    """Douglas and Peucker's method, between the pinned corners and four that keep a thin shape from collapsing."""
    corners = np.append(ring, ring[:1], axis=0) @ (1, 1j)
    kept = np.append(pinned, True)
    kept[[0, *ring.argmax(0), *ring.argmin(0)]] = True
    ends = np.flatnonzero(kept).tolist()
    spans = list(pairwise(ends))
    while spans:
        start, end = spans.pop()
        if end - start < 2:
            continue
        chord, between = corners[end] - corners[start], corners[start + 1 : end] - corners[start]
        along = (between / chord).real.clip(0, 1) if chord else 0
        distances = np.abs(between - along * chord)
        if distances[farthest := int(distances.argmax())] > tolerance:
            kept[middle := start + 1 + farthest] = True
            spans += [(start, middle), (middle, end)]
    return ring[kept[:-1]] if kept.sum() > 3 else ring
