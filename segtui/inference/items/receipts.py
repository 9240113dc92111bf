"""The record of which files in an output folder we wrote, and from what. No other file is ever replaced."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from segtui.errors import InputError
from segtui.record.storage.files import atomic_write

STAGING, SUFFIX = "staging", ".receipt"
SCHEMA = 1


class Receipt:
    """One line of JSON, whose `files` holds each file's digest by format and name, and then any further lines."""

    WORKLOAD, ROOT = "predict", ".segtui"  # whose receipts these are, and where in the output it keeps them

    def __init__(self, output: Path, name: str, place: str) -> None:
        self.output, self.name, self._path = output, name, output / self.ROOT / (place + SUFFIX)

    @classmethod
    def of_item(cls, output: Path, name: str) -> Receipt:
        return cls(output, name, f"items/{name}")

    @classmethod
    def of_folder(cls, output: Path) -> Receipt:
        return cls(output, "", "folder")

    @classmethod
    def of_every_item(cls, output: Path, in_order: bool = True) -> Iterator[Receipt]:
        paths = (items := output / cls.ROOT / "items").rglob(f"*{SUFFIX}")
        for path in sorted(paths) if in_order else paths:
            yield cls.of_item(output, path.relative_to(items).as_posix().removesuffix(SUFFIX))

    def header(self) -> dict[str, Any] | None:
        try:
            with self._path.open("rb") as file:
                header = json.loads(file.readline())
        except (FileNotFoundError, ValueError):
            return None
        return header if isinstance(header, dict) and header.get("schema") == SCHEMA else None

    def paths(self, header: dict[str, Any] | None) -> list[Path]:
        """The files that its header lists, whether or not they are still there."""
        return [self.output / name for name in _digests(header)]

    def was_deleted(self, header: dict[str, Any]) -> bool:
        """Whether all of the item's files are gone. An item that is only in `coco.json` never had any."""
        paths = self.paths(header)
        return bool(paths) and not any(path.exists() for path in paths)

    def lines(self) -> Iterator[Any]:
        with self._path.open("rb") as file:
            file.readline()
            yield from map(json.loads, file)

    def refuse_strangers(self, names: Iterable[str]) -> None:
        """Raises if one of these names is taken by a file that this receipt does not list."""
        taken = [name for name in names if os.path.lexists(self.output / name)]
        ours = _digests(self.header()) if taken else {}
        for name in taken:
            if name not in ours:
                raise InputError(
                    f"{self.output / name} is in the way: segtui did not write it for this image, so it is kept.",
                    "Move it, or choose another output.",
                )

    def edited(self) -> list[str]:
        """The names of its files that somebody has changed since they were written."""
        recorded = _digests(self.header())
        return self._changed(self._present(recorded), recorded)

    def _changed(self, present: Mapping[str, str], recorded: Mapping[str, str]) -> list[str]:
        return [name for name in recorded if present.get(name) not in (None, recorded[name])]

    def _present(self, names: Iterable[str]) -> dict[str, str]:
        return {name: _digest(path) for name in names if (path := self.output / name).is_file()}

    def commit(
        self, header: dict[str, Any], staging: Staging, lines: Path | None = None, keep: Collection[str] = ()
    ) -> list[str]:
        """Moves the staged files into place, and returns the names of those that were edited and so are left alone.

        `header` is the receipt's first line, `lines` holds its further ones, and `keep` names more files to leave.
        Old files go first, then the receipt is replaced, and then the new files arrive. So whenever this is cut short,
        every file that is there is listed, and the missing ones tell a later run to do the item again.
        """
        new = {name: _digest(path, sync=True) for name, (_, path) in staging.files.items()}
        earlier = self.header()
        old = _digests(earlier)
        present = self._present(old | new)
        self.refuse_strangers(name for name in new if present.get(name) != new[name])
        edited = sorted(name for name in self._changed(present, old) if present[name] != new.get(name))
        stems = {name.rpartition(".")[0] for name in edited}  # an edited LabelMe file keeps its picture
        kept = {name for name in present if name in old and (name in keep or name.rpartition(".")[0] in stems)}

        files: dict[str, dict[str, str]] = {kind: {} for kind in header.get("formats", ())}
        for name, (kind, _) in staging.files.items():
            files.setdefault(kind, {})[name] = new[name]
        for kind, digests in (earlier["files"] if earlier else {}).items():
            for name in kept & digests.keys():
                files.setdefault(kind, {})[name] = digests[name]
        arriving = [name for name in new if name not in kept and present.get(name) != new[name]]
        for name in present:
            if name not in kept and present[name] != new.get(name):
                (self.output / name).unlink(missing_ok=True)
        for folder in {self._path.parent, *((self.output / name).parent for name in arriving)}:
            folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._path) as file:
            file.write(json.dumps({"schema": SCHEMA, **header, "files": files}).encode() + b"\n")
            if lines is not None and lines.exists():
                with lines.open("rb") as rest:
                    shutil.copyfileobj(rest, file)
        for name in arriving:
            _move(staging.files[name][1], self.output / name)
        return edited


class Staging:
    """Files that wait, on the output's own disk, until all of an item's are whole."""

    def __init__(self, root: Path) -> None:
        self._folder = root / STAGING / os.urandom(6).hex()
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
    def clear(root: Path) -> None:
        """Deletes what killed workers have left. Only for a worker that has the output to itself."""
        for folder in (root / STAGING).glob("*"):
            shutil.rmtree(folder, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # a folder inside the output may be a link to another disk
            raise
        with source.open("rb") as staged, atomic_write(target) as file:
            shutil.copyfileobj(staged, file)


def _digests(header: dict[str, Any] | None) -> dict[str, str]:
    listed = (pair for digests in (header["files"] if header else {}).values() for pair in digests.items())
    # Whatever a receipt says, nothing outside the output is ours to delete.
    return {name: digest for name, digest in listed if not name.startswith("/") and ".." not in name.split("/")}


def _digest(path: Path, sync: bool = False) -> str:
    with path.open("rb") as file:
        if sync:
            os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
