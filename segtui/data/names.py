"""Names of files and classes as people type them."""

from __future__ import annotations

import re
import unicodedata


def tidy_name(name: str) -> str:
    """A class name on one line, without the colour codes, control characters and odd spaces that pasting leaves."""
    return " ".join(re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff]", "", name).split())


def fold_name(name: str) -> str:
    """A name without what differs between keyboards and file systems: case, stray spaces, how accents are stored."""
    return unicodedata.normalize("NFC", name).strip().casefold()
