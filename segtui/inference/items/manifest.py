"""Manifests as people save them: a JSON list, JSON Lines or one path a line."""

from __future__ import annotations

import functools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from segtui.config.text import read_text
from segtui.errors import InputError

MOST_BYTES = 4 << 30

_FORM = 'A manifest is a list of paths, or of entries such as {"path": "a.mp4"}.'
_LOOKS_LIKE_JSON = re.compile(r'\s*(\{\s*"|\[\s*["{\[\]])')
_FILLED = re.compile(r"\S")
_REMARKS = ("#", "// ", "```")
_PREAMBLE = re.compile(rf"(?:\s*+(?:{'|'.join(_REMARKS)}).*)*+")


class Entry(NamedTuple):
    """An entry that makes no sense has a `problem` and its place for a `path`. It fails alone, in its turn."""

    path: str
    points_path: str | None = None
    problem: str | None = None


def read_manifest(path: Path) -> list[Entry]:
    entries = _parse(read_text(path, MOST_BYTES), path)
    if not entries:
        raise InputError(f"The manifest {path} lists nothing.", _FORM)
    if all(entry.problem for entry in entries):
        raise InputError(f"{entries[0].problem} No entry is any better.", _FORM)
    return entries


def _parse(text: str, path: Path) -> list[Entry]:
    if (preamble := _PREAMBLE.match(text)) and preamble[0]:  # blanked, so that lines keep their numbers
        text = "\n" * preamble[0].count("\n") + text[preamble.end() :].rstrip().removesuffix("```")
    suffix, start = path.suffix.lower(), _FILLED.search(text)
    if start is None:
        return []
    if not (_LOOKS_LIKE_JSON.match(text) or (suffix == ".json" and start[0] in "[{") or suffix == ".jsonl"):
        lines = (line.strip() for line in text.split("\n"))
        return [Entry(_clean(line.strip('"'))) for line in lines if line and not line.startswith(_REMARKS)]
    # Captions are most of a manifest, so each entry is cut down as soon as it is parsed.
    decoder = json.JSONDecoder(object_hook=_from_object, strict=False)
    try:
        values = decoder.decode(text)
    except json.JSONDecodeError as error:
        if start[0] != "[" and (suffix != ".json" or error.msg == "Extra data"):
            return _json_lines(text, path, decoder)
        raise InputError(f"{path}, line {error.lineno}, column {error.colno}: {error.msg}.", _FORM) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply, or holds a number too long to read.", _FORM) from None
    return [
        value if type(value) is Entry else _entry(value, path, f"entry {number}")
        for number, value in enumerate(values if type(values) is list else [values], 1)
    ]


def _json_lines(text: str, path: Path, decoder: json.JSONDecoder) -> list[Entry]:
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.strip().removesuffix(",")) and not line.startswith(_REMARKS):
            try:
                value = decoder.decode(line)
            except (ValueError, RecursionError):
                value = _Unusable("is not valid JSON")
            entries.append(value if type(value) is Entry else _entry(value, path, f"line {number}"))
    return entries


class _Unusable(NamedTuple):
    why: str


_NO_PATH = _Unusable('has no "path" that is text')


@functools.lru_cache(maxsize=256)
def _spellings(keys: tuple[str, ...]) -> tuple[str, str]:
    """How an object with these keys writes `path` and `points_path`. A million entries have only a few sets of keys."""
    written = {key.strip().lower(): key for key in reversed(keys)}
    return written.get("path", "path"), written.get("points_path", "points_path")


def _from_object(fields: dict[str, Any]) -> Entry | _Unusable:
    path_key, points_key = _spellings(tuple(fields))
    path = fields.get(path_key)
    if type(path) is not str or not (path := _clean(path)):
        return _NO_PATH
    points = fields.get(points_key)
    if points is None:
        return tuple.__new__(Entry, (path, None, None))  # a third of the time of Entry(path)
    if type(points) is not str:
        return _Unusable('has a "points_path" that is not text')
    return Entry(path, _clean(points) or None)


def _entry(value: Any, path: Path, place: str) -> Entry:
    if type(value) is str and value.strip():
        return Entry(_clean(value))
    why = value.why if type(value) is _Unusable else "is neither a path nor an object"
    return Entry(place, problem=f"{path}, {place} {why}.")


def _clean(path: str) -> str:
    return path.strip().replace("\\", "/").removeprefix("./")
