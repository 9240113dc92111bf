"""The record of which files in an output folder we wrote, and from what. No other file is ever replaced."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from segtui.errors import InputError
from segtui.record.storage.files import atomic_write

RECEIPTS = ".segtui"
STAGING = f"{RECEIPTS}/staging"
SUFFIX = ".receipt"
SCHEMA = 1


class Receipt:
    """One line of JSON, whose `files` holds each file's digest by format and name, and then any further lines."""

    def __init__(self, output: Path, path: Path) -> None:
        self._output, self._path = output, path

    @classmethod
    def of_item(cls, output: Path, name: str) -> Receipt:
        return cls(output, output / RECEIPTS / "items" / (name + SUFFIX))

    @classmethod
    def of_folder(cls, output: Path) -> Receipt:
        return cls(output, output / RECEIPTS / f"folder{SUFFIX}")

    @classmethod
    def of_every_item(cls, output: Path, in_order: bool = True) -> Iterator[Receipt]:
        paths = (output / RECEIPTS / "items").rglob(f"*{SUFFIX}")
        return (cls(output, path) for path in (sorted(paths) if in_order else paths))

    def header(self) -> dict[str, Any] | None:
        try:
            with self._path.open("rb") as file:
                header = json.loads(file.readline())
        except (FileNotFoundError, ValueError):
            return None
        return header if isinstance(header, dict) and header.get("schema") == SCHEMA else None

    def paths(self, header: dict[str, Any] | None) -> list[Path]:
        """The files that its header lists, whether or not they are still there."""
        return [self._output / name for name in _digests(header)]

    def made_by(self) -> str | None:
        return (self.header() or {}).get("run")

    def lines(self) -> Iterator[Any]:
        with self._path.open("rb") as file:
            file.readline()
            yield from map(json.loads, file)

    def refuse_strangers(self, names: Iterable[str]) -> None:
        """Raises if one of these names is taken by a file that this receipt does not list."""
        taken = [name for name in names if os.path.lexists(self._output / name)]
        ours = _digests(self.header()) if taken else {}
        for name in taken:
            if name not in ours:
                raise InputError(
                    f"{self._output / name} is in the way: segtui did not write it for this image, so it is kept.",
                    "Move it, or choose another output.",
                )

    def commit(self, header: dict[str, Any], staging: Staging, lines: Path | None = None) -> list[str]:
        """Moves the staged files into place, and returns the names of those that were edited and so are left alone.

        Old files go first, then the receipt is replaced, and then the new files arrive. So whenever this is cut short,
        every file that is there is listed, and the missing ones tell a later run to do the item again.
        """
        new = {name: _digest(path, sync=True) for name, (_, path) in staging.files.items()}
        earlier = self.header()
        old = _digests(earlier)
        present = {name: _digest(path) for name in {*old, *new} if (path := self._output / name).is_file()}
        self.refuse_strangers(name for name in new if present.get(name) != new[name])
        edited = sorted(name for name in present if present[name] not in (old.get(name), new.get(name)))
        stems = {name.rpartition(".")[0] for name in edited}  # an edited LabelMe file keeps its picture
        kept = {name for name in present if name in old and name.rpartition(".")[0] in stems}

        files: dict[str, dict[str, str]] = {kind: {} for kind in header.get("formats", ())}
        for name, (kind, _) in staging.files.items():
            files.setdefault(kind, {})[name] = new[name]
        for kind, digests in (earlier["files"] if earlier else {}).items():
            for name in kept & digests.keys():
                files.setdefault(kind, {})[name] = digests[name]
        arriving = [name for name in new if name not in kept and present.get(name) != new[name]]
        for name in present.keys() - kept:
            if present[name] != new.get(name):
                (self._output / name).unlink(missing_ok=True)
        for folder in {self._path.parent, *((self._output / name).parent for name in arriving)}:
            folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._path) as file:
            file.write(json.dumps({"schema": SCHEMA, **header, "files": files}).encode() + b"\n")
            if lines is not None and lines.exists():
                with lines.open("rb") as rest:
                    shutil.copyfileobj(rest, file)
        for name in arriving:
            staging.files[name][1].replace(self._output / name)
        return edited


class Staging:
    """Files that wait, on the output's own disk, until all of an item's are whole."""

    def __init__(self, output: Path) -> None:
        self._folder = output / STAGING / os.urandom(6).hex()
        self.files: dict[str, tuple[str, Path]] = {}  # by its name in the output: its format, and where it waits

    def add(self, kind: str, name: str) -> Path:
        path = self.scratch(str(len(self.files)) + "".join(Path(name).suffixes[-2:]))
        self.files[name] = kind, path
        return path

    def scratch(self, name: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / name

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    @staticmethod
    def clear(output: Path) -> None:
        """Deletes what killed workers have left. Only for a worker that has the output to itself."""
        for folder in (output / STAGING).glob("*"):
            shutil.rmtree(folder, ignore_errors=True)


def _digests(header: dict[str, Any] | None) -> dict[str, str]:
    listed = (pair for digests in (header["files"] if header else {}).values() for pair in digests.items())
    # Whatever a receipt says, nothing outside the output is ours to delete.
    return {name: digest for name, digest in listed if not name.startswith("/") and ".." not in name.split("/")}


def _digest(path: Path, sync: bool = False) -> str:
    with path.open("rb") as file:
        if sync:
            os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
