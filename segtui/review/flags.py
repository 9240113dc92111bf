"""Flagged images. Each viewer appends to a file of its own, and the latest word on an image holds."""

from __future__ import annotations

import os
import time

from segtui.errors import InputError
from segtui.record.events.lines import decode, encode
from segtui.record.storage.folder import RunFolder


class Flags:
    def __init__(self, run: RunFolder) -> None:
        self._folder = run.path / "flags"
        self._own = self._folder / f"{os.urandom(6).hex()}.jsonl"
        self._words: dict[str, tuple[float, bool]] = {}
        self.slices: dict[str, int | None] = {}  # of a volume, the one that was in view when it was flagged

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for name, (_, flagged) in self._words.items() if flagged)

    def read(self) -> frozenset[str]:
        """Takes in what every viewer has written."""
        try:
            files = [path for path in self._folder.iterdir() if path.suffix == ".jsonl"]
            lines = [line for path in files for line in path.read_bytes().splitlines()]
        except (FileNotFoundError, NotADirectoryError):
            lines = []
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.", "Check its permissions.") from None
        for event in filter(None, map(decode, lines)):
            name, word, index = event.get("image"), (event["t"], event.get("on") is True), event.get("slice")
            if event["ev"] == "flag" and isinstance(name, str) and word > self._words.get(name, (0, False)):
                self._words[name], self.slices[name] = word, index if isinstance(index, int) else None
        return self.names

    def set(self, name: str, flagged: bool, slice: int | None = None) -> None:
        """If it can't be saved this raises, but the flag holds for as long as this object does."""
        # Another host's clock may be ahead, and what it wrote must still be overruled.
        when = max(time.time(), self._words.get(name, (0, False))[0] + 0.001)
        self._words[name], self.slices[name] = (when, flagged), slice
        event = {"t": when, "ev": "flag", "image": name, "on": flagged} | ({} if slice is None else {"slice": slice})
        try:
            self._folder.mkdir(exist_ok=True)
            with self._own.open("ab") as file:
                file.write(encode(event))
        except OSError as error:
            self._own = self._folder / f"{os.urandom(6).hex()}.jsonl"  # the old one may end in half a line
            raise InputError(
                f"Flags can't be saved in {self._folder}: {error.strerror}.",
                "They last until you leave this run, so export them first.",
            ) from None
