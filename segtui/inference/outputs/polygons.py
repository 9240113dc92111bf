"""Outlines of masks, which have few corners or give the very pixels back.

Readers disagree on what a polygon covers. pycocotools takes the pixels whose centres are inside, while ultralytics and
LabelMe round each corner down and include the edge. A corner just inside the side of a border pixel suits them all.
"""

from __future__ import annotations

from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from segtui.data.instances import Instances
from segtui.data.labels.fills import INSET
from segtui.inference.outputs.runs import Sheet, sheets

EXACT = 0.1  # an outline may move this far and still pass between the same centres
# By default it may move by this much times the root of the object's thickness: 0.8 pixels at 10, and 2.5 at 100.
SHARE = 0.25

Polygon = list[np.ndarray]  # the ring around one connected part and then those of its holes, each [N, 2] as x, y

_TOP = 0
_OUTWARD = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # as y, x, for a pixel's top, right, bottom and left side
_APART = 1e9  # further than any two points of one object


def outlines(instances: Instances, tolerance: float | None = None, *, holes: bool = False) -> list[list[Polygon]]:
    """The parts of each object. No ring crosses another of its object, or itself.

    Without `holes`, each is joined to the outline around it by a cut of no width. With them, the corners lie on the
    sides of pixels, for readers that measure a polygon and do not fill it.
    """
    found: list[list[Polygon]] = [[] for _ in range(len(instances))]
    for sheet in sheets(instances):
        for owner, polygon in _polygons(sheet, instances.areas, tolerance, holes):
            found[owner].append(polygon)
    return found


def _polygons(sheet: Sheet, areas: np.ndarray, tolerance: float | None, holes: bool) -> list[tuple[int, Polygon]]:
    keys, following = _sides(sheet.pixels)
    path, firsts = _rings(following)
    y, x, side = np.unravel_index(keys[path], (*sheet.pixels.shape, 4))
    points = x + y * 1j + sheet.shifts[x] + 0.5 + 0.5j + (0.5 if holes else INSET) * (_OUTWARD @ (1j, 1))[side]
    owners, lasts = sheet.owners[x], np.append(firsts[1:], len(path)) - 1
    rings, places = np.repeat(np.arange(len(firsts)), lasts - firsts + 1), np.empty(len(keys), np.int64)
    places[path] = np.arange(len(path))
    places[path[firsts]] = firsts

    # Each ring is first met at its highest side, which faces up unless the ring goes round a hole.
    shells, below = list(range(len(firsts))), {}
    for ring in np.flatnonzero(side[firsts] != _TOP).tolist():
        row, column = y[firsts[ring]], x[firsts[ring]]
        top = row + 1 - int(np.argmin(sheet.pixels[row::-1, column]))
        above = int(places[np.searchsorted(keys, (top * sheet.pixels.shape[1] + column) * 4 + _TOP)])
        shells[ring], below[above] = shells[rings[above]], ring

    kept = np.zeros(len(path), bool)
    kept[firsts] = kept[lasts] = kept[[] if holes else list(below)] = True
    for along in (points.imag, -points.real, points.real):  # with the first, they keep a thin shape from collapsing
        kept[_farthest(along, firsts, rings)] = True
    if tolerance is None:
        allowed = SHARE * np.sqrt(2 * areas[owners] / np.bincount(owners)[owners])
    else:
        allowed = np.full(len(path), max(tolerance, EXACT))
    corners = _simplified(points, kept, allowed, owners, lasts)

    parts = [part.tolist() for part in np.split(corners, np.searchsorted(corners, firsts[1:]))]
    xy, polygons = np.stack([points.real, points.imag], 1), dict[int, Polygon]()
    for ring, shell in enumerate(shells):
        if holes or ring == shell:
            polygons.setdefault(shell, []).append(xy[parts[ring] if holes else _cut_open(ring, parts, below)])
    return [(int(owners[firsts[shell]]), polygon) for shell, polygon in polygons.items()]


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


def _rings(following: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The sides of one ring after another, each of which ends with its first again, and where each ring starts."""
    seen, path, firsts, first = bytearray(len(following)), list[int](), [], 0
    while (first := seen.find(0, first)) >= 0:
        firsts.append(len(path))
        step = first
        while not seen[step]:
            seen[step] = True
            path.append(step)
            step = following[step]
        path.append(first)
    return np.array(path), np.array(firsts)


def _cut_open(ring: int, parts: list[list[int]], below: dict[int, int]) -> list[int]:
    """Round a ring, and from each corner that has a hole below it round that hole and back."""
    path, left = [], parts[ring][::-1]
    while left:
        path.append(corner := left.pop())
        if (hole := below.pop(corner, None)) is not None:
            left += [corner, parts[hole][0], *parts[hole][::-1]]
    return path


def _simplified(
    points: np.ndarray, kept: np.ndarray, allowed: np.ndarray, owners: np.ndarray, lasts: np.ndarray
) -> np.ndarray:
    """Douglas and Peucker's method between the kept points, on all the rings at once. Returns the corners' indices.

    An edge can cross another only if a corner lies between it and the outline that it stands for (Saalfeld, 1999).
    Such an edge is allowed less, until there is none.
    """
    while True:
        strays = _divide(points, kept, allowed)
        ends, corners = np.flatnonzero(kept), np.setdiff1d(np.flatnonzero(kept), lasts, assume_unique=True)
        starts = np.flatnonzero(strays > 1e-6)
        start, end = points[starts], points[ends[np.searchsorted(ends, starts) + 1]]
        middle, reach = (start + end) / 2, np.abs(end - start) / 2 + strays[starts] + 1e-6
        tree = KDTree(np.stack([points[corners].real, points[corners].imag, owners[corners] * _APART], 1))
        near = tree.query_ball_point(np.stack([middle.real, middle.imag, owners[starts] * _APART], 1), reach)
        edge = np.repeat(np.arange(len(near)), list(map(len, near)))
        other = points[corners[np.fromiter(chain.from_iterable(near), np.int64)]]
        between = _distances(other, start[edge], end[edge]) <= strays[starts[edge]] + 1e-6
        if not len(crowded := starts[edge[between & (other != start[edge]) & (other != end[edge])]]):
            return corners
        allowed[crowded] = strays[crowded] * 0.99


def _divide(points: np.ndarray, kept: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Keeps more points until every edge is near enough. Returns how far each strays, at the point where it starts."""
    ends, inner, strays = np.flatnonzero(kept), np.flatnonzero(~kept), np.zeros(len(points))
    before, after = (ends[np.cumsum(kept)[inner] - step] for step in (1, 0))
    while len(inner):
        is_first = np.diff(before, prepend=-1) > 0
        distances, edges = _distances(points[inner], points[before], points[after]), np.cumsum(is_first) - 1
        farthest = _farthest(distances, np.flatnonzero(is_first), edges)
        starts, far = before[farthest], distances[farthest] > allowed[before[farthest]]
        strays[starts], kept[inner[farthest[far]]] = distances[farthest] * ~far, True
        middle = inner[farthest][edges]
        before, after = np.where(inner > middle, middle, before), np.where(inner < middle, middle, after)
        left = far[edges] & (inner != middle)
        inner, before, after = inner[left], before[left], after[left]
    return strays


def _farthest(values: np.ndarray, firsts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The index of each group's last highest value. The groups follow one another, and start at `firsts`."""
    highest = values == np.maximum.reduceat(values, firsts)[groups]
    return np.maximum.reduceat(np.arange(len(values)) * highest, firsts)


def _distances(points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    offsets, chords = points - starts, ends - starts
    return np.abs(offsets - (offsets / chords).real.clip(0, 1) * chords)
