"""Finds images that were named on another machine: with backslashes, another letter case or a foreign prefix."""

from __future__ import annotations

import re
from pathlib import Path

from segtui.data.names import fold_name
from segtui.errors import InputError

_SET_IMAGES = "Set images (val_images for held-out data) to the folder that the file names start from."


class ImageFinder:
    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._names: dict[Path, dict[str, Path]] = {}
        self._taken: dict[Path, tuple[str, str]] = {}  # the name that led to a file, and the prefix it lost

    def find(self, file_name: str, source: Path) -> Path:
        name = Path(file_name.strip().replace("\\", "/"))
        # A name keeps all the folders it can: without them, seq1/001.jpg could be taken for another 001.jpg.
        foreign = name.is_absolute() or re.match(r"[A-Za-z]:|~|\.\./", str(name))
        tails = [Path(*name.parts[start:]) for start in range(1, len(name.parts))] if foreign else []
        attempts = ((tail, self._below(folder, tail)) for tail in (name, *tails) for folder in self._folders)
        used, found = next(((tail, found) for tail, found in attempts if found), (name, None))
        if found is None:
            raise InputError(f'{source} names "{file_name}", which is not in {self._folders[0]}.', _SET_IMAGES)
        dropped = fold_name("/".join(name.parts[: len(name.parts) - len(used.parts)]))
        first, first_dropped = self._taken.setdefault(found, (file_name, dropped))
        if dropped != first_dropped:
            raise InputError(f'{source} names "{first}" and "{file_name}", but only {found} is there.', _SET_IMAGES)
        return found

    def _below(self, folder: Path, name: Path) -> Path | None:
        try:
            if (exact := folder / name.expanduser()).is_file():
                return exact
            for part in name.parts:
                if folder not in self._names:
                    self._names[folder] = {fold_name(child.name): child for child in folder.iterdir()}
                folder = self._names[folder][fold_name(part)]
            return folder if folder.is_file() else None
        except (OSError, KeyError, ValueError, RuntimeError):
            return None
