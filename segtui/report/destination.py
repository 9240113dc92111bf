"""The file that a user asked for: written whole or not at all, and never over another unasked."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from segtui.errors import InputError
from segtui.record.storage.files import atomic_write

PICTURE_SUFFIXES = (".png", ".svg")


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Can't write {path}: {error.strerror or error}.", "Choose another place, or make room there.")


def expand_home(path: Path | str) -> Path:
    """The shell leaves the `~` of `--output=~/x` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for a name such as ~draft.md)


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse a path that can't or mustn't be written, before any work is spent on its content."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    except OSError as error:
        raise _unwritable(path, error) from error
    if not stat.S_ISREG(mode):
        raise InputError(f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'not a plain file'}.", "Name a file.")
    if not overwrite:
        raise InputError(f"{path} already exists.", "Choose another name, or add --force to replace it.")


@contextlib.contextmanager
def open_destination(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Missing folders are made, and a link is written through."""
    check_destination(path, overwrite)
    try:
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target) as file:
            yield file
            check_destination(path, overwrite)  # a long export leaves time for the name to be taken
    except OSError as error:
        raise _unwritable(path, error) from error
