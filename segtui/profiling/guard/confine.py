"""Confines its own process and then becomes the command: `python -I -S confine.py PLAN PROGRAM ARGUMENT...`.

PLAN is JSON: the `kind` of guard, the `scratch` folders, and the folders that stay `writable`. This is a program of its
own because a confinement can't be undone, and because a process with threads can't enter a user namespace.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import signal
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")
KERNEL_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))

# From the kernel's headers. System calls this recent have the same number on every processor.
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
AT_FDCWD, AT_RECURSIVE = -100, 0x8000
MOUNT_SETATTR, LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 442, 444, 445, 446
PR_SET_NO_NEW_PRIVS = 38
LANDLOCK_CHANGES = sum(1 << bit for bit in (1, *range(4, 15)))  # the rights to write, remove, create, move and truncate


def _libc(function: str, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := int(getattr(ctypes.CDLL(None, use_errno=True), function)(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _held(path: Path, opened: contextlib.ExitStack) -> str:
    """A name for `path` that still leads there once it is mounted over, and that holds no comma or colon."""
    opened.callback(os.close, handle := os.open(path, os.O_PATH))
    return f"/proc/self/fd/{handle}"


def _mount_points() -> set[Path]:
    names = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), name))) for name in names}


def _sockets() -> set[Path]:
    """Those with a name, such as the ones behind user look-ups and NVIDIA's MPS. An overlay would cut them off."""
    names = re.findall(rb"^\S+ \S+ \S+ \S+ \S+ \S+ +\d+ (/.*)$", Path("/proc/net/unix").read_bytes(), re.MULTILINE)
    return {Path(os.fsdecode(name)) for name in names}


def _whole_folders(folder: Path, holding_mounts: set[Path]) -> Iterator[Path]:
    """The largest writable folders with no mount inside them, as only those can lie under an overlay."""
    with contextlib.suppress(OSError):
        if folder in holding_mounts:
            for child in folder.iterdir():
                if child not in KERNEL_FOLDERS and not child.is_symlink() and os.path.isdir(child):  # noqa: PTH112
                    yield from _whole_folders(child, holding_mounts)
        elif not os.statvfs(folder).f_flag & os.ST_RDONLY:
            yield folder


def _set_read_only(path: Path, read_only: bool, flags: int = 0) -> None:
    change = struct.pack("4Q", read_only, not read_only, 0, 0)
    _libc("syscall", MOUNT_SETATTR, AT_FDCWD, bytes(path), flags, change, len(change))


def _own_mounts() -> str:
    """Enter a mount namespace that nothing leaves. Returns the overlay options that our privileges allow."""
    user, group = os.geteuid(), os.getegid()
    _libc("unshare", CLONE_NEWNS | (CLONE_NEWUSER if user else 0))
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    _libc("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    return "volatile," + ("userxattr" if user else "redirect_dir=on,metacopy=off")


def _is_writable_and_holds_no_files(mount: Path) -> bool:
    of_the_kernel = any(map(mount.is_relative_to, KERNEL_FOLDERS)) and not mount.is_relative_to(SHARED_MEMORY)
    return of_the_kernel and os.access(mount, os.R_OK) and not os.statvfs(mount).f_flag & os.ST_RDONLY


def overlay(scratch: list[Path], writable: list[Path], command: tuple[str, ...]) -> None:
    """Every mount becomes read-only, under overlays that take the changes. What no overlay covers can't be written."""
    here, options, mounts = Path.cwd(), _own_mounts(), _mount_points()
    holding_mounts = {above for mount in mounts for above in mount.parents}
    folders = [*_whole_folders(Path("/"), holding_mounts), *_whole_folders(SHARED_MEMORY, holding_mounts)]
    opened_up = [each for each in mounts if _is_writable_and_holds_no_files(each)]
    # A user namespace can't copy a folder that another user owns, so those above the likely places are made beforehand.
    for place in (str(here), *(word.rpartition("=")[2] for word in (*command, *os.environ.values()))):
        above = Path(os.path.realpath(place)).parents if place.startswith("/") else ()
        with contextlib.suppress(OSError, StopIteration):
            existing = next(folder for folder in above if folder.is_dir())
            (scratch[0] / "files" / existing.relative_to("/")).mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as opened:
        roots = [_held(each, opened) for each in scratch]
        through = {}
        for path in (*writable, *_sockets()):
            with contextlib.suppress(OSError):
                through[path] = _held(path, opened)
        for number, folder in enumerate(folders):
            root = roots[-1] if folder.is_relative_to(SHARED_MEMORY) else roots[0]  # loaders need it to be in RAM
            upper, work = Path(root, "files", folder.relative_to("/")), Path(root, "work", str(number))
            with contextlib.suppress(OSError), contextlib.ExitStack() as layers:
                upper.mkdir(parents=True, exist_ok=True)
                upper.chmod(folder.stat().st_mode | 0o700)
                work.mkdir(parents=True)
                lower, top = _held(folder, layers), _held(upper, layers)
                settings = f"lowerdir={lower},upperdir={top},workdir={work},{options}"
                _libc("mount", b"segtui", bytes(folder), b"overlay", 0, settings.encode())
                opened_up.append(folder)
        for path, original in through.items():
            with contextlib.suppress(OSError):
                _libc("mount", original.encode(), bytes(path), None, MS_BIND, None)
                opened_up += [path] if path in writable else []
    _set_read_only(Path("/"), True, AT_RECURSIVE)
    for path in opened_up:
        with contextlib.suppress(OSError):
            _set_read_only(path, False)
    os.chdir(here)


def landlock(writable: list[Path]) -> None:
    """No file can be changed or made outside `writable`. Before Linux 6.2 this fails, as truncating can't be barred."""
    ruleset = _libc("syscall", LANDLOCK_CREATE_RULESET, struct.pack("Q", LANDLOCK_CHANGES), 8, 0)
    for folder in writable:
        beneath = struct.pack("=Qi", LANDLOCK_CHANGES, os.open(folder, os.O_PATH))
        _libc("syscall", LANDLOCK_ADD_RULE, ruleset, 1, beneath, 0)
    _libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _libc("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)


def sandbox_exec(writable: list[Path]) -> list[str]:
    """The same for macOS, as words to put before the command."""
    allowed = " ".join(f"(subpath {json.dumps(str(folder), ensure_ascii=False)})" for folder in writable)
    rules = f"(version 1) (allow default) (deny file-write*) (allow file-write* {allowed})"
    return ["/usr/bin/sandbox-exec", "-p", rules]


def main(plan: str, *command: str) -> None:
    order = json.loads(plan)
    scratch, writable = ([Path(each) for each in order[key]] for key in ("scratch", "writable"))
    try:
        if order["kind"] == "overlay":
            overlay(scratch, writable, command)
        elif sys.platform == "darwin":
            command = (*sandbox_exec(writable), *command)
        else:
            landlock(writable)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which the command would inherit
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"segtui: can't start {command[0]} under the {order['kind']} guard: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
