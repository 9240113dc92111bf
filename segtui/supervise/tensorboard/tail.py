"""Follows the scalars and images in TensorBoard event files.

The libraries that read these import NumPy and protobuf, which would take most of the supervisor's memory. A scalar
needs only the record framing and a few fields, and neither has changed since TensorFlow 1.
"""

from __future__ import annotations

import contextlib
import os
import re
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from segtui.record.events.names import names_a_split, split_of, unambiguous
from segtui.supervise.tensorboard.wire import Picture, Scalar, values_in

READ_BYTES = 128_000  # a call
LARGEST_CHECKED = 100_000  # a checksum is slow in Python. Larger records hold images, which have their own, or graphs.
LARGEST_RECORD = 8_000_000  # larger ones are stepped over unread
UNCHECKED_COST = 1 / 32  # of the budget, for each byte
SEARCH_S = 2.0
MOST_ENTRIES = 20_000  # looked at in the search for new files
ENTRIES_A_CALL = 1000
MOST_FILES = 5000  # `add_scalars` writes one for each curve, so this is more than a run keeps metrics

_HEADER = struct.Struct("<QI")  # the length of the record, and the checksum of that length
_FOOTER = struct.Struct("<I")
_MAYBE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4})", re.DOTALL)


def _crc_entry(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC = [_crc_entry(value) for value in range(256)]


def _checksum(data: bytes) -> int:
    """CRC-32C, masked as TFRecord stores it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _full_tag(tag: str, folder: str) -> str:
    """Some writers tell series apart by their folder alone, which is given as a path below the one that we follow."""
    above, _, name = folder.rpartition("/")
    if name.startswith(stem := tag.replace("/", "_") + "_"):  # torch's add_scalars
        return f"{tag}/{name.removeprefix(stem)}"
    if names_a_split(name) and not tag.startswith(name):  # Keras
        return f"{name}/{tag}"
    return f"{tag}/{name}" if f"/{above}".endswith(f"/{tag}") else tag  # tensorboardX's add_scalars


def _chart_name(tag: str, folder: str, held_out: bool) -> str:
    tag = unambiguous(_full_tag(tag, folder))
    if held_out and folder and not split_of(tag):
        return f"{folder.rpartition('/')[2]}/{tag}"
    return "job_fps" if tag == "fps" else tag  # the speed chart holds steps a second


class TensorBoardTail:
    """The folder need not exist yet. With `since`, a Unix time, what earlier runs left there is passed over."""

    def __init__(
        self, folder: Path | str, since: float = 0.0, on_picture: Callable[[Picture], None] | None = None
    ) -> None:
        self.folder, self._on_picture = Path(folder), on_picture
        self.since = since
        self.behind = False  # the last call ran out of budget, so another would find more at once
        self._offsets: dict[Path, int] = {}
        self._near_training: set[Path] = set()  # folders that hold training's files, or a folder of them
        self._search: Iterator[None] | None = None
        self._next_search = 0.0
        self._budget = 0

    def read(self) -> list[Scalar]:
        """New scalars as (wall time, step, tag, value), oldest first."""
        self._find_files()
        self._budget = READ_BYTES
        found: list[Scalar] = []
        for path in list(self._offsets):
            if self._budget <= 0:
                break
            self._offsets[path] = self._offsets.pop(path)  # to the back, so that a busy file can't starve the rest
            with contextlib.suppress(OSError):
                size = path.stat().st_size
                if size < self._offsets[path]:
                    self._offsets[path] = 0
                if size > self._offsets[path]:
                    folder = "/".join(path.parent.relative_to(self.folder).parts)
                    held_out = self._held_out(path.parent)
                    with path.open("rb") as file:
                        for t, step, tag, value in self._scalars(path, file, size):
                            if t >= self.since:
                                found.append((t, step, _chart_name(tag, folder, held_out), value))
        self.behind = self._budget <= 0 or self._search is not None
        return sorted(found, key=lambda scalar: scalar[0])

    def _held_out(self, folder: Path) -> bool:
        """A folder such as `eval_city` or `test_run` is of held-out data only if training's is beside or above it."""
        return bool(split_of(folder.name)) and folder.parent in self._near_training

    def _find_files(self) -> None:
        # Until there is a file the search runs on every call, so that a short job's scalars are not missed.
        if self._search is None and (not self._offsets or time.monotonic() >= self._next_search):
            self._search = self._walk()
        if self._search and sum(1 for _ in zip(range(ENTRIES_A_CALL), self._search, strict=False)) < ENTRIES_A_CALL:
            self._search, self._next_search = None, time.monotonic() + SEARCH_S

    def search_now(self) -> None:
        """Have the next `read` look for new files, as the last one after a job's end should."""
        self._search, self._next_search = None, 0.0

    def _walk(self) -> Iterator[None]:
        """Shallow folders first, pausing after each entry: the folder may hold a data set too."""
        folders, seen = [str(self.folder)], 0
        for folder in folders:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif "tfevents" in entry.name and entry.is_file() and entry.stat().st_mtime >= self.since - 2:
                        self._follow(Path(entry.path))
                    if (seen := seen + 1) >= MOST_ENTRIES:
                        return
                    yield

    def _follow(self, path: Path) -> None:
        if path not in self._offsets and len(self._offsets) < MOST_FILES:
            self._offsets[path] = 0
            if not split_of(path.parent.name):
                self._near_training |= {path.parent, path.parent.parent}

    def _scalars(self, path: Path, file: BinaryIO, size: int) -> Iterator[Scalar]:
        while self._budget > 0:
            start = file.seek(self._offsets[path])
            if len(header := file.read(_HEADER.size)) < _HEADER.size:
                return
            length, expected = _HEADER.unpack(header)
            self._budget -= 2 * _HEADER.size
            if _checksum(header[:8]) != expected:
                self._offsets[path] = self._next_header(file, start + 1)
                continue
            if (end := start + _HEADER.size + length + _FOOTER.size) > size:
                return  # the rest is yet to be written
            self._offsets[path] = end
            checked = length <= LARGEST_CHECKED
            if checked or (self._on_picture and length <= LARGEST_RECORD):
                self._budget -= length if checked else round(length * UNCHECKED_COST)
                record, footer = file.read(length), file.read(_FOOTER.size)
                if checked and footer != _FOOTER.pack(_checksum(record)):
                    # If it was cut short, a whole record starts inside it.
                    self._offsets[path] = self._next_header(file, start + 1)
                    continue
                scalars, pictures = values_in(record)
                yield from scalars if checked else ()
                for t, step, tag, image in pictures:
                    if self._on_picture and t >= self.since:
                        folder = path.parent.name
                        self._on_picture((t, step, f"{folder}/{tag}" if names_a_split(folder) else tag, image))

    def _next_header(self, file: BinaryIO, start: int) -> int:
        """The next place where a record could begin."""
        file.seek(start)
        ahead = file.read(4096)
        match = _MAYBE_HEADER.search(ahead)
        skipped = match.start() if match else max(len(ahead) - _HEADER.size, 0)
        self._budget -= skipped
        return start + skipped
