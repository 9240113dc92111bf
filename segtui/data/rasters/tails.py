"""A case's own darkest and brightest values, but for a few. They do not depend on the order of its pixels."""

from __future__ import annotations

import numpy as np

# One value in so many lies beyond each limit. With fewer, bright vessels would set the scale of an MRI.
ONE_IN = 200
ONE_IN_SPARSE = 10_000  # for data whose labelled objects are its few brightest pixels


class Tails:
    """Is given the values of one band part by part, and holds only the most extreme of them."""

    def __init__(self, total: int, one_in: int) -> None:
        kept, self._one_in, self._nonzero = max(1, total // one_in), one_in, 0
        self._dark, self._bright = _Smallest(kept), _Smallest(kept)

    def add(self, values: np.ndarray) -> None:
        known = values[np.abs(values) < 1e30]  # neither NaN nor the largest float, which both stand for no data
        self._nonzero += int(np.count_nonzero(known))
        self._dark.add(known)
        self._bright.add(-known)

    def limits(self) -> tuple[float, float]:
        """The kth smallest and the kth largest value.

        Zeros do not count towards k, so that padding or a stripped skull does not clip more of the tissue.
        """
        dark, bright = np.sort(self._dark.values()), -np.sort(self._bright.values())
        if not len(dark):
            return 0.0, 1.0
        place = max(1, self._nonzero // self._one_in) - 1
        if dark[place] == bright[place]:  # nearly all of one value, so the rest is what there is to see
            place = 0
        low, high = float(dark[place]) + 0, float(bright[place]) + 0  # adding 0 makes -0.0 plain
        return low, high if high > low else low + max(1.0, abs(low))


class _Smallest:
    def __init__(self, count: int) -> None:
        self._count, self._held, self._bound = count, 0, np.inf
        self._parts = [np.empty(0, np.float32)]

    def add(self, values: np.ndarray) -> None:
        self._parts.append(values[values < self._bound])
        self._held += len(self._parts[-1])
        if self._held > 2 * self._count:
            kept = np.partition(self.values(), self._count - 1)[: self._count].copy()
            self._parts, self._held, self._bound = [kept], self._count, kept[-1]

    def values(self) -> np.ndarray:
        return np.concatenate(self._parts)
