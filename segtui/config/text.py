"""Text files as people save them: UTF-8 with or without a BOM, UTF-16, UTF-32, Windows-1252, any line ending."""

from __future__ import annotations

import codecs
from pathlib import Path

from segtui.errors import InputError
from segtui.units import format_bytes

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def _encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return (encoding,)
    if b"\0" in data[:2]:  # these files start with ASCII, whose other byte is 0 in UTF-16
        return ("utf-16-be" if data[0] == 0 else "utf-16-le",)
    return ("utf-8", "cp1252")


def decode_text(data: bytes, where: str) -> str:
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding).lstrip("\ufeff").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    raise InputError(f"{where} is not a text file.", "Save it as UTF-8.")


def read_text(path: Path, most_bytes: int) -> str:
    """The file's text with LF line endings. A larger file than `most_bytes` is refused unread."""
    try:
        if path.stat().st_size <= most_bytes:
            with path.open("rb") as file:
                if len(data := file.read(most_bytes + 1)) <= most_bytes:  # a device or pipe states no size
                    return decode_text(data, str(path))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    raise InputError(f"{path} is larger than {format_bytes(most_bytes)}, the limit for such a file.")
