"""Keeps a probed script from changing files that were there before it. It may create new ones as it likes.

The usual ways of saving are diverted to a scratch folder, so that the script carries on. Any other way that Python
can see ends the probe before it does harm.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

MOST_NOTED = 50


class FileGuard:
    def __init__(self, scratch: Path, refuse: Callable[[str], None]) -> None:
        self.diverted: dict[str, str] = {}
        self.created: dict[str, None] = {}
        self._scratch, self._refuse = os.path.realpath(scratch), refuse

    def _is_new(self, path: str) -> bool:
        """What lies in a folder that the script made is its own too, whichever library or process wrote it."""
        if path in self.created or path.startswith((self._scratch, "/proc/")) or "__pycache__" in path:
            return True
        return any(str(folder) in self.created for folder in Path(path).parents)

    def _old(self, target: Any) -> str | None:
        """The real path of a file that is not the script's own work, and has something in it to lose."""
        if not isinstance(target, (str, bytes, os.PathLike)):
            return None
        path = os.path.realpath(os.fsdecode(target))
        if self._is_new(path):
            return None
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            self.created[path] = None
            return None
        return path if stat.S_ISREG(status.st_mode) and status.st_size else None

    def _for_writing(self, target: Any, keep: bool = False) -> Any:
        if (path := self._old(target)) is None:
            return target
        if path not in self.diverted:
            self.diverted[path] = f"{self._scratch}/{os.urandom(4).hex()}-{Path(path).name}"
            if keep:
                shutil.copyfile(path, self.diverted[path])
        return self.diverted[path]

    def _for_reading(self, target: Any) -> Any:
        if self.diverted and isinstance(target, (str, os.PathLike)):
            copy = self.diverted.get(os.path.realpath(target))
            return copy if copy and Path(copy).exists() else target
        return target

    def divert(self, owner: Any, name: str, position: int, keyword: str) -> None:
        """Have a function write elsewhere, given where its arguments name the file."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def diverted(*given: Any, **keywords: Any) -> Any:
            arguments = list(given)
            if len(arguments) > position:
                arguments[position] = self._for_writing(arguments[position])
            elif keyword in keywords:
                keywords[keyword] = self._for_writing(keywords[keyword])
            return original(*arguments, **keywords)

        setattr(owner, name, diverted)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        targets: Iterable[Any]
        if event == "os.mkdir" or (event == "open" and arguments[2] & os.O_EXCL):
            self._old(arguments[0])  # noted as created, so that the script may remove it again
            return
        if event == "os.rename":
            targets = arguments[:2]
        elif event == "shutil.rmtree":
            targets = Path(os.fsdecode(arguments[0])).rglob("*")
        elif (event == "open" and arguments[2] & os.O_TRUNC) or (event == "os.remove" and arguments[1] == -1):
            targets = [] if event == "os.remove" and os.path.islink(arguments[0]) else arguments[:1]  # noqa: PTH114
        else:
            return
        for target in targets:
            if path := self._old(target):
                self._refuse(path)

    def install(self, torch: Any, after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
        real_open, real_remove = builtins.open, os.remove

        def guarded_open(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
            if "w" in mode or "a" in mode or "+" in mode:  # a file to be added to gets an empty stand-in
                keep = "+" in mode and "w" not in mode
                return real_open(self._for_writing(file, keep), mode, *arguments, **keywords)
            return real_open(self._for_reading(file), mode, *arguments, **keywords)

        def remove(path: Any, *, dir_fd: int | None = None) -> None:
            if dir_fd is None and not Path(os.fsdecode(path)).is_symlink() and self._old(path):
                self._for_writing(path)
            else:
                real_remove(path, dir_fd=dir_fd)

        builtins.open = io.open = guarded_open
        os.remove = os.unlink = remove
        os.replace, os.rename = self._moving(os.replace), self._moving(os.rename)
        for owner in (torch, torch.serialization):  # these write from C++ and Rust, which no audit hook sees
            self.divert(owner, "save", 1, "f")
        self.divert(torch.jit, "save", 1, "f")
        after_import("safetensors.torch", lambda module: self.divert(module, "save_file", 1, "filename"))
        sys.addaudithook(self._audit)

    def _moving(self, original: Callable[..., None]) -> Callable[..., None]:
        def move(src: Any, dst: Any, **folders: Any) -> None:
            if any(value is not None for value in folders.values()) or not (self._old(src) or self._old(dst)):
                original(src, dst, **folders)
                return
            shutil.copyfile(src, dst)  # through `open`, so an old file at either end stays as it is
            os.remove(src)  # noqa: PTH107

        return move

    def notes(self) -> dict[str, list[str]]:
        created = [path for path in list(self.created) if os.path.isfile(path)]  # noqa: PTH113
        return {"diverted": list(self.diverted)[:MOST_NOTED], "created": created[:MOST_NOTED]}
