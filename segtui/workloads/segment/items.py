"""The items of a run, each with its track file if the run labels tracks."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from segtui.data.video import VIDEO_SUFFIXES
from segtui.inference.items.listing import Item, as_stored, joined, list_entries, locate, share
from segtui.inference.items.manifest import Entry, read_manifest
from segtui.inference.items.provenance import Content
from segtui.workloads.segment.options import SegmentOptions

# Only a clip's first frame is used, so reading all of it to know it again would cost more than decoding does.
CLIP_BYTES = 4 << 20


@dataclass(frozen=True)
class Clip(Item):
    tracks: Path | None = None
    shares_tracks: bool = False

    @property
    def content(self) -> Content:
        return Content([self.source], CLIP_BYTES if self.source.suffix.lower() in VIDEO_SUFFIXES else None)


class Clips:
    """`entries` is one rank's share."""

    def __init__(self, options: SegmentOptions, rank: int = 0, ranks: int = 1) -> None:
        self._root = self._folder = options.root
        if options.has_manifest:
            listed = read_manifest(options.find_manifest())
            if (videos := Path(joined(self._root, options.videos_subdir))).is_dir():
                self._folder = videos
        else:
            listed = list_entries(options.data)
        self._tracks = joined(self._root, options.tracks_subdir) if options.labels_tracks else None
        self._shared_tracks: set[str] = set()
        entries = listed
        if self._tracks is None or len(set(map(self._tracks_of, listed))) < len(listed):
            # A repeated entry would be done twice, by two ranks at once.
            entries = list(dict.fromkeys(listed))
            claims = Counter(map(self._tracks_of, entries if self._tracks else []))
            self._shared_tracks = {path for path, count in claims.items() if count > 1}
        self.repeated = len(listed) - len(entries)
        self.entries = share(entries, options, rank, ranks)

    @property
    def tracks_folder(self) -> Path | None:
        """Where a run that labels tracks makes its claim, if it can write there."""
        if self._tracks is None:
            return None
        folder = Path(self._tracks) if Path(self._tracks).is_dir() else self._root
        return folder if os.access(folder, os.W_OK) else None

    def locate(self, entry: Entry) -> Clip:
        item = locate(entry, self._folder)
        if self._tracks is None:
            return Clip(item.name, item.source)
        tracks = self._tracks_of(entry)
        return Clip(item.name, item.source, as_stored(tracks), tracks in self._shared_tracks)

    def _tracks_of(self, entry: Entry) -> str:
        if entry.points_path is not None:
            return joined(self._root, entry.points_path)
        name = entry.path.rpartition("/")[2]
        return f"{self._tracks}/{name.rpartition('.')[0] or name}.npz"
