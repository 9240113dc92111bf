"""The files that an evaluation leaves: a row for each image and each volume, and the confusion matrix."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from segtui.data.classes import Region
from segtui.data.dataset import Slice
from segtui.metrics.image_counts import COUNTS_FILE, ImageCounts, by_case, objects_by_case, write_counts
from segtui.metrics.objects import ObjectCounts, object_totals
from segtui.metrics.suspects import Suspect
from segtui.record.storage.files import atomic_write
from segtui.record.storage.output import spreadsheet_text
from segtui.workloads.evaluate.scores import Boundaries, Scores, mean_boundary

Row = Sequence[Any]
_OBJECT_COLUMNS = {name: name if name == "object_f1" else f"objects_{name}" for name in object_totals([])}


def write_tables(
    folder: Path,
    scores: Scores,
    samples: Sequence[Slice],
    suspects: Sequence[Suspect],
    seen: Collection[str],
    volumes: Collection[str],
) -> dict[str, Path]:
    """The paths, by their names in the results. `volumes` names the slices that hold a whole volume's objects."""
    files = {"table": folder / "images.csv", "confusion_table": folder / "confusion.csv"}
    ids = {counts[0] for image in scores.images for counts in image.counts}
    occurring = [one for one in scores.confusion.regions if one.id in ids]
    flat = {one.image: [one.objects] for one in scores.images if one.objects and one.image not in volumes}
    _write(files["table"], _with_objects(_image_rows(scores, occurring, samples, suspects, seen), flat))
    if scores.has_volumes:
        files["volume_table"] = folder / "volumes.csv"
        _write(
            files["volume_table"], _with_objects(_volume_rows(scores, occurring, seen), objects_by_case(scores.images))
        )
    names = scores.confusion.names
    rows = ([name, *counts] for name, counts in zip(names, scores.confusion.matrix.tolist(), strict=True))
    _write(files["confusion_table"], [["labelled", *names, "no class"], *rows])
    write_counts(folder / COUNTS_FILE, scores.counted)
    return files | {"image_counts": folder / COUNTS_FILE}


def _image_rows(
    scores: Scores,
    classes: Sequence[Region],
    samples: Sequence[Slice],
    suspects: Sequence[Suspect],
    seen: Collection[str],
) -> Iterator[Row]:
    outlined = bool(scores.boundaries) and not scores.in_3d
    paths, doubts = {one.name: one.path for one in samples}, {one.image: one.score for one in suspects}
    yield ["image", "file", "trained_on", "suspect", *_header(classes, outlined)]
    for image in scores.images:
        about = [image.image, str(paths[image.image]), image.case in seen or None, doubts.get(image.image)]
        yield about + _cells(image, classes, (scores.boundaries.get(image.image) or {}) if outlined else None)


def _volume_rows(scores: Scores, classes: Sequence[Region], seen: Collection[str]) -> Iterator[Row]:
    outlined = bool(scores.boundaries) and scores.in_3d
    yield ["volume", "trained_on", "case_dice", *_header(classes, outlined)]
    for volume, dice in zip(by_case(scores.images), scores.case_dice(scores.images), strict=True):
        boundaries = (scores.boundaries.get(volume.case) or {}) if outlined else None
        yield [volume.case, volume.case in seen or None, dice.miou, *_cells(volume, classes, boundaries)]


def _with_objects(rows: Iterator[Row], objects: Mapping[str, Sequence[ObjectCounts]]) -> Iterator[Row]:
    """Further columns, for the image or volume that starts each row."""
    columns = _OBJECT_COLUMNS if objects else {}
    yield [*next(rows), *columns.values()]
    for row in rows:
        totals = object_totals(objects[row[0]]) if row[0] in objects else {}
        yield [*row, *map(totals.get, columns)]


def _header(classes: Sequence[Region], outlined: bool) -> list[str]:
    boundary = ("boundary_f", "hd95") if outlined else ()
    return ["miou", *boundary, *(f"{score} {one.name}" for score in ("iou", "dice", *boundary) for one in classes)]


def _cells(image: ImageCounts, classes: Sequence[Region], boundaries: Boundaries | None) -> list[float | None]:
    """A class that is neither labelled nor predicted has empty cells."""
    ids, overlap = [counts[0] for counts in image.counts], image.overlap
    means = [image.miou]
    by_class = [dict(zip(ids, values.tolist(), strict=True)) for values in (overlap.iou, overlap.dice)]
    if boundaries is not None:
        mean = mean_boundary(list(boundaries.values()))
        means += [mean["boundary_f"], mean["hd95"]]
        by_class += [{number: getattr(own, name) for number, own in boundaries.items()} for name in ("f_score", "hd95")]
    return means + [values.get(one.id) for values in by_class for one in classes]


def _write(path: Path, rows: Iterable[Row]) -> None:
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "replace", newline="")
        csv.writer(text).writerows(map(_cell, row) for row in rows)
        text.detach()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return round(value, 6) if isinstance(value, float) and math.isfinite(value) else value
