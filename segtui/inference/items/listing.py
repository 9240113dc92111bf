"""The items of a run, in the same order on every rank. Paths are built only when an item's turn comes."""

from __future__ import annotations

import hashlib
import os
import unicodedata
from pathlib import Path

from segtui.data.images import IDS_SUFFIX, IMAGE_SUFFIXES, OVERLAY_SUFFIX, is_hidden, is_predicted
from segtui.data.rasters import is_series
from segtui.data.rasters.storage import DICOM_SUFFIXES, is_dicom_image, may_be_dicom
from segtui.data.video import VIDEO_SUFFIXES
from segtui.errors import InputError
from segtui.inference.items.manifest import Entry
from segtui.inference.items.receipts import Receipt

MEDIA_SUFFIXES = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
OUTSIDE = "_outside"

_OUR_PICTURES = tuple(media + ours for media in MEDIA_SUFFIXES for ours in (IDS_SUFFIX, OVERLAY_SUFFIX))


def locate(entry: Entry, folder: Path) -> tuple[str, Path]:
    """The item's name, which is relative and never leads upwards, and its file. `folder` is where its path starts."""
    if entry.problem:
        raise InputError(entry.problem)
    return item_name(entry.path, folder), as_stored(joined(folder, entry.path))


def item_name(path: str, folder: Path) -> str:
    if not path.startswith(("/", "~", ".")) and os.path.normpath(path) == path:  # as nearly all of a million are
        return path
    source = joined(folder, path)
    inside = os.path.normpath(folder).rstrip("/") + "/"
    if source.startswith(inside):
        return source.removeprefix(inside).lstrip("/")
    elsewhere, name = os.path.split(source)
    return f"{OUTSIDE}/{hashlib.sha256(os.fsencode(elsewhere)).hexdigest()[:12]}/{name}"


def joined(folder: Path, path: str) -> str:
    """In strings, since `Path` objects for a million entries take ten seconds."""
    if path.startswith("~/"):
        path = f"{Path.home()}{path[1:]}"
    return os.path.normpath(path if path.startswith("/") else f"{folder}/{path}")


def as_stored(path: str) -> Path:
    """An accent is one code point or two, and a file copied from a Mac may be named the other way."""
    if not path.isascii():
        for spelling in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
            if os.path.lexists(spelling):
                return Path(spelling)
    return Path(path)


def list_entries(data: Path, suffixes: tuple[str, ...] = MEDIA_SUFFIXES) -> list[Entry]:
    """One file, or a folder's files at any depth."""
    if not data.is_dir():
        return [Entry(data.name)]
    if not (entries := inputs_in(data, suffixes)):
        raise InputError(f"{data} holds no images or clips.", "Set data to a folder that does, or to one file.")
    return entries


def inputs_in(data: Path, suffixes: tuple[str, ...]) -> list[Entry]:
    """A folder's files at any depth, less those that `predict` and `segment` wrote. A DICOM series is one entry."""
    entries: list[Entry] = []
    seen: dict[str, str] = {}  # each folder's real path, and what the names of its files start with

    def unreadable(error: OSError) -> None:
        problem = f"The folder {error.filename} cannot be read: {error.strerror}."
        entries.append(Entry(os.path.relpath(error.filename, data), problem=problem))

    def is_input(name: str) -> bool:
        return name.endswith(suffixes) and not name.endswith(_OUR_PICTURES) and not is_hidden(name)

    for folder, folders, files in os.walk(data, onerror=unreadable, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:  # linked folders may form a loop
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        seen[real] = "" if folder == str(data) else os.path.relpath(folder, data) + "/"
        if DICOM_SUFFIXES[0] in suffixes and (dicom := set(filter(may_be_dicom, files))):
            if whole := is_series(Path(folder)):
                entries.append(Entry(seen[real].rstrip("/") or "."))
            files = [name for name in files if name not in dicom or (not whole and is_dicom_image(Path(folder, name)))]
        entries += [Entry(seen[real] + name) for name in sorted(files) if is_input(name.lower())]
    # A receipt is written before its files, so those that another worker has just added are known by now.
    ours = {
        prefix + path.relative_to(output).as_posix()
        for output, prefix in seen.items()
        if is_predicted(output)
        for receipt in Receipt.of_every_item(Path(output), in_order=False)
        for path in receipt.paths(receipt.header())
    }
    return [entry for entry in entries if entry.path not in ours] if ours else entries
