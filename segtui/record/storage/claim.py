"""One owner at a time for whatever processes may race over: the queue, a resume, an output folder.

A claim is a folder with a file in it that names the owner. It is built under another name and then renamed, which is
atomic on NFS too, and fails while the folder holds a file. To take over from a dead owner, that owner's file is deleted
by its own unique name, so two processes that both do so can't delete each other's.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from segtui.errors import InputError
from segtui.record.storage.files import read_json, temporary_name
from segtui.record.storage.identity import Identity

HEARTBEAT_S = 15
SILENCE_S = 120  # of an owner on another host, whose process can't be seen from here
RETRY_S = 0.05


@dataclass(frozen=True)
class Owner:
    name: str  # for messages, such as the id of a run
    process: Identity
    group: str | None = None  # owners of one group share the claim, as the ranks of a run do


class Taken(InputError):
    def __init__(self, path: Path, owner: Owner) -> None:
        super().__init__(f"{path} is held by {owner.name} (process {owner.process.pid} on {owner.process.host}).")
        self.owner = owner


def _living_owners(path: Path, now: float) -> list[Owner]:
    """Deletes the files of dead ones. `now` is by the file system's clock, as the heartbeats are."""
    owners = []
    with contextlib.suppress(FileNotFoundError):
        for file in list(path.iterdir()):
            with contextlib.suppress(FileNotFoundError):
                try:
                    stored = read_json(file) or {}
                    owner = Owner(stored["name"], Identity(**stored["process"]), stored["group"])
                except (KeyError, TypeError):  # not an owner's, or cut short by a power failure
                    file.unlink()
                    continue
                alive = owner.process.alive()
                if alive or (alive is None and now - file.stat().st_mtime < SILENCE_S):
                    owners.append(owner)
                else:
                    file.unlink()
    return owners


def _take(path: Path, me: Owner, file: Path) -> Owner | None:
    """Move our file into the claim, or return the owner that is in the way."""
    while True:
        try:
            file.parent.rename(path)
            return None
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        file.touch()
        now = file.stat().st_mtime
        owners = _living_owners(path, now)
        if rivals := [owner for owner in owners if me.group is None or owner.group != me.group]:
            return rivals[0]
        with contextlib.suppress(OSError):
            path.rmdir()  # only if it is empty; not every file system renames over an empty folder
        with contextlib.suppress(FileNotFoundError):
            if owners:
                joined = file.rename(path / file.name)
                # Our group may have left, and another come, since we looked.
                if all(owner.group == me.group for owner in _living_owners(path, now)):
                    return None
                joined.rename(file)


def _beat(file: Path, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_S):
        with contextlib.suppress(OSError):
            os.utime(file)


@contextlib.contextmanager
def claim(path: Path, name: str, *, group: str | None = None, wait_s: float = 0) -> Iterator[None]:
    """Hold `path` for the length of the block. Raises `Taken` if a living owner keeps it for `wait_s`."""
    process = Identity.of(os.getpid())
    assert process
    me, draft, released = Owner(name, process, group), temporary_name(path), threading.Event()
    file = draft / f"{os.urandom(8).hex()}.owner"
    deadline = time.monotonic() + wait_s
    try:
        draft.mkdir(parents=True)
        file.write_text(json.dumps(asdict(me)))
        while rival := _take(path, me, file):
            if time.monotonic() >= deadline:
                raise Taken(path, rival)
            time.sleep(RETRY_S)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    threading.Thread(target=_beat, args=(path / file.name, released), name="segtui-claim", daemon=True).start()
    try:
        yield
    finally:
        released.set()
        with contextlib.suppress(OSError):
            if os.getpid() == process.pid:  # a forked child that unwinds must leave it to us
                (path / file.name).unlink()
                path.rmdir()
