"""Files that are either whole or absent, whenever the writer dies."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from segtui.record.events.lines import plain


def temporary_name(path: Path) -> Path:
    """A hidden name beside `path` that no glob for its extension matches."""
    return path.with_name(f".{path.name[:48]}.{os.urandom(4).hex()}.tmp")


def sync_folder(folder: Path) -> None:
    """Make a rename in `folder` survive a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextlib.contextmanager
def atomic_write(path: Path, *, sync: bool = True, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its permissions, only if the block ends well.

    A `private` one is for its owner's eyes alone, even in a folder that others may read.
    """
    temporary = temporary_name(path)
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            temporary.chmod(0o600 if private else path.stat().st_mode)
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    if sync:
        sync_folder(path.parent)


def write_json(path: Path, value: Any, *, indent: int | None = 1, sync: bool = False, private: bool = False) -> None:
    with atomic_write(path, sync=sync, private=private) as file:
        file.write(json.dumps(plain(value), indent=indent).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any] | None:
    """The object in one of our own files, or None if the file is missing or damaged."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
