"""Names of files and classes as people type them."""

from __future__ import annotations

import unicodedata


def fold_name(name: str) -> str:
    """A name without what differs between keyboards and file systems: case, stray spaces, how accents are stored."""
    return unicodedata.normalize("NFC", name).strip().casefold()
