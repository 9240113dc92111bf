"""A job's console output: how it is kept in bounded disk, and read back as harmless text in bounded memory."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections import deque
from collections.abc import Iterator
from pathlib import Path

SEGMENT_BYTES = 8_000_000
LONGEST_LINE = 4000
READ_BYTES = 256_000
CUT = " [segtui: line cut]"

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_BREAK = re.compile(rb"(\r*\n|\r+)")
_UP = b"\x1b[A"
_UPS = re.compile(rb"((?:\x1b\[A)+)")


def clean(text: str) -> str:
    """Text from a user or a job with nothing left that a terminal would act on. Line breaks stay."""
    return _CONTROL.sub("", _ESCAPE.sub("", text)).expandtabs(4)


def spreadsheet_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = clean(text).replace("\n", " ")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def segments(output: Path) -> list[Path]:
    """The start of the output, the part before the current one, and the current one. What lay between is dropped."""
    return [output.with_suffix(".first.log"), output.with_suffix(".previous.log"), output]


class Stamps:
    """When each stretch of the output was printed, as the log writer tells its supervisor through a pipe."""

    ENTRY = struct.Struct("QQd")  # the file's inode, where the stretch ends in it, and the time

    def __init__(self) -> None:
        self._source, self.sink = os.pipe()
        for end in (self._source, self.sink):
            os.set_blocking(end, False)  # when the pipe is full, times are lost and nothing waits
        self._waiting: list[tuple[int, int, float]] = []

    def take(self, inode: int | None, offset: int) -> list[tuple[int, float]]:
        """The ends and times of what has been read from this file."""
        with contextlib.suppress(BlockingIOError):
            self._waiting += self.ENTRY.iter_unpack(os.read(self._source, 4096 * self.ENTRY.size))
        own = [entry for entry in self._waiting if entry[0] == inode]
        self._waiting = [entry for entry in own if entry[1] > offset]
        return [(end, t) for _, end, t in own if end <= offset]


def _level(data: bytes) -> bytes:
    """tqdm goes down a line to draw a nested bar, and back up. So the bar ends no line, and is drawn over."""
    *parts, rest = _UPS.split(data)
    levelled = []
    for part, ups in zip(parts[::2], parts[1::2], strict=True):
        before, down, bar = part.rpartition(b"\n")
        lines = (before + down).rstrip(b"\n")
        levelled += [lines, (before + down)[len(lines) + len(ups) // len(_UP) :], b"\r", bar, b"\r"]
    return b"".join([*levelled, rest])


class OutputTail:
    """Follows `output.log` across rotations. If a flood outruns it, it skips ahead and counts the bytes."""

    def __init__(self, path: Path, *, most_bytes: int = READ_BYTES, longest: int = LONGEST_LINE) -> None:
        self.path = path
        self.skipped = 0
        self.most_bytes, self._longest = most_bytes, longest
        self.taken = 0  # by the latest read
        self._inode: int | None = None
        self._offset = 0
        self._partial = b""

    @property
    def partial(self) -> str:
        """The line that is still being written, such as a progress bar."""
        return self._decode(self._partial.rstrip(b"\r"))

    def read(self) -> list[tuple[str, bool]]:
        """New pieces of text, each with whether it ended its line. One that did not was overwritten by the next."""
        return list(self.pieces())

    def pieces(self) -> Iterator[tuple[str, bool]]:
        """As `read`, but split as they are taken: as a list, megabytes of short lines would take gigabytes."""
        data = self._new_bytes()
        return (piece for at in range(0, len(data), READ_BYTES) for piece in self._split(data[at : at + READ_BYTES]))

    def timed(self, stamps: Stamps | None) -> list[tuple[float | None, str, bool]]:
        """As `read`, but each piece comes after the Unix time at which it was printed, if that is known."""
        data = self._new_bytes()
        timed, start, first = [], 0, self._offset - len(data)
        ends = [(end - first, t) for end, t in stamps.take(self._inode, self._offset)] if stamps else []
        for end, t in [*ends, (len(data), None)]:
            if end > start:
                timed += [(t, *piece) for piece in self._split(data[start:end])]
                start = end
        return timed

    def _split(self, data: bytes) -> list[tuple[str, bool]]:
        *ended, rest = _BREAK.split(self._partial + (_level(data) if _UP in data else data))
        if ended and not rest and not ended[-1].endswith(b"\n"):  # a CR, whose LF may be yet to come
            rest, ended = ended[-2][: self._longest + 1] + b"\r", ended[:-2]
        self._partial = rest[: self._longest + 2]  # a byte more than is shown tells that it was cut
        pieces = ((self._decode(text), end.endswith(b"\n")) for text, end in zip(ended[::2], ended[1::2], strict=True))
        return [(text, whole) for text, whole in pieces if whole or text]

    def _new_bytes(self) -> bytes:
        """The unread end of the output, oldest first, from as many segments as the budget reaches."""
        self.taken = 0
        with contextlib.suppress(OSError):
            stat = self.path.stat()
            if (stat.st_ino, stat.st_size) == (self._inode, self._offset):
                return b""
        parts: list[bytes] = []
        budget, known, skipped = self.most_bytes, (self._inode, self._offset), 0
        newest = True
        for segment in reversed(segments(self.path)):
            with contextlib.suppress(OSError), segment.open("rb") as file:
                stat = os.fstat(file.fileno())
                seen = stat.st_ino == known[0] and stat.st_size >= known[1]
                unread = stat.st_size - (known[1] if seen else 0)
                taken = min(unread, budget)
                file.seek(stat.st_size - taken)
                parts.insert(0, file.read(taken))
                budget, skipped = budget - taken, skipped + unread - taken
                if newest:
                    self._inode, self._offset, newest = stat.st_ino, stat.st_size, False
                if seen:
                    break
        data = b"".join(parts)
        if skipped:
            self.skipped += skipped
            cut = _BREAK.search(data, 0, self._longest)  # start at a whole line, if one is near
            self._partial, data = b"", data[cut.end() if cut else 0 :]
        self.taken = len(data)
        return data

    def _decode(self, raw: bytes) -> str:
        kept = raw if len(raw) <= self._longest else raw[: self._longest - len(CUT)]
        return clean(kept.decode(errors="replace")).rstrip() + ("" if kept is raw else CUT)


class OutputLines:
    """The latest lines of a job's output as a terminal would leave them, for a log view."""

    def __init__(self, path: Path, keep: int = 2000) -> None:
        self._tail = OutputTail(path)
        self._lines: deque[str] = deque(maxlen=keep)

    def poll(self) -> bool:
        """Take in new output, and say whether there was any."""
        before = (self._tail.partial, self._tail.skipped)
        pieces = self._tail.read()
        if skipped := self._tail.skipped - before[1]:
            self._lines.append(f"[segtui: {skipped:,} bytes of output are not shown]")
        self._lines.extend(text for text, whole in pieces if whole)
        return bool(pieces) or before != (self._tail.partial, self._tail.skipped)

    @property
    def lines(self) -> list[str]:
        return [*self._lines, partial] if (partial := self._tail.partial) else list(self._lines)
