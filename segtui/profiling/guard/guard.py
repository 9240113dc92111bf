"""Chooses a guard that this machine really enforces, and gives one run of a script its scratch folders."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from segtui.errors import InputError, Unconfirmed
from segtui.profiling.guard import confine
from segtui.units import format_bytes

# overlay: the script sees its own changes, and nobody else does. read-only: the kernel refuses them.
GuardKind = Literal["overlay", "read-only", "off"]

_WRITES = 'echo changed > "$1"; shift; for folder; do touch -c "$folder" || exit; done'


class Guard:
    """`mirrors` receive the script's changes, each under the whole path of the file that it stands for."""

    def __init__(self, kind: GuardKind, scratch: list[Path], writable: Sequence[Path]) -> None:
        self.kind, self._scratch = kind, scratch
        self.mirrors = [folder / "files" for folder in scratch]
        self._temporary = scratch[0] / "tmp"
        self._temporary.mkdir()
        self._writable = [folder.resolve() for folder in writable]
        if kind != "overlay":
            self._writable += [scratch[0], *filter(os.path.exists, confine.KERNEL_FOLDERS)]
        self._room = shutil.disk_usage(scratch[0]).free

    def command(self, command: Sequence[str]) -> list[str]:
        if self.kind == "off":
            return list(command)
        plan = json.dumps({"kind": self.kind, "scratch": self._scratch, "writable": self._writable}, default=str)
        return [sys.executable, "-I", "-S", confine.__file__, plan, *command]

    @property
    def environment(self) -> dict[str, str]:
        """Where nothing else can be written, libraries and compilers still need a place for their temporary files."""
        return dict.fromkeys(("TMPDIR", "TRITON_CACHE_DIR"), str(self._temporary)) if self.kind == "read-only" else {}

    @property
    def stand_ins(self) -> dict[str, Any] | None:
        """The arguments of `inject.stand_ins.StandIns`, which an overlay makes needless."""
        if self.kind == "overlay":
            return None
        writable = list(map(str, self._writable))
        return {"mirror": str(self.mirrors[0]), "writable": writable, "new_files_too": self.kind == "read-only"}

    def require_room(self) -> None:
        if shutil.disk_usage(self._scratch[0]).free < self._room / 2:
            raise InputError(
                f"The script's changes took over {format_bytes(self._room // 2)} of scratch space, so it was ended.",
                "A file that it opens for writing is copied whole, and numpy.memmap opens one so by default: "
                "give that the mode r. Or set TMPDIR to a larger disk.",
            )


@contextlib.contextmanager
def guarded(kind: GuardKind, writable: Sequence[Path] = ()) -> Iterator[Guard]:
    """The scratch folders are on this machine's own disk, as an overlay can't keep its changes on NFS."""
    places = (
        [None, confine.SHARED_MEMORY] if kind == "overlay" and os.access(confine.SHARED_MEMORY, os.W_OK) else [None]
    )
    with contextlib.ExitStack() as stack:
        made = [tempfile.TemporaryDirectory(prefix="segtui-", dir=each, ignore_cleanup_errors=True) for each in places]
        yield Guard(kind, [Path(stack.enter_context(folder)).resolve() for folder in made], writable)


@functools.cache
def _holds(kind: GuardKind, cwd: Path) -> bool:
    """Whether a file survives being written over under this guard, and an overlay covers the usual folders."""
    folders = (cwd, Path(tempfile.gettempdir()), confine.SHARED_MEMORY) if kind == "overlay" else ()
    usual = [str(folder) for folder in folders if os.access(folder, os.W_OK)]
    with guarded(kind) as guard, tempfile.NamedTemporaryFile() as victim:
        command = guard.command(["/bin/sh", "-c", _WRITES, "sh", victim.name, *usual])
        done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        return done.returncode == 0 and victim.read() == b""


def choose_guard(wanted: GuardKind | Literal["auto"], cwd: Path) -> GuardKind:
    kinds: tuple[GuardKind, ...] = ("overlay", "read-only") if wanted == "auto" else (wanted,)
    if kind := next((kind for kind in kinds if kind == "off" or _holds(kind, cwd)), None):
        return kind
    if wanted != "auto":
        raise InputError(f"This machine can't give the {wanted} guard in {cwd}.", "Leave out guard.")
    raise Unconfirmed(
        "This machine can't guard your files during a probe, so the script may overwrite what it saved before.",
        "Give the script another output folder, and go on with --set guard=off.",
        {"guard": "off"},
    )
