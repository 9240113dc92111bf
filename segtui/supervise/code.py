"""Records which code a run used: the git commit, the diff of tracked files, and a digest of the script.

git is asked by a process of its own beside the job, so that a large repository never delays a launch. Only commands
that read are used: `git diff` and `git status` would rewrite the index.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import IO

from segtui.record.events.writer import EventWriter
from segtui.record.secrets.marks import redact
from segtui.record.storage.files import atomic_write

DIFF_FILE = "code.diff"
MOST_DIFF_BYTES, MOST_FILE_BYTES = 1_000_000, 200_000
MOST_SCRIPT_BYTES = 10_000_000
GIT_S, LAST_WAIT_S = 60, 5

_RECORDER = "import sys; sys.path.append(sys.argv[1]); from segtui.supervise.code import *; record(*sys.argv[2:])"
_GIT = ("git", "-c", "core.fsmonitor=false", "-c", "diff.autoRefreshIndex=false")
_READ_ONLY = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}
# Comparing a file of Git LFS would copy it into the repository.
_DIFF = ("diff-index", "--patch", "--full-index", "--submodule=diff", "HEAD", "--", ".", ":(exclude,attr:filter=lfs)")
_HOLDS_SECRETS = re.compile(
    rb"/(?:\.env[\w.-]*|[\w.-]*\.(?:env|pem|key|p12)|\.(?:netrc|pgpass|pypirc|npmrc)|id_[a-z0-9]+"
    rb'|[\w.-]*(?:secret|credential|password)s?(?:\.\w+)?|\.?(?:\w+_)?token(?:\.txt)?)"?$',
    re.IGNORECASE,
)
_SOURCE_CODE = re.compile(rb'\.(?:py|ipynb|pyx|c|cc|cpp|cu|h|js|ts|rs|go|jl)"?$')


def script_of(command: list[str] | str, cwd: Path) -> Path | None:
    """The first script that a command names."""
    with contextlib.suppress(ValueError):
        words = shlex.split(command) if isinstance(command, str) else command
        named = (cwd / word for word in words if word.endswith((".py", ".sh")))
        return next(filter(os.path.isfile, named), None)
    return None


def _repository(folder: Path) -> Path | None:
    folder = Path(os.path.realpath(folder))
    return next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), None)  # noqa: PTH110


def start_recorder(attempt: Path, cwd: Path, script: Path | None, writer: EventWriter) -> Popen[bytes] | None:
    """For the supervisor. The repository is that of the script, or else that of the folder that the job runs in."""
    with contextlib.suppress(OSError):
        if script and script.stat().st_size <= MOST_SCRIPT_BYTES:
            writer.emit("info", code={"script_sha256": hashlib.sha256(script.read_bytes()).hexdigest()})
    if repository := (script and _repository(script)) or _repository(cwd):
        arguments = map(str, (Path(__file__).parents[2], repository, attempt))
        command = [sys.executable, "-I", "-S", "-c", _RECORDER, *arguments]
        with contextlib.suppress(OSError):
            return Popen(command, stdin=DEVNULL, start_new_session=True)
    return None


def await_recorder(recorder: Popen[bytes]) -> None:
    try:
        recorder.wait(LAST_WAIT_S)
    except TimeoutExpired:
        os.killpg(recorder.pid, signal.SIGKILL)


def _file_diffs(patch: IO[bytes]) -> Iterator[tuple[bytes, bytes | None]]:
    """Each file's heading and its whole diff, or None for one that is too large. Memory stays bounded."""
    lines: list[bytes] = []
    heading, size = b"", 0
    while line := patch.readline(MOST_FILE_BYTES):
        if line.startswith(b"diff --git ") and heading:
            yield heading, b"".join(lines) if size <= MOST_FILE_BYTES else None
            heading, lines, size = b"", [], 0
        # The `index` line names the file's content before and after, so the heading alone identifies the change.
        if not heading or line.startswith((b"index ", b"new mode ", b"Submodule ")):
            heading += line
        size += len(line)
        if size <= MOST_FILE_BYTES:
            lines.append(line)
    if heading:
        yield heading, b"".join(lines) if size <= MOST_FILE_BYTES else None


def _kept(heading: bytes, diff: bytes | None, room: int) -> bytes:
    title = heading.partition(b"\n")[0]
    if _HOLDS_SECRETS.search(title):
        return b"# Left out, as it may hold secrets: " + title + b"\n"
    if diff is None or len(diff) > room:
        return b"# Left out for its size: " + title + b"\n" if room > 0 else b""
    text = diff.decode(errors="surrogateescape")
    text = redact(text, source_code=bool(_SOURCE_CODE.search(title)))
    return text.encode(errors="surrogateescape")


def _git(repository: str, *arguments: str) -> Popen[bytes]:
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    return Popen([*_GIT, *arguments], cwd=repository, env=environment | _READ_ONLY, stdout=PIPE)


def _changes(repository: str, attempt: Path) -> dict[str, object]:
    digest, kept = hashlib.sha256(), bytearray()
    with _git(repository, *_DIFF) as git:
        assert git.stdout
        for heading, diff in _file_diffs(git.stdout):
            digest.update(heading)
            kept += _kept(heading, diff, MOST_DIFF_BYTES - len(kept))
    if git.returncode or not kept:
        return {"dirty": None if git.returncode else False}
    with atomic_write(attempt / DIFF_FILE, sync=False, private=True) as file:
        file.write(kept)
    return {"dirty": True, "diff_sha256": digest.hexdigest(), "diff": f"ranks/{attempt.name}/{DIFF_FILE}"}


def record(repository: str, attempt: str) -> None:
    """The recording process. What git can't tell stays unknown, and its complaint is in the supervisor's log."""
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(GIT_S)
    writer = EventWriter(Path(attempt, "code.jsonl"))
    with contextlib.suppress(OSError):
        if commit := _git(repository, "rev-parse", "--verify", "--quiet", "HEAD").communicate()[0].decode().strip():
            writer.emit("info", code={"commit": commit})
            writer.flush()
            writer.emit("info", code=_changes(repository, Path(attempt)))
    writer.close()
