"""The items of a run, in the same order on every rank. Paths are built only when an item's turn comes."""

from __future__ import annotations

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from segtui.data.images import IMAGE_SUFFIXES, is_hidden
from segtui.data.video import VIDEO_SUFFIXES
from segtui.errors import InputError
from segtui.workloads.segment.manifest import Entry, read_manifest
from segtui.workloads.segment.options import SegmentOptions

IDS_SUFFIX, OVERLAY_SUFFIX = ".ids.png", ".overlay.jpg"
OUTSIDE = "_outside"

_MEDIA = tuple(IMAGE_SUFFIXES | VIDEO_SUFFIXES)
_OUR_PICTURES = tuple(media + ours for media in _MEDIA for ours in (IDS_SUFFIX, OVERLAY_SUFFIX))


@dataclass(frozen=True)
class Item:
    name: str  # relative, and never leads out of the folder that it is joined to
    source: Path
    tracks: Path | None = None
    shares_tracks: bool = False


class Items:
    """One rank's share: `entries[:limit][shard::num_shards][rank::ranks]`."""

    def __init__(self, options: SegmentOptions, rank: int = 0, ranks: int = 1) -> None:
        self._root = self._folder = options.root
        if options.has_manifest:
            listed = read_manifest(options.find_manifest())
            if (videos := Path(_joined(self._root, options.videos_subdir))).is_dir():
                self._folder = videos
        else:
            listed = _files(options.data) if options.data.is_dir() else [Entry(options.data.name)]
        self._tracks = _joined(self._root, options.tracks_subdir) if options.labels_tracks else None
        self._shared_tracks: set[str] = set()
        entries = listed
        if self._tracks is None or len(set(map(self._tracks_of, listed))) < len(listed):
            # A repeated entry would be done twice, by two ranks at once.
            entries = list(dict.fromkeys(listed))
            claims = Counter(map(self._tracks_of, entries if self._tracks else []))
            self._shared_tracks = {path for path, count in claims.items() if count > 1}
        self.repeated = len(listed) - len(entries)
        self._entries = entries[: options.limit][options.shard :: options.num_shards][rank::ranks]

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def locate(self, entry: Entry) -> Item:
        if entry.problem:
            raise InputError(entry.problem)
        source = _joined(self._folder, entry.path)
        inside = os.path.normpath(self._folder).rstrip("/") + "/"
        folder, name = os.path.split(source)
        if source.startswith(inside):
            name = source.removeprefix(inside).lstrip("/")
        else:
            name = f"{OUTSIDE}/{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}/{name}"
        if self._tracks is None:
            return Item(name, _as_stored(source))
        tracks = self._tracks_of(entry)
        return Item(name, _as_stored(source), _as_stored(tracks), tracks in self._shared_tracks)

    def _tracks_of(self, entry: Entry) -> str:
        if entry.points_path is not None:
            return _joined(self._root, entry.points_path)
        name = entry.path.rpartition("/")[2]
        return f"{self._tracks}/{name.rpartition('.')[0] or name}.npz"


def _joined(folder: Path, path: str) -> str:
    """In strings, since `Path` objects for a million entries take ten seconds."""
    if path.startswith("~/"):
        path = f"{Path.home()}{path[1:]}"
    return os.path.normpath(path if path.startswith("/") else f"{folder}/{path}")


def _as_stored(path: str) -> Path:
    """An accent is one code point or two, and a file copied from a Mac may be named the other way."""
    if not path.isascii():
        for spelling in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
            if os.path.lexists(spelling):
                return Path(spelling)
    return Path(path)


def _files(root: Path) -> list[Entry]:
    entries, seen = [], set()

    def unreadable(error: OSError) -> None:
        problem = f"The folder {error.filename} cannot be read: {error.strerror}."
        entries.append(Entry(os.path.relpath(error.filename, root), problem=problem))

    for folder, folders, files in os.walk(root, onerror=unreadable, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:  # linked folders may form a loop
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        prefix = "" if folder == str(root) else os.path.relpath(folder, root) + "/"
        entries += [Entry(prefix + name) for name in sorted(files) if _is_input(name.lower())]
    if not entries:
        raise InputError(f"{root} holds no images or clips.", "Set data to a folder that does, or to one file.")
    return entries


def _is_input(name: str) -> bool:
    return name.endswith(_MEDIA) and not name.endswith(_OUR_PICTURES) and not is_hidden(name)
