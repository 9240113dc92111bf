"""Counts image by image, which an evaluation saves so that it can be resampled and paired with another."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from scipy import sparse

from segtui.errors import InputError
from segtui.metrics.confusion import Confusion
from segtui.metrics.objects import ObjectCounts
from segtui.metrics.overlap import Overlap, known
from segtui.record.storage.files import atomic_write

COUNTS_FILE = "counts.json"  # among a run's artifacts


@dataclass(frozen=True, slots=True)
class ImageCounts:
    image: str
    group: str  # the patient, video or volume, whose images are resampled together
    labels: str  # a digest of the image and its class map: equal only where two runs scored the same thing
    counts: list[tuple[int, float, float, float]]  # for each id that occurs: pixels right, labelled and predicted
    case: str = ""  # the slices of a volume share it. Format 1 has none.
    objects: ObjectCounts | None = None  # if the labels have them. Those of a volume are with its last slice.

    @classmethod
    def of(cls, image: str, group: str, labels: str, confusion: Confusion, case: str = "") -> ImageCounts:
        rows = zip((one.id for one in confusion.regions), *confusion.counts.tolist(), strict=True)
        return cls(image, group, labels, [row for row in rows if any(row[1:])], case)

    @property
    def overlap(self) -> Overlap:
        return Overlap(*np.array(self.counts, float).reshape(-1, 4).T[1:])

    @property
    def miou(self) -> float | None:
        return known(self.overlap.miou)


def by_case(images: Sequence[ImageCounts]) -> list[ImageCounts]:
    """The slices of each volume, added up."""
    sums: dict[tuple[str, str], dict[int, np.ndarray]] = {}
    for image in images:
        own = sums.setdefault((image.case, image.group), {})
        for number, *counts in image.counts:
            own[number] = np.add(own.get(number, 0), counts)
    return [
        ImageCounts(case, group, "", [(n, right, true, found) for n, (right, true, found) in own.items()], case)
        for (case, group), own in sums.items()
    ]


def objects_by_case(images: Sequence[ImageCounts]) -> dict[str, list[ObjectCounts]]:
    """A case has several where it is a series in time, or was scored slice by slice."""
    cases: dict[str, list[ObjectCounts]] = {}
    for image in images:
        if image.objects:
            cases.setdefault(image.case, []).append(image.objects)
    return cases


def as_case_dice(images: Sequence[ImageCounts], ids: Collection[int]) -> list[ImageCounts]:
    """One for each case, counted so that an IoU over any of them is their mean Dice, and can be resampled as one.

    In each case that has it, a class of `ids` is one labelled pixel, of which the share that was found is its Dice.
    """
    cases = []
    for case in by_case(images):
        scores = zip((counts[0] for counts in case.counts), case.overlap.dice.tolist(), strict=True)
        cases.append(replace(case, counts=[(n, dice, 1, dice) if n in ids else (n, 0, 0, 0) for n, dice in scores]))
    return cases


def by_group(images: Sequence[ImageCounts], ids: Sequence[int]) -> sparse.csr_array:
    """A row for each group that has labels, in order of name: three blocks of counts, with a column for each id."""
    groups = {name: row for row, name in enumerate(sorted({image.group for image in images if image.counts}))}
    places = {one: place for place, one in enumerate(ids)}
    entries = np.array(
        [(groups[image.group], places[one], *counts) for image in images for one, *counts in image.counts], float
    ).reshape(-1, 5)
    keys = entries[:, :2].astype(int)
    rows, columns = keys[:, 0].repeat(3), (keys[:, 1:] + np.arange(3) * len(ids)).ravel()
    return sparse.csr_array((entries[:, 2:].ravel(), (rows, columns)), shape=(len(groups), 3 * len(ids)))


def write_counts(path: Path, images: Sequence[ImageCounts]) -> None:
    # The standard encoder keeps the bytes of a file name that is not UTF-8, which msgspec's refuses.
    with atomic_write(path) as file:
        file.write(json.dumps(msgspec.to_builtins({"images": images}), separators=(",", ":")).encode())


def read_counts(path: Path) -> list[ImageCounts]:
    try:
        return msgspec.convert(json.loads(path.read_bytes())["images"], list[ImageCounts])
    except (OSError, KeyError, TypeError, ValueError, RecursionError, msgspec.ValidationError):
        raise InputError(f"{path} is missing or damaged.", "Run the evaluation again.") from None
