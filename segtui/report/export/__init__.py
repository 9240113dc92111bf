"""A run, a sweep or a comparison as one file: an HTML report, Markdown, CSV of the series, or JSON."""

from __future__ import annotations

import codecs
import importlib
from collections.abc import Sequence
from pathlib import Path

from segtui.errors import InputError
from segtui.record.storage.folder import RunFolder
from segtui.report.destination import PICTURE_SUFFIXES, expand_home, open_destination

# Each module has `write(subject, file)`, which takes a text stream.
_MODULES = {".html": "page", ".md": "markdown", ".csv": "rows", ".json": "document"}
_ALIASES = {".htm": ".html", ".markdown": ".md"}

SUFFIXES = (*PICTURE_SUFFIXES, *_MODULES)


def format_of(path: Path) -> str:
    """One of SUFFIXES."""
    suffix = path.suffix.lower()
    if (suffix := _ALIASES.get(suffix, suffix)) not in SUFFIXES:
        choices = f"{', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}"
        raise InputError(
            f'Can\'t tell what to export from the name "{path}".', f"End it in {choices}, or .onnx for a model."
        )
    return suffix


def write_export(folders: Sequence[RunFolder], path: Path | str, overwrite: bool = False) -> None:
    """Write the format that the extension names. The file appears whole or not at all."""
    from segtui.report.export.subject import load_subject

    path = expand_home(path)
    if (suffix := format_of(path)) in PICTURE_SUFFIXES:
        raise InputError(f"{path} would be a picture, which the dashboard draws.", "Use `segtui export`.")
    write = importlib.import_module(f"{__name__}.{_MODULES[suffix]}").write
    subject = load_subject(folders)
    with open_destination(path, overwrite=overwrite) as file:
        write(subject, codecs.getwriter("utf-8")(file, "replace"))
