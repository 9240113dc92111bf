"""The list of a run's flagged images, for a spreadsheet, a script or the shell."""

from __future__ import annotations

import csv
import io
import json
import os
from pathlib import Path
from typing import TypedDict

from segtui.errors import InputError
from segtui.record.storage.output import spreadsheet_text
from segtui.report.destination import open_destination
from segtui.review.flags import Flags
from segtui.review.index import Review


class Flagged(TypedDict):
    image: str
    score: float | None
    path: str | None
    slice: int | None
    frame: int | None
    note: str


def flagged_images(review: Review | None, flags: Flags) -> list[Flagged]:
    """Worst first. A flag outlives the review that it was set in, and then only its name is known."""
    names = flags.read()
    rows = {
        entry.name: Flagged(
            image=entry.name,
            score=entry.score,
            path=entry.origin.path if entry.origin else None,
            slice=flags.slices.get(entry.name) if entry.volume else entry.origin.slice if entry.origin else None,
            frame=entry.origin.frame if entry.origin else None,
            note=entry.note,
        )
        for entry in (review.images if review else [])
        if entry.name in names
    }
    gone = sorted(name for name in names if name not in rows)
    return [*rows.values(), *(Flagged(image=n, score=None, path=None, slice=None, frame=None, note="") for n in gone)]


def _table(rows: list[Flagged]) -> bytes:
    text = io.StringIO()
    cells = ([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows)
    csv.writer(text).writerows([list(Flagged.__annotations__), *cells])
    return text.getvalue().encode()


def _paths(rows: list[Flagged]) -> bytes:
    """The slices of a stack share one line."""
    paths = dict.fromkeys(row["path"] or row["image"] for row in rows)
    if broken := next((path for path in paths if "\n" in path or "\r" in path), None):
        raise InputError(f"{broken!r} has a line break in it, so it can't be one line of a list.", "Export as .json.")
    return b"".join(os.fsencode(path) + b"\n" for path in paths)


def _document(rows: list[Flagged]) -> bytes:
    return json.dumps(rows, indent=2).encode() + b"\n"


_FORMATS = {".csv": _table, ".json": _document, ".txt": _paths}


def flagged_format(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in _FORMATS:
        raise InputError(f'Can\'t tell how to list the flags from the name "{path}".', "End it in .csv, .json or .txt.")
    return suffix


def write_flagged(review: Review | None, flags: Flags, path: Path, overwrite: bool) -> None:
    content = _FORMATS[flagged_format(path)](flagged_images(review, flags))
    with open_destination(path, overwrite=overwrite) as file:
        file.write(content)
