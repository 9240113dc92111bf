"""Sends a probed script's usual ways of saving to a scratch folder, on machines that can't give it an overlay.

This guards nothing by itself. It lets the script carry on where the kernel would refuse the write.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import json
import os
import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from segtui.inject import ORDER_FILE

Redirect = Callable[[Path, tuple, dict], Path]  # the real path, and the arguments of the call
CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class StandIns:
    def __init__(self, mirror: str, writable: list[str], new_files_too: bool) -> None:
        self._mirror, self._new_files_too = mirror, new_files_too
        self._writable = tuple(f"{each}/" for each in writable)
        self._own: set[Path] = set()  # new, and written in their real place
        self._cleared: set[Path] = set()  # folders that the script believes it has removed
        self._inside = threading.local()  # our own calls must reach the real functions

    def _copy_of(self, path: Path) -> Path:
        return Path(f"{self._mirror}{path}")

    def _for_reading(self, path: Path, *_: Any) -> Path:
        copy = self._copy_of(path)
        return copy if os.path.lexists(copy) and not (copy.is_dir() and path.is_dir()) else path

    def _for_writing(self, path: Path, *_: Any, keeps_content: bool = False) -> Path:
        copy = self._copy_of(path)
        if not os.path.lexists(path) and not self._new_files_too:
            self._own.add(path)
        is_folder = path.is_dir() and not path.is_symlink() and path not in self._cleared
        if path in self._own or is_folder or not self._for_reading(path.parent).is_dir():
            return path
        copy.parent.mkdir(parents=True, exist_ok=True)
        if keeps_content and path.is_file() and not os.path.lexists(copy):
            shutil.copy2(path, copy)
        return copy

    def _for_clearing(self, path: Path, *_: Any) -> Path:
        if not path.is_dir() or path in self._own:
            return self._for_reading(path)
        self._cleared.add(path)
        self._copy_of(path).mkdir(parents=True, exist_ok=True)
        return self._copy_of(path)

    def _for_changing(self, path: Path, *_: Any) -> Path:
        return self._for_writing(path, keeps_content=True)

    def _for_removing(self, path: Path, *_: Any) -> Path:
        if (copy := self._for_writing(path)) != path and os.path.lexists(path) and not os.path.lexists(copy):
            copy.touch()
        return copy

    def _by_mode(self, path: Path, arguments: tuple, keywords: dict) -> Path:
        mode = arguments[1] if arguments[1:] else keywords.get("mode", "r")
        if keywords.get("opener") or not set(mode) & set("wxa+"):
            return self._for_reading(path)
        return self._for_writing(path.resolve(), keeps_content="w" not in mode)

    def _by_flags(self, path: Path, arguments: tuple, keywords: dict) -> Path:
        flags = arguments[1] if arguments[1:] else keywords["flags"]
        return self._for_changing(path.resolve()) if flags & CHANGING else self._for_reading(path)

    def _for_saving(self, path: Path, *_: Any) -> Path:
        return self._for_writing(path.resolve())

    def _redirected(self, target: Any, redirect: Redirect, arguments: tuple, keywords: dict) -> Any:
        if isinstance(target, (str, bytes, os.PathLike)):
            with contextlib.suppress(OSError, ValueError):
                given = Path(os.fsdecode(target))
                path = given.parent.resolve() / given.name
                if not str(path).startswith(self._writable) and (other := redirect(path, arguments, keywords)) != path:
                    return str(other)
        return target

    def _patch(self, owner: Any, name: str, first: int, **redirects: Redirect) -> None:
        """`redirects` names the function's arguments that are paths, from the one at position `first` onwards."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*given: Any, **keywords: Any) -> Any:
            arguments = list(given)
            relative = any(key.endswith("dir_fd") and value is not None for key, value in keywords.items())
            if not relative and not getattr(self._inside, "now", False):
                self._inside.now = True
                try:
                    for place, (key, redirect) in enumerate(redirects.items(), first):
                        if place < len(arguments):
                            arguments[place] = self._redirected(arguments[place], redirect, given, keywords)
                        elif key in keywords:
                            keywords[key] = self._redirected(keywords[key], redirect, given, keywords)
                finally:
                    self._inside.now = False
            return original(*arguments, **keywords)

        setattr(owner, name, patched)

    def install(self) -> None:
        for owner in (builtins, io):
            self._patch(owner, "open", 0, file=self._by_mode)
        self._patch(os, "open", 0, path=self._by_flags)
        for name in ("stat", "lstat", "listdir", "scandir", "chmod", "utime", "rmdir"):
            self._patch(os, name, 0, path=self._for_reading)
        self._patch(os, "mkdir", 0, path=self._for_writing)
        self._patch(shutil, "rmtree", 0, path=self._for_clearing)
        self._patch(os, "symlink", 1, dst=self._for_writing)
        for name in ("remove", "unlink"):
            self._patch(os, name, 0, path=self._for_removing)
        for name in ("replace", "rename"):
            setattr(os, name, _across_disks(getattr(os, name), os.unlink.__wrapped__))  # type: ignore[attr-defined]
            self._patch(os, name, 0, src=self._for_changing, dst=self._for_writing)

    def add_torch(self, torch: Any, after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
        """These write from C++ and Rust."""
        for owner in (torch, torch.serialization, torch.jit):
            self._patch(owner, "save", 1, f=self._for_saving)
        self._patch(torch._C.ScriptModule, "save", 1, filename=self._for_saving)
        after_import("safetensors", lambda module: self._patch(module, "serialize_file", 1, filename=self._for_saving))


@functools.lru_cache(maxsize=None)
def for_probe(folder: str) -> StandIns | None:
    """Installs them at the first call, if the probe's order asks for them."""
    arguments = json.loads(Path(folder, ORDER_FILE).read_bytes()).get("stand_ins")
    stand_ins = StandIns(**arguments) if arguments else None
    if stand_ins:
        stand_ins.install()
    return stand_ins


def _across_disks(rename: Callable[..., None], unlink: Callable[[Any], None]) -> Callable[..., None]:
    """A new file that is renamed over an old one may lie on another disk than the old one's stand-in."""

    def move(src: Any, dst: Any, **folders: Any) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            shutil.copyfile(src, dst)
            unlink(src)

    return move
