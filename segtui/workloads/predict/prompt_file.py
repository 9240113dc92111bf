"""Boxes and points for many images, from a CSV file, a JSON table or a COCO file."""

from __future__ import annotations

import csv
import io
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from segtui.config.text import read_text
from segtui.data.classes import Class, default_colour
from segtui.data.names import fold_name
from segtui.errors import InputError
from segtui.tracking.prompt_fields import Boxes, Points

MOST_BYTES = 1 << 30

_CSV_FORM = "A CSV file has the columns image, class (if wanted), and left, top, right, bottom or x, y."
_JSON_FORM = 'Write {"a.jpg": {"boxes": [[left, top, right, bottom]], "points": [[x, y]], "classes": ["cat"]}}.'
_COLUMNS = {
    "image": ("image", "file", "filename", "path"),
    "class": ("class", "label", "category"),
    "left": ("left", "xmin", "x1"),
    "top": ("top", "ymin", "y1"),
    "right": ("right", "xmax", "x2"),
    "bottom": ("bottom", "ymax", "y2"),
    "x": ("x",),
    "y": ("y",),
    "width": ("width", "w"),
}
_BOX_COLUMNS = ("left", "top", "right", "bottom")
_BOXES, _POINTS = TypeAdapter(Boxes), TypeAdapter(Points)


class Row(NamedTuple):
    """One object, as it was written."""

    place: str
    image: str
    name: Any
    box: Any
    clicks: Any


class Shown(NamedTuple):
    class_id: int
    clicks: list[tuple[float, float, int]]
    box: tuple[float, float, float, float] | None


class PromptFile:
    """`objects` has the prompts of each of `images` that the file names. Classes count from 1 as they first appear."""

    def __init__(self, path: Path, images: Collection[str]) -> None:
        self.objects: dict[str, list[Shown]] = defaultdict(list)
        self.strangers: dict[str, None] = {}  # names of images that are not among ours, in order
        classes = {"background": Class(0, "background", default_colour(0))}
        names = _Names(images, path)
        for row in _rows(read_text(path, MOST_BYTES), path):
            name = ("" if row.name is None else unicodedata.normalize("NFC", str(row.name)).strip()) or "object"
            one = classes.setdefault(fold_name(name), Class(len(classes), name, default_colour(len(classes))))
            shown = _shown(row, one.id, path)
            if (image := names.find(row.image)) is None:
                self.strangers[row.image] = None
            else:
                self.objects[image].append(shown)
        self.classes = tuple(classes.values())
        if not self.strangers and not self.objects:
            raise InputError(f"{path} holds no boxes or points.", f"{_CSV_FORM} Or use JSON or COCO.")
        if not self.objects:
            raise InputError(
                f"{path} names none of the images: it has {next(iter(self.strangers))}, and data has {min(images)}.",
                "Give each image by its path within data.",
            )


def _shown(row: Row, class_id: int, path: Path) -> Shown:
    try:
        if row.box is None and row.clicks is None:
            raise ValueError("it has neither a box nor a point")
        if class_id == 0:
            raise ValueError("the background is what no object covers, so it takes no prompt")
        clicks = [] if row.clicks is None else _POINTS.validate_python([row.clicks])[0]
        return Shown(class_id, clicks, None if row.box is None else _BOXES.validate_python([row.box])[0])
    except ValueError as error:
        why = error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else error
        raise InputError(f"{path}, {row.place}: {why}.") from None


class _Names:
    """Finds the image that a typed name means."""

    def __init__(self, images: Collection[str], path: Path) -> None:
        self._images, self._path = images, path
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._short: dict[str, list[str]] = defaultdict(list)
        self._typed_as: dict[str, str] = {}
        for image in images:
            self._whole[folded := fold_name(image)].append(image)
            stem = os.path.splitext(folded)[0]  # noqa: PTH122 (faster)
            for key in {stem, folded.rpartition("/")[2], stem.rpartition("/")[2]}:
                self._short[key].append(image)

    def find(self, typed: str) -> str | None:
        """By its path, which may begin with folders above data, or else by its file's name or stem."""
        if typed in self._images:
            found, name = [typed], fold_name(typed)
        else:
            name = fold_name(typed).replace("\\", "/").removeprefix("./")
            endings = (name.split("/", start)[-1] for start in range(name.count("/") + 1))
            found = next(filter(None, map(self._whole.get, endings)), self._short.get(name, []))
        advice = "Give each image by its path within data."
        if len(found) > 1:
            raise InputError(f'{self._path}: "{typed}" could be {found[0]} or {found[1]}.', advice)
        if found and (other := self._typed_as.setdefault(found[0], name)) != name:
            raise InputError(f'{self._path}: both "{other}" and "{name}" could be {found[0]}.', advice)
        return found[0] if found else None


def _rows(text: str, path: Path) -> Iterator[Row]:
    if not text.lstrip().startswith(("{", "[")):
        yield from _csv_rows(text, path)
        return
    try:
        document = json.loads(text)
        is_coco = isinstance(document, dict) and "annotations" in document
        yield from _coco_rows(document) if is_coco else _table_rows(document, path)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, column {error.colno}: {error.msg}.", _JSON_FORM) from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError(
            f"{path} is neither a whole COCO file with boxes nor a table of prompts.", _JSON_FORM
        ) from None


def _coco_rows(document: dict[str, Any]) -> Iterator[Row]:
    images = {str(image["id"]): str(image["file_name"]) for image in document["images"]}
    names = {str(category["id"]): category["name"] for category in document.get("categories", ())}
    for number, one in enumerate(document["annotations"], 1):
        if not one.get("iscrowd"):
            left, top, width, height = map(float, one["bbox"])
            box, name = [left, top, left + width, top + height], names.get(str(one.get("category_id")))
            yield Row(f"annotation {number}", images[str(one["image_id"])], name, box, None)


def _table_rows(document: dict[str, Any], path: Path) -> Iterator[Row]:
    for image, given in document.items():
        lists = {key.strip().lower(): value for key, value in given.items() if value}
        if unknown := lists.keys() - {"boxes", "points", "classes"}:
            raise InputError(f'{path}: "{image}" has the unknown key "{min(unknown)}".', _JSON_FORM)
        boxes, points = (_each(lists.get(key, [])) for key in ("boxes", "points"))
        count, names = max(len(boxes), len(points)), lists.get("classes")
        names = names if isinstance(names, list) else [names] * count
        if len(names) != count:
            raise InputError(f'{path}: "{image}" has {count} objects, but {len(names)} classes.', "Name one for each.")
        for number, fields in enumerate(zip_longest(names, boxes, points), 1):
            yield Row(f'object {number} of "{image}"', image, *fields)


def _each(listed: list[Any]) -> list[Any]:
    """A lone box or point needs no outer brackets."""
    return listed if all(one is None or isinstance(one, list) for one in listed) else [listed]


def _csv_rows(text: str, path: Path) -> Iterator[Row]:
    lines = ["" if line.lstrip().startswith(("#", "sep=")) else line for line in text.split("\n")]
    heading = next(filter(str.strip, lines), "")
    delimiter = max(",;\t", key=heading.count)
    decimal = "," if delimiter != "," else "."  # between commas, "1,310" is thousands and must not pass for 1.31
    reader = csv.reader(io.StringIO("\n".join(lines)), delimiter=delimiter, skipinitialspace=True)
    known, columns = {spelling: key for key, spellings in _COLUMNS.items() for spelling in spellings}, None
    try:
        for cells in ([cell.strip() for cell in cells] for cells in reader if "".join(cells).strip()):
            if columns is None:
                columns = [known.get(re.sub(r"[\s_-]", "", cell.lower()), "") for cell in cells]
                _check_columns(columns, heading, path)
                continue
            place = f"line {reader.line_num}"
            if any(cells[len(columns) :]):
                raise InputError(f"{path}, {place} has more cells than the heading.", "Quote a name that has a comma.")
            row = defaultdict(str, zip(columns, cells, strict=False))
            box, point = ([row[key].replace(decimal, ".") for key in keys] for keys in (_BOX_COLUMNS, "xy"))
            yield Row(place, row["image"], row["class"], box if any(box) else None, point if any(point) else None)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.", _CSV_FORM) from None


def _check_columns(columns: list[str], heading: str, path: Path) -> None:
    # Beside a width, x and y are a box's corner or centre, and must not pass for a point on the object.
    has_point = {"x", "y"} <= set(columns) and "width" not in columns
    repeated = any(columns.count(key) > 1 for key in columns if key)
    if "image" not in columns or repeated or not (has_point or set(_BOX_COLUMNS) <= set(columns)):
        raise InputError(f'{path} has the heading "{heading.strip()[:100]}".', _CSV_FORM)
