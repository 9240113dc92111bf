"""The files that speak of a whole output folder, made from the receipts of all its items, whichever run did them."""

from __future__ import annotations

import csv
import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml

from segtui.data.classes import Class
from segtui.data.formats.class_files import OWN_FILE, classes_from_json, write_class_file
from segtui.errors import InputError
from segtui.inference.items.receipts import Receipt, Staging
from segtui.inference.outputs.objects import object_classes
from segtui.inference.outputs.ranking import Ranked, listed
from segtui.inference.outputs.sizes import size_table
from segtui.record.storage.output import spreadsheet_text
from segtui.worker.job import Job

RANKING, COCO, YOLO_YAML, SIZES, OBJECTS = "uncertainty.csv", "coco.json", "yolo/data.yaml", "images.csv", "objects.csv"
MODEL_SETTINGS = ("model", "input", "classes", "conf")


class MixedModels(InputError):
    """The folder's items were not all made by one model, so their ids and their uncertainties do not compare."""


def folder_names(formats: Collection[str]) -> list[str]:
    listings = ("coco", COCO), ("yolo", YOLO_YAML), ("table", SIZES), ("table", OBJECTS)
    return [RANKING, *(name for kind, name in listings if kind in formats), *_class_files(formats)]


def _class_files(formats: Collection[str]) -> list[str]:
    """A folder that is a dataset by itself has its own copy, so that it keeps its ids wherever it is moved."""
    return [OWN_FILE, *(f"{kind}/{OWN_FILE}" for kind in ("yolo", "labelme") if kind in formats)]


def write_folder_files(output: Path, job: Job) -> tuple[list[str], list[Ranked]]:
    """Returns the names of those that were edited, and the ranking. An item whose files were deleted is left out."""
    first: dict[str, Any] | None = None
    ranking, with_coco, with_objects, formats, sizes = [], [], [], set(), {}
    headings: dict[str, None] = {}
    for receipt in Receipt.of_every_item(output):
        if not (header := receipt.header()) or receipt.was_deleted(header):
            continue
        first = first or header
        if any(header["settings"].get(name) != first["settings"].get(name) for name in MODEL_SETTINGS):
            raise MixedModels(
                f"{output} holds masks of different models, such as for {first['source']} and {header['source']}.",
                "Set overwrite=true to redo all with one model, or give each model an output of its own.",
            )
        ranking += [Ranked(header["source"], **frame) for frame in header["frames"]]
        formats.update(header["formats"])
        sizes[header["source"]] = header.get("sizes")
        if "coco" in header["formats"]:
            with_coco.append(receipt)
        if header.get("headings"):
            headings |= dict.fromkeys(header["headings"])
            with_objects.append(receipt)
    if first is None:
        return [], []
    classes = classes_from_json(first["classes"])
    ranking.sort(key=lambda row: 1 if row.uncertainty is None else -row.uncertainty)
    with closing(Staging(output / Receipt.ROOT)) as staging:
        _write_csv(staging.add("ranking", RANKING), _ranking_rows(ranking))
        if "table" in formats:
            _write_csv(staging.add("table", SIZES), size_table(sizes, classes))
            job.report.results(table=str(output / SIZES))
        if with_objects:
            _write_csv(staging.add("table", OBJECTS), _object_rows(with_objects, list(headings)))
            job.report.results(object_table=str(output / OBJECTS))
        for name in _class_files(formats):
            write_class_file(staging.add("classes", name), classes)
        if with_coco:
            with staging.add("coco", COCO).open("w") as file:
                file.writelines(_coco(with_coco, object_classes(classes)))
        if "yolo" in formats:
            staging.add("yolo", YOLO_YAML).write_text(_yolo_yaml(object_classes(classes)), encoding="utf-8")
        edited = Receipt.of_folder(output).commit({}, staging)
    for name in staging.files:
        if not name.endswith(OWN_FILE):
            job.report.artifact(output / name)
    job.report.results(most_uncertain=listed(ranking), classes=first["classes"])
    return edited, ranking


def _yolo_yaml(classes: Sequence[Class]) -> str:
    # ultralytics insists on a `val`, and there are no other images to offer.
    dataset = {"train": "images", "val": "images", "names": dict(enumerate(one.name for one in classes))}
    return yaml.safe_dump(dataset, sort_keys=False, allow_unicode=True)


def _ranking_rows(ranking: Sequence[Ranked]) -> Iterator[Sequence[object]]:
    yield "image", "index", "uncertainty"
    for row in ranking:
        yield row.image, row.index, None if row.uncertainty is None else f"{row.uncertainty:.6f}"


def _object_rows(receipts: Sequence[Receipt], headings: Sequence[str]) -> Iterator[Sequence[object]]:
    """A cell is empty where only other images have its unit or its band."""
    yield "image", *headings
    for receipt in receipts:
        for columns in (line["objects"] for line in receipt.lines() if "objects" in line):
            cells = (columns.get(name, itertools.repeat(None)) for name in headings)
            yield from zip(itertools.repeat(receipt.name), *cells)


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(
            [spreadsheet_text(one) if isinstance(one, str) else one for one in row] for row in rows
        )


def _coco(receipts: Sequence[Receipt], classes: Sequence[Class]) -> Iterator[str]:
    """In pieces, so that the annotations of a million images are never in memory together."""
    categories = [{"id": one.id, "name": one.name, "color": list(one.colour)} for one in classes]
    yield '{"info": {"description": "Predicted by a model"}, "licenses": [],\n'
    yield f'"categories": {json.dumps(categories)},\n"annotations": ['
    images, numbers = [], itertools.count(1)
    frames = (line for receipt in receipts for line in receipt.lines() if "image" in line)
    for image_id, frame in enumerate(frames, 1):
        images.append(json.dumps({"id": image_id, **frame["image"]}))
        for annotation, number in zip(frame["annotations"], numbers, strict=False):
            yield ("\n" if number == 1 else ",\n") + json.dumps({"id": number, "image_id": image_id, **annotation})
    yield '\n],\n"images": [\n' + ",\n".join(images) + "\n]}\n"
