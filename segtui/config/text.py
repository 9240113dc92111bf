"""Text files as people save them: UTF-8 with or without a BOM, UTF-16, UTF-32, Windows-1252, any line ending."""

from __future__ import annotations

import math
from pathlib import Path

from segtui.errors import InputError
from segtui.units import format_bytes

# The lowest rank that can read a file wins. The library's own favourite takes some short UTF-8 files for Chinese.
_RANKS = {"utf_32": 0, "utf_16": 1, "utf_8": 2, "cp1252": 3, "utf_16_le": 4, "utf_16_be": 4}


def decode_text(data: bytes, where: str) -> str:
    """The text with LF line endings."""
    from charset_normalizer import from_bytes  # only a command that reads such a file pays for the import

    # With no threshold, a file full of symbols (such as regular expressions) is still text.
    readings = from_bytes(data, cp_isolation=list(_RANKS), threshold=math.inf, preemptive_behaviour=False)
    for reading in sorted(readings, key=lambda reading: _RANKS[reading.encoding]):
        if "\0" not in (text := str(reading)):
            return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{where} is not a text file.", "Save it as UTF-8.")


def read_bytes(path: Path, most_bytes: int) -> bytes:
    """A larger file than `most_bytes` is refused unread. For JSON, `json.loads` finds the encoding by itself."""
    try:
        if path.stat().st_size <= most_bytes:
            with path.open("rb") as file:
                if len(data := file.read(most_bytes + 1)) <= most_bytes:  # a device or pipe states no size
                    return data
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    raise InputError(f"{path} is larger than {format_bytes(most_bytes)}, the limit for such a file.")


def read_text(path: Path, most_bytes: int) -> str:
    return decode_text(read_bytes(path, most_bytes), str(path))
