"""One item's `.npz` of point tracks. Its other members are copied as bytes, so none is ever unpickled."""

from __future__ import annotations

import json
import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segtui.data.instances import Instances
from segtui.errors import InputError
from segtui.record.storage.files import atomic_write
from segtui.units import format_bytes
from segtui.workloads.segment.tracks import misfit, object_ids, track_weights

TRACKS, IDS, WEIGHTS = "tracks.npy", "object_ids.npy", "track_weights.npy"
MOST_TRACK_BYTES = 2 << 30

_AGAIN = "Extract its tracks again."


@dataclass
class TrackFile:
    path: Path
    shared: bool  # with another entry of the manifest

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
            raise InputError(f"{self.path} is damaged, or is not an .npz file: {error}.", _AGAIN) from None

    def record(self) -> Any:
        """The facts that `write` stored: empty if another program labelled it, and None if none did."""
        with self._open() as archive:
            if not {IDS, WEIGHTS} <= set(archive.namelist()):
                return None
            note = archive.getinfo(IDS).comment
        try:
            return json.loads(note)
        except (ValueError, RecursionError):
            return {}

    def prepare(self, frame: np.ndarray) -> None:
        """Find what is wrong with the tracks before the model spends any time on their frame."""
        if self.shared:
            raise InputError(
                f"{self.path} is the track file of more than one entry of the manifest.",
                "Give each clip its own points_path.",
            )
        if not os.access(folder := self.path.resolve().parent, os.W_OK):
            raise InputError(f"The folder {folder} is not writable by you.", "Work on a copy, or change its mode.")
        tracks, (height, width) = self._tracks(), frame.shape[:2]
        if reason := misfit(tracks, height, width):
            raise InputError(
                f"{self.path} does not fit its clip: {reason}.", "Give tracks in pixels of the upright frame."
            )
        self._loaded = tracks

    def _tracks(self) -> np.ndarray:
        with self._open() as archive:
            if TRACKS not in archive.namelist():
                found = ", ".join(name.removesuffix(".npy") for name in archive.namelist()[:10]) or "nothing"
                raise InputError(f'{self.path} has no array "tracks". It holds {found}.', _AGAIN)
            if archive.getinfo(TRACKS).file_size > MOST_TRACK_BYTES:
                raise InputError(f"{self.path} has more than {format_bytes(MOST_TRACK_BYTES)} of tracks, the limit.")
            with archive.open(TRACKS) as member:
                tracks = np.lib.format.read_array(member, allow_pickle=False)
        if tracks.ndim != 3 or tracks.shape[2] != 2 or not len(tracks) or tracks.dtype.kind not in "fiu":
            shape = f"{tracks.dtype} {list(tracks.shape)}"
            raise InputError(f'{self.path}: "tracks" is {shape}, not numbers of shape [T, N, 2].', _AGAIN)
        if not np.isfinite(tracks).all():
            raise InputError(f'{self.path}: "tracks" holds NaN or infinity.', "Fill in the positions of hidden points.")
        return tracks

    def write(self, masks: Instances, facts: dict[str, Any]) -> None:
        labels = {
            IDS: object_ids(self._loaded, masks),
            "n_objects.npy": np.array(len(masks), np.int64),
            WEIGHTS: track_weights(self._loaded),
        }
        # Resolved, so that a link keeps pointing at the labelled file.
        with atomic_write(self.path.resolve()) as file, self._open() as old, zipfile.ZipFile(file, "w") as new:
            new.comment = old.comment
            for member in old.infolist():
                if member.filename not in labels:
                    with old.open(member) as original, new.open(_like(member), "w") as target:
                        shutil.copyfileobj(original, target)
            for name, array in labels.items():
                member = zipfile.ZipInfo(name, time.localtime()[:6])
                member.compress_type = old.getinfo(TRACKS).compress_type
                if name == IDS:
                    # A comment adds no array for readers to trip over, and goes if another program relabels the file.
                    member.comment = json.dumps(facts).encode()
                with new.open(member, "w") as target:
                    np.lib.format.write_array(target, array)


def _like(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    copy = zipfile.ZipInfo(member.filename, member.date_time)
    for name in ("compress_type", "comment", "external_attr", "file_size"):
        setattr(copy, name, getattr(member, name))
    return copy
