"""The items of a run, in the same order on every rank. Paths are built only when an item's turn comes."""

from __future__ import annotations

import hashlib
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from segtui.data.images import IMAGE_SUFFIXES, is_hidden, is_predicted
from segtui.data.video import VIDEO_SUFFIXES
from segtui.errors import InputError
from segtui.inference.items.manifest import Entry

IDS_SUFFIX, OVERLAY_SUFFIX = ".ids.png", ".overlay.jpg"
MEDIA_SUFFIXES = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
OUTSIDE = "_outside"

_OUR_PICTURES = tuple(media + ours for media in MEDIA_SUFFIXES for ours in (IDS_SUFFIX, OVERLAY_SUFFIX))


@dataclass(frozen=True)
class Item:
    name: str  # relative, and never leads out of the folder that it is joined to
    source: Path


class Sharding(Protocol):
    @property
    def limit(self) -> int | None: ...
    @property
    def shard(self) -> int: ...
    @property
    def num_shards(self) -> int: ...


def share(entries: Sequence[Entry], options: Sharding, rank: int, ranks: int) -> Sequence[Entry]:
    return entries[: options.limit][options.shard :: options.num_shards][rank::ranks]


def locate(entry: Entry, folder: Path) -> Item:
    """`folder` is where the entry's path starts."""
    if entry.problem:
        raise InputError(entry.problem)
    source = joined(folder, entry.path)
    return Item(item_name(source, folder), as_stored(source))


def item_name(source: str, folder: Path) -> str:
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


def list_entries(data: Path, suffixes: tuple[str, ...] = MEDIA_SUFFIXES, leave_out: Path | None = None) -> list[Entry]:
    """One file, or a folder's files at any depth, less those in `leave_out` and in outputs of `predict`."""
    if not data.is_dir():
        return [Entry(data.name)]
    entries, seen = [], {os.path.realpath(leave_out)} if leave_out else set()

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
        seen.add(real)
        folders[:] = sorted(name for name in folders if not (is_hidden(name) or is_predicted(f"{folder}/{name}")))
        prefix = "" if folder == str(data) else os.path.relpath(folder, data) + "/"
        entries += [Entry(prefix + name) for name in sorted(files) if is_input(name.lower())]
    if not entries:
        raise InputError(f"{data} holds no images or clips.", "Set data to a folder that does, or to one file.")
    return entries
