"""A simulated person, who knows the true labels and always corrects the largest error."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

LONGEST_STROKE = 30  # columns of the terminal
DIRECTIONS = 8

Cell = tuple[int, int]  # a row and a column


def largest_error(truth: np.ndarray, shown: np.ndarray, avoid: np.ndarray) -> tuple[int, np.ndarray] | None:
    """The true class of the largest connected patch that is wrong, and the patch. A negative truth is not judged."""
    best: tuple[int, int, np.ndarray] | None = None
    for class_id in np.unique(truth[truth >= 0]).tolist():
        patches, count = ndimage.label((truth == class_id) & (shown != class_id) & ~avoid)
        sizes = np.bincount(patches.ravel(), minlength=2)[1:]
        if count and (best is None or sizes.max() > best[0]):
            best = sizes.max(), class_id, patches == sizes.argmax() + 1
    return best and best[1:]


def largest_merge(truth: np.ndarray, shown: np.ndarray, avoid: np.ndarray) -> np.ndarray | None:
    """Both number objects. The largest true one that lies in a shown object with a larger true one."""
    overlaps = np.zeros((truth.max() + 1, shown.max() + 1), int)
    np.add.at(overlaps, (truth, shown), 1)
    areas, hosts = overlaps.sum(axis=1), overlaps.argmax(axis=1)
    merged = [
        number
        for number in np.setdiff1d(np.flatnonzero(hosts), [0, *np.unique(truth[avoid])]).tolist()
        if overlaps[1:, hosts[number]].argmax() + 1 != number
    ]
    return truth == max(merged, key=areas.__getitem__) if merged else None


def at_cells(values: np.ndarray, cells: tuple[int, int]) -> np.ndarray:
    """The pixel under the middle of each cell, which is all that a mouse can point at."""
    rows, columns = (((np.arange(n) + 0.5) * side / n).astype(int) for n, side in zip(cells, values.shape, strict=True))
    return values[np.ix_(rows, columns)]


def stroke_in(patch: np.ndarray, of_class: np.ndarray, cells: tuple[int, int], radius: float) -> list[Cell]:
    """A straight line of cells through the patch's deepest place, on which the brush stays within the true class.

    Where the class is thinner than the brush, the line only keeps to it. Empty if no cell lies on the patch.
    """
    depth, room = (
        at_cells(ndimage.distance_transform_edt(np.pad(one, 1))[1:-1, 1:-1], cells) for one in (patch, of_class)
    )
    if not depth.any():
        return []
    start = np.array(np.unravel_index(depth.argmax(), cells))
    allowed = (depth > 0) & (room >= min(radius, 0.7 * room[tuple(start)]))

    def reach(step: np.ndarray) -> list[Cell]:
        path = []
        for far in range(LONGEST_STROKE // 2 + 1):
            row, column = np.rint(start + far * step).astype(int).tolist()
            if not (0 <= row < cells[0] and 0 <= column < cells[1] and allowed[row, column]):
                break
            path.append((row, column))
        return path

    steps = [np.array([np.sin(angle) / 2, np.cos(angle)]) for angle in np.arange(DIRECTIONS) * np.pi / DIRECTIONS]
    return list(dict.fromkeys(max((reach(-step)[::-1] + reach(step) for step in steps), key=len)))
