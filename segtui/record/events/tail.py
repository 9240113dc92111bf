"""Reads the whole lines that an event file has gained."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from segtui.record.events.lines import LONGEST_LINE, Event, decode


class EventTail:
    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path = path
        self.offset = offset
        self.damaged = 0
        self.torn = False  # the file ends in part of a line

    def events(self, known_size: int = 0) -> Iterator[Event]:
        """NFS may give a stale size until a file is opened, so `known_size` overrules it."""
        try:
            if known_size <= self.offset and self.path.stat().st_size <= self.offset:
                return
            with self.path.open("rb") as file:
                file.seek(self.offset)
                while line := file.readline(LONGEST_LINE):
                    self.torn = not line.endswith(b"\n") and len(line) < LONGEST_LINE
                    if self.torn:
                        return
                    self.offset += len(line)
                    if (event := decode(line)) is None:
                        self.damaged += 1
                        # A torn line has no end, so the whole event written after it is on the same line.
                        event = decode(line[max(line.rfind(b'{"t":'), 0) :])
                    if event is not None:
                        yield event
        except OSError:
            return
