"""An image's true and predicted maps as runs of equal pixels, in bands of rows that are read one at a time."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from segtui.data.classes import IGNORE
from segtui.errors import InputError
from segtui.review.index import Review, ScoredImage, Span
from segtui.review.planes import Plane

BAND_PIXELS = 1 << 22
KEPT_RUNS = 6_000_000  # of 12 bytes each
_STORED, _OFFSETS = np.dtype("<i4"), np.dtype("<u8")
_AGAIN = "Copy the run again, or score it again."


def band_rows(width: int) -> int:
    return max(BAND_PIXELS // width, 1)


def to_runs(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[3, runs]: the length, true label and predicted label of each run, row after row."""
    truth, predicted = truth.ravel(), predicted.ravel()
    ends = np.append(np.flatnonzero((truth[1:] != truth[:-1]) | (predicted[1:] != predicted[:-1])), truth.size - 1)
    return np.stack([np.diff(ends, prepend=-1), truth[ends], predicted[ends]]).astype(_STORED)


def runs_in_bands(truth: np.ndarray, predicted: np.ndarray) -> Iterator[np.ndarray]:
    rows = band_rows(truth.shape[1])
    return (to_runs(truth[top : top + rows], predicted[top : top + rows]) for top in range(0, len(truth), rows))


def pack_runs(runs: np.ndarray) -> bytes:
    return zlib.compress(runs.tobytes(), 1)


def count_pairs(runs: np.ndarray) -> dict[tuple[int, int], int]:
    """The pixels of each pair of a true and a predicted label."""
    pairs, which = np.unique(np.ascontiguousarray(runs[1:].T).view(np.int64).ravel(), return_inverse=True)
    labels, pixels = pairs.view(_STORED).reshape(-1, 2).tolist(), np.bincount(which, runs[0]).tolist()
    return {(true, predicted): int(count) for (true, predicted), count in zip(labels, pixels, strict=True)}


def read_span(pack: Path, span: Span) -> bytes:
    try:
        with pack.open("rb") as file:
            if sum(span) > pack.stat().st_size:
                raise InputError(f"{pack} was cut short.", _AGAIN)
            file.seek(span[0])
            return file.read(span[1])
    except OSError as error:
        raise InputError(f"{pack} cannot be read: {error.strerror}.", _AGAIN) from None


class Maps:
    """With `keep`, each band is unpacked only once."""

    def __init__(self, review: Review, entry: ScoredImage, keep: bool = False) -> None:
        self._pack, self._entry, self.shape = review.folder / review.pack, entry, entry.shape
        self._kept: dict[int, np.ndarray] | None = {} if keep else None
        if len(entry.bands) != -(-entry.shape[0] // entry.band_rows):
            raise damaged(self._pack, entry)

    def sample(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The true and predicted labels where these rising rows and columns cross."""
        labels = np.empty((2, len(rows), len(columns)), np.int32)
        numbers, within = np.divmod(rows, self._entry.band_rows)
        for number in np.unique(numbers).tolist():
            runs, chosen = self._runs(number), numbers == number
            places = within[chosen, None] * self._entry.shape[1] + columns
            labels[:, chosen] = runs[1:, np.searchsorted(np.cumsum(runs[0]), places, side="right")]
        return labels[0], labels[1]

    def bands(self) -> Iterator[tuple[int, np.ndarray]]:
        """The first row and the runs of each band."""
        for number in range(len(self._entry.bands)):
            yield number * self._entry.band_rows, self._runs(number)

    def _runs(self, number: int) -> np.ndarray:
        if self._kept and number in self._kept:
            return self._kept[number]
        (height, width), rows = self._entry.shape, self._entry.band_rows
        try:
            packed = read_span(self._pack, self._entry.bands[number])
            runs = np.frombuffer(zlib.decompress(packed), _STORED).reshape(3, -1)
        except (zlib.error, ValueError):
            raise damaged(self._pack, self._entry) from None
        if runs[0].sum() != min(rows, height - number * rows) * width:
            raise damaged(self._pack, self._entry)
        if self._kept is not None:
            self._kept[number] = runs
        return runs


class PlaneMaps:
    """Like `Maps`, for a plane that is not stored as it is shown."""

    def __init__(self, slices: list[Maps], plane: Plane) -> None:
        size = (len(slices), *slices[0].shape)
        indices, rows, columns = (
            np.array([plane.position]) if axis == plane.axes[0] else np.arange(size[axis]) for axis in range(3)
        )
        cut = np.array([slices[index].sample(rows, columns) for index in indices])
        self._labels, self.shape = np.moveaxis(plane.turned(np.moveaxis(cut, 1, 3)), 2, 0).copy(), plane.shape

    def sample(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth, predicted = self._labels.take(rows, 1).take(columns, 2)
        return truth, predicted

    def bands(self) -> Iterator[tuple[int, np.ndarray]]:
        yield 0, to_runs(*self._labels)


class SliceWriter:
    """`append` stores bytes in the pack. Slices that never arrive count as not scored."""

    def __init__(self, slices: int, shape: tuple[int, int], append: Callable[[bytes], Span]) -> None:
        self._slices, self._shape, self._append = slices, shape, append
        self._spans: dict[int, list[Span]] = {}
        self.runs = 0

    def add(self, index: int, truth: np.ndarray, predicted: np.ndarray) -> None:
        if not truth.shape == predicted.shape == self._shape or index in self._spans:
            raise ValueError(f"Slice {index} came twice, or is not on the grid of its file.")
        self._spans[index] = self._store(truth, predicted)

    def finish(self) -> Span:
        """Of the table of the spans of every slice's bands."""
        unscored = np.broadcast_to(np.int16(IGNORE), self._shape)
        absent = self._store(unscored, unscored) if len(self._spans) < self._slices else []
        table = np.array([self._spans.get(index, absent) for index in range(self._slices)], _OFFSETS)
        return self._append(zlib.compress(table.tobytes()))

    def _store(self, truth: np.ndarray, predicted: np.ndarray) -> list[Span]:
        spans = []
        for runs in runs_in_bands(truth, predicted):
            spans.append(self._append(pack_runs(runs)))
            self.runs += runs.shape[1]
        return spans


@lru_cache(2)
def slice_maps(review: Review, entry: ScoredImage) -> list[Maps]:
    """Of each slice. A plane across the slices needs them all, so they stay unpacked if they are small."""
    stored, volume, pack = entry.tally or entry.volume, entry.volume, review.folder / review.pack
    assert stored
    try:
        packed = zlib.decompress(read_span(pack, stored.table))
        table = np.frombuffer(packed, _OFFSETS).reshape(volume.slices if volume else 1, -1, 2)
    except (zlib.error, ValueError):
        raise damaged(pack, entry) from None
    if volume and np.any(np.array(volume.worst) >= (volume.slices, *entry.shape)):
        raise damaged(pack, entry)
    return [Maps(review, replace(entry, bands=bands), stored.runs <= KEPT_RUNS) for bands in table.tolist()]


@lru_cache(4)
def maps_of(review: Review, entry: ScoredImage, plane: Plane | None) -> Maps | PlaneMaps:
    if plane is None:
        return slice_maps(review, entry)[0] if entry.tally else Maps(review, entry)
    slices = slice_maps(review, entry)
    return slices[plane.position] if plane.is_stored else PlaneMaps(slices, plane)


def damaged(pack: Path, entry: ScoredImage) -> InputError:
    return InputError(f"The masks of {entry.name} in {pack} are damaged.", _AGAIN)
