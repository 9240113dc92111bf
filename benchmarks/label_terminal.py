"""`segtui label` in a pseudo-terminal, with a mouse, and with as much of a terminal as it takes to read the screen."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Callable
from pathlib import Path

from segtui.tui.review.view import Layout, View, lay_out

COLUMNS, ROWS = 160, 45
QUIET_S, PATIENCE_S = 0.08, 120

_PART = re.compile(
    r"\x1b\[(\d+);(\d+)H|(\x1b[P_].*?\x1b\\)|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\].*?(?:\x07|\x1b\\)|\x1b[78]|([^\x1b]+)", re.S
)
_REPLIES = {
    "blocks": "\x1b[?62c",
    "sixel": "\x1b[6;20;10t\x1b[?62;4c",
    "kitty": "\x1b[6;20;10t\x1b_Gi=31;OK\x1b\\\x1b[?62c",
}

Cell = tuple[int, int]  # a row and a column of the picture


class Stuck(Exception):
    """The screen did not do what was waited for."""


class Screen:
    def __init__(self, arguments: list[object], graphics: str = "blocks") -> None:
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("TMUX", "COLUMNS", "LINES"))
        }
        environment |= {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LANG": "C.UTF-8"}
        command = [sys.executable, "-m", "segtui", "label", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        os.close(theirs)
        self.bytes, self.last_byte = 0, 0.0
        self._graphics, self._decoder, self._left = graphics, codecs.getincrementaldecoder("utf-8")("replace"), ""
        self._rows, self._at = [[" "] * COLUMNS for _ in range(ROWS)], (0, 0)
        self._written: set[tuple[int, int]] = set()
        self._pictures = 0
        self._corner = 0, 0

    def __enter__(self) -> Screen:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self.type("q")
            self.until(lambda: self.process.poll() is not None)
        self.process.wait()
        os.close(self._ours)

    def hang_up(self) -> None:
        """As a dropped connection does. The descriptor stays, as one that is at its end."""
        with Path(os.devnull).open("r+b") as nothing:
            os.dup2(nothing.fileno(), self._ours)

    def line(self, row: int) -> str:
        return "".join(self._rows[row])

    @property
    def image(self) -> str:
        """The name of the one in view."""
        return found[1] if (found := re.search(r"╮╭ (\S+) ", self.line(2))) else ""

    def place(self, shape: tuple[int, int]) -> Layout:
        """Where an image of this shape lies, as the viewer lays it out within its frame and above its legend."""
        left = self.line(2).index("╮╭") + 3
        layout = lay_out(View(), shape, COLUMNS - left - 2, ROWS - 9, 2)
        self._corner = 3 + layout.places[0][2], left + layout.places[0][1]
        return layout

    def type(self, keys: str) -> None:
        os.write(self._ours, keys.encode())

    def mouse(self, cell: Cell, button: int, end: str = "M") -> None:
        """32 is a move with the left button down, and the end "m" lets go."""
        self._written.clear()
        self._pictures = 0
        self.type(f"\x1b[<{button};{self._corner[1] + cell[1] + 1};{self._corner[0] + cell[0] + 1}{end}")

    def has_drawn(self, cell: Cell) -> bool:
        """Whether anything has been drawn beside it since the mouse last moved."""
        row, column = self._corner[0] + cell[0], self._corner[1] + cell[1]
        near = {(row + down, column + across) for down in (-1, 0, 1) for across in range(-2, 3)}
        return bool(self._pictures or near & self._written)

    def settle(self, status: str = "● ready", quiet_s: float = QUIET_S) -> None:
        """Until the heading says so, and nothing more comes."""
        self.until(lambda: status in self.line(0) and time.monotonic() - self.last_byte > quiet_s)

    def until(self, condition: Callable[[], object], patience_s: float = PATIENCE_S) -> None:
        deadline = time.monotonic() + patience_s
        while not condition():
            if time.monotonic() > deadline:
                raise Stuck("\n".join(["The screen is stuck at:", *map(self.line, range(ROWS))]))
            if select.select([self._ours], [], [], 0.01)[0]:
                self._take(os.read(self._ours, 1 << 20))

    def _take(self, data: bytes) -> None:
        if not data:
            raise ConnectionError("The terminal has closed.")
        self.bytes, self.last_byte = self.bytes + len(data), time.monotonic()
        text, end = self._left + self._decoder.decode(data), 0
        while part := _PART.match(text, end):
            end = part.end()
            if part[0] == "\x1b[c":
                self.type(_REPLIES[self._graphics])
            elif part[1]:
                self._at = int(part[1]) - 1, int(part[2]) - 1
            elif part[3]:
                self._pictures += 1
            elif part[4]:
                row, start = self._at
                cells = part[4][: max(COLUMNS - start, 0)]
                self._rows[row][start : start + len(cells)] = cells
                self._written.update((row, start + place) for place in range(len(cells)))
                self._at = row, start + len(cells)
        self._left = text[end:]


def is_written(labels: Path) -> bool:
    """Whether the masks have every edit."""
    return not any(labels.glob(".segtui/label/edits/**/*.edit"))
