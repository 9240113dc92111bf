"""Completes a file's name as it is typed."""

from __future__ import annotations

import asyncio
import itertools
import os

from textual.suggester import Suggester

MOST_ENTRIES = 5000  # a dataset's folder may hold millions


def complete_path(typed: str) -> str | None:
    """The first name that begins so, with a slash if it is a folder. Hidden ones only when a dot was typed."""
    folder, start = os.path.split(typed)
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:  # noqa: PTH111 (an unknown ~user must not raise)
            names = [
                entry.name + "/" * entry.is_dir()
                for entry in itertools.islice(entries, MOST_ENTRIES)
                if entry.name.startswith(start) and entry.name.isprintable() and (start or entry.name[0] != ".")
            ]
    except (OSError, ValueError):
        return None
    return typed + min(names, key=lambda name: name.rstrip("/"))[len(start) :] if names else None


class PathSuggester(Suggester):
    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)

    async def get_suggestion(self, value: str) -> str | None:
        return await asyncio.to_thread(complete_path, value)
