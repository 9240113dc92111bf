"""Work on the runs of many flat objects at once, as a loop over 100,000 of them would take minutes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from segtui.data.instances import Instances
from segtui.data.rasters.header import strips
from segtui.data.rle import RunMask, Shape, counted
from segtui.inference.pixels import Reader

_SHEET_PIXELS = 1 << 21


class Sheet(NamedTuple):
    """Objects side by side, each in its own columns and with an empty pixel all round."""

    pixels: np.ndarray  # bool
    owners: np.ndarray  # for each column, the index of its object
    shifts: np.ndarray  # for each column, x + y * 1j from its place here to its place in the image


def sheets(instances: Instances) -> Iterator[Sheet]:
    """Each object on one of them, whole, whatever it touches or overlaps in the image. None may be empty."""
    if not instances:
        return
    starts, stops, owners = instances.runs()
    (x, y), lengths = np.divmod(starts, instances.shape[0]), stops - starts
    firsts = np.searchsorted(owners, np.arange(len(instances) + 1))
    lefts, tops = x[firsts[:-1]], np.minimum.reduceat(y, firsts[:-1])
    widths, heights = x[firsts[1:] - 1] - lefts + 2, np.maximum.reduceat(y + lengths, firsts[:-1]) - tops + 2
    order = np.argsort(heights, kind="stable")
    sizes = 2 ** np.ceil(np.log2(heights[order]))  # objects of like height leave little of a sheet empty
    ends = np.diff(np.cumsum(widths[order] * sizes) // _SHEET_PIXELS) + np.diff(sizes)
    for chosen in np.split(order, np.flatnonzero(ends) + 1):
        height, places = int(heights[chosen].max()), np.cumsum(widths[chosen]) - widths[chosen]
        across, down = lefts[chosen] - places - 1, tops[chosen] - 1
        one, runs = counted(firsts[chosen + 1] - firsts[chosen])
        runs += firsts[chosen][one]
        moved = (x[runs] - across[one]) * height + y[runs] - down[one]
        mask = RunMask(np.stack([moved, moved + lengths[runs]], 1).ravel(), (height, int(widths[chosen].sum()) + 1))
        columns = np.repeat(np.arange(len(chosen)), widths[chosen])
        yield Sheet(np.ascontiguousarray(mask.to_array()), chosen[columns], (across + down * 1j)[columns])


def grouped(starts: np.ndarray, stops: np.ndarray, groups: np.ndarray, shape: Shape) -> list[RunMask]:
    """A mask for each group of runs, in the order of their numbers."""
    order = np.lexsort((starts, groups))
    edges, firsts = np.stack([starts[order], stops[order]], 1).ravel(), np.unique(groups[order], return_index=True)[1]
    return [RunMask(part, shape) for part in np.split(edges, 2 * firsts)[1:]]


def touching(these: Instances, those: Instances, columns: Sequence[int]) -> np.ndarray:
    """[2, N] indices of runs of one class that meet, if only at a corner, once these are moved by so many columns.

    The objects of `those` must not overlap.
    """
    height, width = these.shape

    def places(instances: Instances) -> np.ndarray:
        """With a gap after each column and each class, so that no run meets one of another."""
        starts, stops, owners = instances.runs()
        return np.stack([starts, stops]) + starts // height + instances.class_ids[owners] * (height + 1) * (width + 1)

    ours, theirs, pairs = places(these), places(those), []
    order = np.argsort(theirs[0])
    for starts, stops in (ours + column * (height + 1) for column in columns):
        firsts = np.searchsorted(theirs[1, order], starts)
        runs, steps = counted(np.searchsorted(theirs[0, order], stops, "right") - firsts)
        pairs.append(np.stack([runs, order[firsts[runs] + steps]]))
    return np.concatenate(pairs, 1)


def connected(pairs: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` things, the number of the group that these pairs join it to, as the groups first appear."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)


def sums_within(instances: Instances, read: Reader, nodata: float | None = None) -> np.ndarray:
    """[objects, 2, bands]: the sum of each one's pixels, and their number, less those that hold no measurement."""
    (height, width), (starts, stops, owners) = instances.shape, instances.runs()
    x, tops = np.divmod(starts, height)
    bottoms, sums = tops + stops - starts, np.zeros((len(instances), 2, read((0, 0, 1, 1)).shape[2]))
    for rows in strips(instances.shape):
        if not len(runs := np.flatnonzero((tops < rows.stop) & (bottoms > rows.start))):
            continue
        ends = np.stack([tops[runs], bottoms[runs]]).clip(rows.start, rows.stop) - rows.start
        running = np.zeros((rows.stop - rows.start + 1, width))
        for band, values in enumerate(np.moveaxis(read((rows.start, 0, rows.stop - rows.start, width)), 2, 0)):
            known = np.isfinite(values) if nodata is None else np.isfinite(values) & (values != nodata)
            for kind, added in enumerate((np.where(known, values, 0), known)):
                np.cumsum(added, 0, np.float64, running[1:])
                np.add.at(sums[:, kind, band], owners[runs], np.diff(running[ends, x[runs]], axis=0)[0])
    return sums
