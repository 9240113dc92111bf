"""Paths as people type them: with `~`, `$VARIABLES` or the backslashes of Windows."""

from __future__ import annotations

import os
import re
from pathlib import Path

_VARIABLE = re.compile(r"(?:^|/)\$\{?([A-Z_][A-Z0-9_]*)\}?(?:/|$)")


def typed_path(text: str, base: Path) -> str:
    """The absolute path that `text` means in the folder `base`. One that exists just as it is written wins."""
    if "\0" in text:  # looking up ~user would raise
        return str(base / text)
    expanded = os.path.expandvars(text)
    for reading in (text, expanded, expanded.replace("\\", "/")):
        path = os.path.normpath(base / os.path.expanduser(reading))  # noqa: PTH111 (an unknown ~user must not raise)
        if os.path.exists(path):  # noqa: PTH110 (nor must a name that is too long)
            break
    return path


def check_spelling(path: str) -> None:
    """Raises ValueError for a path that can't be what was meant, before a folder of that name is made."""
    if os.path.exists(path):  # noqa: PTH110
        return
    if unset := _VARIABLE.search(path):
        raise ValueError(f"the variable {unset[1]} in {path} is not set")
    if re.search(r"[\0\t\n\r\f\x08]", path):
        raise ValueError(f"{path!r} has an escape such as \\t or \\n: write a path with backslashes in single quotes")
