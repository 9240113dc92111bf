"""The environment of a user's command: `segtui.log` to import, and the hooks."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from segtui.inject import FOLDER_VARIABLE, IN_PYTHON_VARIABLE
from segtui.record.storage.folder import cache_folder

PACKAGE = Path(__file__).resolve().parents[2]
SITE = str(PACKAGE / "inject" / "site")


def _importable() -> list[str]:
    """A folder that holds segtui and nothing else, so that `segtui.log` works in the command's own Python."""
    folder = cache_folder() / "importable" / hashlib.sha256(bytes(PACKAGE)).hexdigest()[:12]
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "segtui").symlink_to(PACKAGE)
    return [str(folder)] if (folder / "segtui").exists() else []


def command_environment(inherited: Mapping[str, str], device: str, hooks: Path | None) -> dict[str, str]:
    """`hooks` is the folder for the hooks' reports, or None to leave them out."""
    environment = {
        name: value for name, value in inherited.items() if name not in (FOLDER_VARIABLE, IN_PYTHON_VARIABLE)
    }
    path = [inherited.get("PYTHONPATH"), *_importable()]
    if hooks:
        path, environment[FOLDER_VARIABLE] = [SITE, *path], str(hooks)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    environment["PAGER"] = environment["GIT_PAGER"] = "cat"  # it has a console, but nobody to press a key
    kind, _, index = device.partition(":")
    if kind == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    elif index:
        visible = inherited.get("CUDA_VISIBLE_DEVICES", "").split(",")
        environment["CUDA_VISIBLE_DEVICES"] = visible[int(index)] if visible[int(index) :] and visible[0] else index
    return environment
