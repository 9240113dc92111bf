"""The items of a run, each with its track file if the run labels tracks."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from segtui.errors import InputError
from segtui.inference.items.listing import as_stored, joined, list_entries
from segtui.inference.items.manifest import Entry, read_manifest
from segtui.inference.items.provenance import OtherSettings, Provenance
from segtui.workloads.segment.options import SegmentOptions
from segtui.workloads.segment.track_file import TrackFile

LEADING = 256  # every run, whatever its shard or limit, starts near the top of the manifest


class Clips:
    """`entries` is one rank's share, and `folder` is where their paths start."""

    def __init__(self, options: SegmentOptions, rank: int = 0, ranks: int = 1) -> None:
        self._root = self.folder = options.root
        if options.has_manifest:
            listed = read_manifest(options.find_manifest())
            if (videos := Path(joined(self._root, options.videos_subdir))).is_dir():
                self.folder = videos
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
        self._leading = entries[:LEADING]
        self.repeated = len(listed) - len(entries)
        self.entries = entries[: options.limit][options.shard :: options.num_shards][rank::ranks]

    @property
    def tracks_folder(self) -> Path | None:
        """Where a run that labels tracks makes its claim, if it can write there."""
        if self._tracks is None:
            return None
        folder = Path(self._tracks) if Path(self._tracks).is_dir() else self._root
        return folder if os.access(folder, os.W_OK) else None

    def track_file(self, entry: Entry) -> TrackFile | None:
        if self._tracks is None:
            return None
        path = self._tracks_of(entry)
        return TrackFile(as_stored(path), shared=path in self._shared_tracks)

    def refuse_other_labels(self, provenance: Provenance) -> None:
        """Checks one track file of an earlier run, so that no more are labelled with other settings beside it."""
        for entry in self._leading:
            earlier = Provenance()
            with suppress(InputError, OSError):  # a bad file fails in its own turn
                earlier = Provenance.read((tracks := self.track_file(entry)) and tracks.record())
            if earlier.settings:
                if difference := provenance.difference(earlier):
                    raise OtherSettings(self._root, entry.path, difference)
                return

    def _tracks_of(self, entry: Entry) -> str:
        if entry.points_path is not None:
            return joined(self._root, entry.points_path)
        name = entry.path.rpartition("/")[2]
        return f"{self._tracks}/{name.rpartition('.')[0] or name}.npz"
