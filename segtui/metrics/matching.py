"""Which objects of two sets are the same. Only pairs that overlap are looked at, so a set may hold 100,000."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from segtui.data.instances import Instances
from segtui.metrics.overlap import Overlap


@dataclass(frozen=True, eq=False)
class Pairs:
    """Indices of true and of found objects, and the IoU of each such pair."""

    true: np.ndarray
    found: np.ndarray
    ious: np.ndarray

    def __len__(self) -> int:
        return len(self.ious)

    def take(self, chosen: np.ndarray) -> Pairs:
        return Pairs(self.true[chosen], self.found[chosen], self.ious[chosen])

    def one_to_one(self) -> Pairs:
        """Those that give the highest total IoU, when no object may be in two pairs."""
        from scipy.optimize import linear_sum_assignment  # slow to import
        from scipy.sparse import coo_array, csgraph

        # Pairs compete only if a chain of shared objects links them, so each such group is settled by itself.
        nodes = np.unique([2 * self.true, 2 * self.found + 1], return_inverse=True)[1].reshape(2, -1)
        links = coo_array((self.ious, tuple(nodes)), (nodes.max(initial=0) + 1,) * 2)
        groups = csgraph.connected_components(links, directed=False)[1][nodes[0]]
        chosen = np.bincount(groups)[groups] == 1
        rivals = np.flatnonzero(~chosen)[np.argsort(groups[~chosen])]
        for group in np.split(rivals, np.flatnonzero(np.diff(groups[rivals], prepend=-1)))[1:]:
            rows, columns = (np.unique(side[group], return_inverse=True)[1] for side in (self.true, self.found))
            table = np.zeros((rows.max() + 1, columns.max() + 1))
            table[rows, columns] = self.ious[group]
            best = np.zeros(table.shape, bool)
            best[linear_sum_assignment(table, maximize=True)] = True
            chosen[group] = best[rows, columns]
        return self.take(chosen)


def match(true: Instances, found: Instances, least_iou: float = 0.5) -> Pairs:
    """Pairs objects of the same class, each with at most one other. A crowd is paired with none."""
    pairs = overlapping(true, found)
    alike = true.class_ids[pairs.true] == found.class_ids[pairs.found]
    crowded = true.crowd[pairs.true] | found.crowd[pairs.found]
    return pairs.take(alike & ~crowded & (pairs.ious >= least_iou)).one_to_one()


def overlapping(true: Instances, found: Instances) -> Pairs:
    """Every pair that shares a pixel, whatever their classes."""
    if true.shape != found.shape:
        raise ValueError(f"Objects in images of shapes {true.shape} and {found.shape} cannot be compared.")
    (starts, stops, owners), (found_starts, found_stops, found_owners) = true.runs(), found.runs()
    # Two runs overlap if either starts within the other. Those that start together are counted in the first way only.
    ours, theirs = np.concatenate(
        [_within(starts, stops, found_starts), _within(found_starts + 1, found_stops, starts)[::-1]], axis=1
    )
    lengths = np.minimum(stops[ours], found_stops[theirs]) - np.maximum(starts[ours], found_starts[theirs])
    codes, pair_of_run = np.unique(owners[ours] * len(found) + found_owners[theirs], return_inverse=True)
    rows, columns = np.divmod(codes, max(len(found), 1))
    return Pairs(rows, columns, Overlap(np.bincount(pair_of_run, lengths), true.areas[rows], found.areas[columns]).iou)


def _within(starts: np.ndarray, stops: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[2, N]: the index of a range, and that of a point which lies in it."""
    order = np.argsort(points)
    first, last = np.searchsorted(points[order], [starts, stops])
    ranges = np.repeat(np.arange(len(starts)), last - first)
    return np.stack([ranges, order[np.arange(len(ranges)) + (last - np.cumsum(last - first))[ranges]]])
