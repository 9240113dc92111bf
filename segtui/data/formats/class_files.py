"""Files that name a dataset's classes: CVAT's labelmap.txt, Roboflow's _classes.csv, plain lists, and our own."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from segtui.config.text import read_text
from segtui.data.classes import Class, Colour, format_colour, is_background, parse_colour
from segtui.data.formats.folders import children
from segtui.data.formats.json_files import load_json, mentions
from segtui.data.labels.class_tables import ClassTable, NamedClass, whole_number
from segtui.data.names import fold_name
from segtui.errors import InputError
from segtui.record.storage.files import write_json

OWN_FILE = "classes.json"
_CLASS_FILES = (  # in order of preference
    *(OWN_FILE, "labelmap.txt", "_classes.csv", "*class_dict*.csv", "classes.csv", "label_colors.txt"),
    *("label_color.txt", "class_names.txt", "classes.txt", "labels.txt", "id2label.json", "objectinfo150.txt"),
    *("mask_color_map.json", "mask_grayscale_map.json"),
)

_MAX_FILE_BYTES = 1_000_000
_FORMS = 'Give each class a line, as in "road", or with a value or a colour: "3,road" or "road,128,64,128".'
_HEADINGS = {
    "name": r"(class|label|category)?[ _]?names?|class(es)?|labels?|category",
    "id": r"(class|label|pixel|mask|category)?[ _]?(id|value|index|idx)",
    "colour": r"r|g|b|red|green|blue|colou?r|hex|rgb",
}


class _Row(NamedTuple):
    name: str
    id: int | None = None
    colour: Colour | None = None
    regions: tuple[str, ...] = ()


def classes_to_json(classes: Sequence[Class]) -> list[dict[str, Any]]:
    return [
        {"id": one.id, "name": one.name, "colour": format_colour(one.colour)}
        | ({"regions": list(one.regions)} if one.regions else {})
        for one in classes
    ]


def classes_from_json(rows: Iterable[dict[str, Any]]) -> list[Class]:
    return [Class(one["id"], one["name"], parse_colour(one["colour"]), tuple(one.get("regions", ()))) for one in rows]


def write_class_file(path: Path, classes: Sequence[Class]) -> None:
    """With this as `OWN_FILE` beside them, masks and shapes of any format read back with these ids."""
    write_json(path, {"segtui": 1, "classes": classes_to_json(classes)})


def is_own_class_file(path: Path) -> bool:
    return path.name == OWN_FILE and mentions(path, '"segtui"')


def is_class_file(path: Path) -> bool:
    return any(fnmatchcase(fold_name(path.name), pattern) for pattern in _CLASS_FILES)


def find_class_files(folders: Iterable[Path]) -> list[Path]:
    """Those of the first folder come first."""
    found = []
    for folder in folders:
        files = [path for path in children(folder) if path.suffix.lower() in (".txt", ".csv", ".json")]
        found += [path for pattern in _CLASS_FILES for path in files if fnmatchcase(fold_name(path.name), pattern)]
    return found


def read_class_file(path: Path) -> ClassTable | None:
    """None for JSON of another kind. A class without a value has its place in the file as its value."""
    rows = _json_rows(path) if path.suffix.lower() == ".json" else _text_rows(path)
    if not rows:
        return None
    if rows[0].name == "__ignore__":  # LabelMe's lists start with it, at -1
        rows = rows[1:]
    for what, keys in (("name", [fold_name(row.name) for row in rows]), ("value", [row.id for row in rows])):
        if repeated := [key for place, key in enumerate(keys) if key is not None and key in keys[:place]]:
            raise InputError(f'{path} has the {what} "{repeated[0]}" twice.', f"{_FORMS} Or set classes.")
    distinct = len({row.colour for row in rows}) == len(rows)
    entries = []
    for place, row in enumerate(rows):
        number = place if row.id is None else row.id
        colours = (row.colour,) if row.colour and distinct else ()
        entries.append(NamedClass(row.name, number, row.colour, (number,), colours, row.regions))
    return ClassTable(str(path), tuple(entries), in_order=all(row[1:3] == (None, None) for row in rows))


def _json_rows(path: Path) -> list[_Row] | None:
    document = load_json(path, _MAX_FILE_BYTES, "Correct it, or set classes.", keep_keys_of="")
    if isinstance(document, dict) and isinstance(document.get("classes"), list | dict):
        document = document["classes"]
    elif isinstance(document, dict) and isinstance(colours := document.get("colors"), dict):
        # AnyLabeling lists only the objects, by colour or by grey value.
        black = [0, 0, 0] if any(isinstance(mark, list) for mark in colours.values()) else 0
        is_listed = black in colours.values() or any(map(is_background, colours))
        document = colours if is_listed else {"background": black} | colours
    rows: list[_Row | None]
    if isinstance(document, dict):
        by_value = all(whole_number(key) is not None and isinstance(name, str) for key, name in document.items())
        rows = [_row(value, [key]) if by_value else _row(key, _listed(value)) for key, value in document.items()]
    else:
        rows = [_json_row(item) for item in document] if isinstance(document, list) else []
    return None if None in rows else [row for row in rows if row]


def _json_row(item: Any) -> _Row | None:
    if not isinstance(item, dict):
        return _row(item, [])
    fields = {fold_name(key): value for key, value in item.items()}
    given = (fields.get("id"), fields.get("colour", fields.get("color")))
    row = _row(fields.get("name"), [part for value in given if value is not None for part in _listed(value)])
    regions = fields.get("regions")
    is_names = isinstance(regions, list) and all(isinstance(name, str) and name.strip() for name in regions)
    return row._replace(regions=tuple(fields["regions"])) if row and is_names else row


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _row(name: Any, marks: Sequence[Any]) -> _Row | None:
    """For a name with a value, a colour, both in that order, or neither."""
    parts: list[Any] = []
    for mark in marks:
        parts += parse_colour(mark.strip()) if re.fullmatch(r"\s*#[0-9a-fA-F]{6}\s*", str(mark)) else [mark]
    numbers = [number for part in parts if (number := whole_number(part)) is not None]
    if not isinstance(name, str) or not name.strip() or len(numbers) < len(parts) or len(numbers) not in (0, 1, 3, 4):
        return None
    if len(numbers) >= 3 and max(numbers[-3:]) > 255:
        return None
    colour = (numbers[-3], numbers[-2], numbers[-1]) if len(numbers) >= 3 else None
    return _Row(name.strip(), numbers[0] if len(numbers) in (1, 4) else None, colour)


def _text_rows(path: Path) -> list[_Row]:
    lines = {
        place: line.strip()
        for place, line in enumerate(read_text(path, _MAX_FILE_BYTES).split("\n"), start=1)
        if line.strip(' \t,;"') and not re.match(r"\s*(#(?![0-9a-fA-F]{6}\b)|sep=)", line)
    }
    rows = _under_headings(lines)
    if rows is None and len(lines) == 1 and not re.search(r"\d", only := next(iter(lines.values()))):
        return [_Row(name.strip()) for name in _cells(only.replace(";", ","), ",") if name.strip()]
    if rows is None:
        rows = _without_headings(lines, path.suffix.lower() == ".csv")
    kinds = [row and (row.id is None, row.colour is None) for row in rows.values()]
    usual = max(kinds, key=kinds.count, default=None)
    for place, kind in zip(rows, kinds, strict=True):
        if not kind or kind != usual:
            message = f'{path}, line {place} is not understood: "{lines[place][:80]}".'
            raise InputError(message, f"{_FORMS} Or set classes.")
    return [row for row in rows.values() if row]


def _under_headings(lines: dict[int, str]) -> dict[int, _Row | None] | None:
    for start, line in list(lines.items())[:5]:
        for delimiter in ",;\t|":
            headings = [fold_name(cell) for cell in _cells(line, delimiter)]
            columns = {
                kind: [place for place, heading in enumerate(headings) if re.fullmatch(words, heading)]
                for kind, words in _HEADINGS.items()
            }
            marks = [*columns["id"][:1], *sorted(columns["colour"], key=lambda place: "rgb".find(headings[place][0]))]
            if len(marks) == len(headings) and not columns["name"] and start == min(lines):
                return {start: None}  # it has no column of names
            if columns["name"] and (marks or headings in (["name"], ["class"], ["class_names"])):
                name = max(columns["name"], key=lambda place: "name" in headings[place])
                cells = {n: _cells(text, delimiter) + [""] * len(headings) for n, text in lines.items() if n > start}
                return {
                    n: _row(row[name], [word for place in marks for word in _words(row[place]) or [""]])
                    for n, row in cells.items()
                }
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;:=|()\[\]\"']+", text)


def _without_headings(lines: dict[int, str], is_table: bool) -> dict[int, _Row | None]:
    number, gap = r"(?:#[0-9a-fA-F]{6}|\d+)", r"[\s,;:=|()\[\]\"']"
    rows: dict[int, _Row | None] = {}
    for place, line in lines.items():
        if match := re.fullmatch(r"([^:]+):\s*(\d+\s*,\s*\d+\s*,\s*\d+)\s*:.*", line):  # CVAT
            rows[place] = _row(match[1], _words(match[2]))
        elif match := re.fullmatch(rf"\"?((?:{number}\.?{gap}+){{0,4}})(.+?)((?:{gap}+{number}){{0,4}}){gap}*", line):
            rows[place] = _row(match[2], _words(f"{match[1]} {match[3]}".replace(". ", " ")))
    names = [row.name for row in rows.values() if row]
    alike = len({row and (row.id is None, row.colour is None) for row in rows.values()}) == 1
    plain = not is_table and not any(re.search(r"[\t:=;]|,\s*\d|\d\s*,", line) for line in lines.values())
    all_marked = all(row and row[1:3] != (None, None) for row in rows.values())
    if plain and not (alike and len(set(names)) == len(lines) and all_marked):  # names such as "grade 1" and "grade 2"
        return {place: _Row(line.strip("\"', ") or line) for place, line in lines.items()}
    return {place: rows.get(place) for place in lines}
