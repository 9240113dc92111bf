"""Paths with marks, such as `{case}/organs/{class}.nii.gz`, by which a user names a dataset's layout."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

MOST_MARKS = 4  # in one folder or file name. The ways to read a name multiply with each.

_MARK = re.compile(r"(\{[A-Za-z_]\w*\}|\*)")


def has_marks(text: str | Path) -> bool:
    return _MARK.search(str(text)) is not None


def mark_names(pattern: str | Path) -> list[str]:
    """In order, each once. A star has no name."""
    return list(dict.fromkeys(mark[1:-1].lower() for mark in _MARK.findall(str(pattern)) if mark != "*"))


def plain_length(pattern: Path) -> int:
    """Of its text outside the marks, and without the file's ending."""
    return len(re.sub(r"(\.nii)?\.\w*$", "", _MARK.sub("", str(pattern))))


def check_pattern(pattern: Path) -> None:
    """Raises ValueError for one that no file can match in a way that is clear."""
    for part in pattern.parts:
        pieces = _MARK.split(part)
        if "**" in part:
            raise ValueError("a star stands for part of one name, so write one for each folder, as in */*/{case}.png")
        if "" in pieces[2:-1:2]:
            raise ValueError(f"{part} has two marks side by side, so nothing says where the first one ends")
        if len(pieces) // 2 > MOST_MARKS:
            raise ValueError(f"{part} has {len(pieces) // 2} marks, and one name may have {MOST_MARKS}")
    if not set(mark_names(pattern)) - {"class", "channel", "split"}:
        raise ValueError(f"{pattern} needs {{case}} where the name of each case stands, as in {{case}}/image.png")


def readings(part: str, name: str, known: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Each way in which a folder or file name fits one part of a pattern, with the longest first value first.

    A mark that is `known` must have that value again. Letter case and the way accents are stored do not count.
    """
    part, name = (unicodedata.normalize("NFC", text) for text in (part, name))
    return _fit(_MARK.split(part), name, dict(known))


def _fit(pieces: Sequence[str], text: str, known: dict[str, str]) -> Iterator[dict[str, str]]:
    """The pieces are plain text and marks by turns."""
    if text[: len(pieces[0])].casefold() != pieces[0].casefold():
        return
    text = text[len(pieces[0]) :]
    if len(pieces) == 1:
        if not text:
            yield known
        return
    name, rest = pieces[1][1:-1].lower(), pieces[2:]
    if name in known:
        yield from _fit([known[name] + rest[0], *rest[1:]], text, known)
        return
    for end in range(len(text) - len(rest[0]), 0 if name else -1, -1):
        if text[end : end + len(rest[0])].casefold() == rest[0].casefold():
            yield from _fit(rest, text[end:], known | {name: text[:end]} if name else known)
