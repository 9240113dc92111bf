"""Standard streams that are closed, or whose reader leaves early as `head` does. Neither changes the exit code."""

from __future__ import annotations

import io
import os
import stat
import sys
from typing import Any


class _Pipe(io.FileIO):
    reader_gone = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except (BrokenPipeError, ConnectionResetError):
            self.reader_gone = True
            return len(data)


def _has_reader(file: int) -> bool:
    """Some shells, and programs that start us, make their pipes from sockets."""
    return stat.S_IFMT(os.fstat(file).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)


def prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed, as by `<&-`. In this order each gets its usual number.
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
            if stream is getattr(sys, f"__{name}__") and _has_reader(stream.fileno()):
                pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
                setattr(sys, name, io.TextIOWrapper(pipe, stream.encoding, "replace", line_buffering=name == "stderr"))


def reader_gone() -> bool:
    """Whether a write to standard output has found that nobody reads it any more."""
    pipe = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return isinstance(pipe, _Pipe) and pipe.reader_gone
