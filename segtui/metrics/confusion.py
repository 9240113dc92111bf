"""How many pixels of each class were predicted as each class."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from segtui.data.classes import IGNORE, Class, Region, background_ids, regions_of
from segtui.metrics.overlap import Overlap, known, known_mean

_PIXELS_AT_ONCE = 1 << 21  # bounds the temporary arrays, whatever the size of the image


class Confusion:
    """`matrix[i, j]` counts the pixels labelled `classes[i]` and predicted as `classes[j]`.

    A last column counts the pixels predicted as no class, which are misses. Pixels labelled IGNORE count nowhere.
    Scores are of `regions`, which are the classes themselves unless these are parts of unions.
    To sum over processes, add up their matrices and give the sum to a new Confusion.
    """

    def __init__(self, classes: Sequence[Class], matrix: np.ndarray | None = None) -> None:
        self.classes = tuple(classes)
        shape = len(self.classes), len(self.classes) + 1
        self.matrix = np.zeros(shape, np.int64) if matrix is None else np.array(matrix, np.int64).reshape(shape)

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> Confusion:
        """Counts two class maps of one shape, and returns the counts of that pair alone."""
        if truth.shape != predicted.shape:
            raise ValueError(f"Masks of shapes {truth.shape} and {predicted.shape} cannot be compared.")
        own = Confusion(self.classes)
        truth, predicted = truth.reshape(-1), predicted.reshape(-1)
        for start in range(0, truth.size, _PIXELS_AT_ONCE):
            own._count(truth[start : start + _PIXELS_AT_ONCE], predicted[start : start + _PIXELS_AT_ONCE])
        self.matrix += own.matrix
        return own

    def __add__(self, other: Confusion) -> Confusion:
        if [c.id for c in self.classes] != [c.id for c in other.classes]:
            raise ValueError("Counts of different classes cannot be added.")
        return Confusion(self.classes, self.matrix + other.matrix)

    @cached_property
    def regions(self) -> list[Region]:
        return regions_of(self.classes)

    @property
    def names(self) -> list[str]:
        """Of the matrix's rows. A class that is named for a union holds only what no smaller region does."""
        unions = {one.id for one in self.regions if len(one.members) > 1}
        return [f"{one.name} only" if one.id in unions else one.name for one in self.classes]

    @property
    def counts(self) -> np.ndarray:
        """[3, regions]: the pixels that are right, that are labelled and that are predicted, as Overlap takes them."""
        square, labelled = self.matrix[:, :-1], self.matrix.sum(1)
        if not any(one.regions for one in self.classes):
            return np.stack([square.diagonal(), labelled, square.sum(0)])
        inside = np.array([[one.id in region.members for one in self.classes] for region in self.regions], np.int64)
        return np.stack([(inside @ square * inside).sum(1), inside @ labelled, inside @ square.sum(0)])

    @property
    def miou(self) -> float | None:
        """The mean IoU of the classes that are labelled or predicted somewhere, or None if no pixel counts."""
        return known(Overlap(*self.counts).miou)

    def per_class(self) -> list[dict[str, Any]]:
        """Each class's `id`, `name`, `iou`, `dice`, `precision` and `recall`. A score that would be 0 / 0 is None."""
        overlap = Overlap(*self.counts)
        scores = {name: getattr(overlap, name) for name in ("iou", "dice", "precision", "recall")}
        return [
            {"id": one.id, "name": one.name} | {name: known(values[index]) for name, values in scores.items()}
            for index, one in enumerate(self.regions)
        ]

    def to_json(self) -> dict[str, Any]:
        """As a run's results hold it, under the name `confusion`."""
        return {"ids": [one.id for one in self.classes], "names": self.names, "pixels": self.matrix.tolist()}

    def _count(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        # Masks are mostly long runs of one value, so counting runs is many times quicker than counting pixels.
        changes = (truth[1:] != truth[:-1]) | (predicted[1:] != predicted[:-1])
        starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
        lengths = np.diff(starts, append=truth.size)
        labelled = truth[starts] != IGNORE
        starts, lengths = starts[labelled], lengths[labelled]
        rows, columns = positions(self.classes, truth[starts]), positions(self.classes, predicted[starts])
        if (strays := rows == len(self.classes)).any():
            raise ValueError(f"The labels hold {truth[starts][strays][0]}, which is not the id of a class.")
        np.add.at(self.matrix, (rows, columns), lengths)


def case_dice(cases: Sequence[Confusion]) -> tuple[float | None, dict[int, float | None]]:
    """The mean Dice over cases and then over classes, as nnU-Net reports it; and by id, that of each class.

    A case counts for a class only if the class is labelled or predicted in it. The background has no score.
    """
    if not cases:
        return None, {}
    regions = cases[0].regions
    means = known_mean(np.stack([Overlap(*case.counts).dice for case in cases], axis=1))
    means[np.isin([one.id for one in regions], list(background_ids(regions)))] = np.nan
    return known(known_mean(means)), {one.id: known(mean) for one, mean in zip(regions, means, strict=True)}


def positions(classes: Sequence[Class], ids: np.ndarray) -> np.ndarray:
    """Where each id is in `classes`, and `len(classes)` for a value that is no class."""
    table = np.full(max((one.id for one in classes), default=0) + 3, len(classes), np.int32)
    table[[one.id + 1 for one in classes]] = range(len(classes))
    return table.take(ids.astype(np.int64) + 1, mode="clip")
