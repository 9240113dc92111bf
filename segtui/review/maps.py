"""An image's true and predicted maps as runs of equal pixels, in bands of rows that are read one at a time."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from segtui.errors import InputError
from segtui.review.index import Review, ScoredImage, Span

BAND_PIXELS = 1 << 22
_STORED = np.dtype("<i4")
_AGAIN = "Copy the run again, or score it again."


def band_rows(width: int) -> int:
    return max(BAND_PIXELS // width, 1)


def to_runs(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[3, runs]: the length, true label and predicted label of each run, row after row."""
    truth, predicted = truth.ravel(), predicted.ravel()
    ends = np.append(np.flatnonzero((truth[1:] != truth[:-1]) | (predicted[1:] != predicted[:-1])), truth.size - 1)
    return np.stack([np.diff(ends, prepend=-1), truth[ends], predicted[ends]]).astype(_STORED)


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
    def __init__(self, review: Review, entry: ScoredImage) -> None:
        self._pack, self._entry = review.folder / review.pack, entry
        if len(entry.bands) != -(-entry.shape[0] // entry.band_rows):
            raise self._damaged()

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
        (height, width), rows = self._entry.shape, self._entry.band_rows
        try:
            packed = read_span(self._pack, self._entry.bands[number])
            runs = np.frombuffer(zlib.decompress(packed), _STORED).reshape(3, -1)
        except (zlib.error, ValueError):
            raise self._damaged() from None
        if runs[0].sum() != min(rows, height - number * rows) * width:
            raise self._damaged()
        return runs

    def _damaged(self) -> InputError:
        return InputError(f"The masks of {self._entry.name} in {self._pack} are damaged.", _AGAIN)
