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
MOST_COPIED = 2**28  # bytes, of a file that is opened to be added to or changed in place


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

    def _old_entry(self, target: Any) -> Path | None:
        """What removing or renaming this name would cost: such a file, a folder that is not empty, or a link."""
        given = Path(os.fsdecode(target))
        if given.is_symlink():  # `latest` must go on pointing at the good checkpoint
            link = Path(os.path.realpath(given.parent), given.name)
            return None if self._is_new(str(link)) or not link.exists() else link
        if given.is_dir():
            folder = os.path.realpath(given)
            return None if self._is_new(folder) or not any(given.iterdir()) else Path(folder)
        return Path(path) if (path := self._old(target)) else None

    def _stand_in(self, path: str) -> str:
        return self.diverted.setdefault(path, f"{self._scratch}/{os.urandom(4).hex()}-{Path(path).name}")

    def _for_writing(self, target: Any, mode: str = "w") -> Any:
        if (path := self._old(target)) is None:
            return target
        stand_in = self._stand_in(path)
        if "w" not in mode and not Path(stand_in).exists():
            if Path(path).stat().st_size <= MOST_COPIED:
                shutil.copyfile(path, stand_in)
            elif "+" in mode:
                self._refuse(path)
        return stand_in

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
        at_risk: Iterable[Path | str | None]
        if event == "os.mkdir" or (event == "open" and arguments[2] & os.O_EXCL):
            self._old(arguments[0])  # noted as created, so that the script may remove it again
            return
        if event == "os.rename":
            at_risk = map(self._old_entry, arguments[:2])
        elif event == "shutil.rmtree":
            inside = Path(os.fsdecode(arguments[0])).rglob("*")
            at_risk = (self._old_entry(each) for each in inside if each.is_file())
        elif event == "os.remove" and arguments[1] == -1:
            at_risk = [self._old_entry(arguments[0])]
        elif event == "os.truncate" or (event == "open" and arguments[2] & os.O_TRUNC):
            at_risk = [self._old(arguments[0])]
        else:
            return
        for path in filter(None, at_risk):
            self._refuse(str(path))

    def install(self, torch: Any, after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
        real_open, real_remove = builtins.open, os.remove

        def guarded_open(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
            if "w" in mode or "a" in mode or "+" in mode:
                return real_open(self._for_writing(file, mode), mode, *arguments, **keywords)
            return real_open(self._for_reading(file), mode, *arguments, **keywords)

        def remove(path: Any, *, dir_fd: int | None = None) -> None:
            if dir_fd is None and (old := self._old_entry(path)) and not _is_folder(old):
                self._stand_in(str(old))
            else:
                real_remove(path, dir_fd=dir_fd)

        builtins.open = io.open = guarded_open
        os.remove = os.unlink = remove
        os.replace, os.rename = self._moving(os.replace), self._moving(os.rename)
        os.symlink, os.link = self._linking(os.symlink), self._linking(os.link)
        # These write from C++ and Rust, which no audit hook sees.
        for owner in (torch, torch.serialization, torch.jit):
            self.divert(owner, "save", 1, "f")
        self.divert(torch._C.ScriptModule, "save", 1, "filename")
        after_import("safetensors", lambda module: self.divert(module, "serialize_file", 1, "filename"))
        sys.addaudithook(self._audit)

    def _moving(self, original: Callable[..., None]) -> Callable[..., None]:
        def move(src: Any, dst: Any, **folders: Any) -> None:
            source = Path(os.fsdecode(src))
            unguarded = any(value is not None for value in folders.values()) or _is_folder(source)
            if unguarded or not (self._old_entry(src) or self._old_entry(dst)):
                original(src, dst, **folders)  # left to the audit hook
                return
            if not source.is_symlink():
                shutil.copyfile(src, dst)  # through `open`, so an old file at either end stays as it is
            elif old := self._old_entry(dst):
                self._stand_in(str(old))
            os.remove(src)  # noqa: PTH107

        return move

    def _linking(self, original: Callable[..., None]) -> Callable[..., None]:
        def link(src: Any, dst: Any, *arguments: Any, **keywords: Any) -> None:
            given = Path(os.fsdecode(dst))
            path = str(Path(os.path.realpath(given.parent), given.name))
            if path not in self.diverted:  # or the script believes that it has removed what is there
                original(src, dst, *arguments, **keywords)
                self.created[path] = None

        return link

    def notes(self) -> dict[str, list[str]]:
        created = [path for path in list(self.created) if os.path.isfile(path)]  # noqa: PTH113
        return {"diverted": list(self.diverted)[:MOST_NOTED], "created": created[:MOST_NOTED]}


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
