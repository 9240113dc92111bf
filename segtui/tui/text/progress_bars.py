"""A job's progress bars in its log: short thin lines, so that they do not drown the text around them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rich.segment import Segment

from segtui.tui.text.styled import ACCENT, FAINT, Line

CELLS = 16
LOOKED_BACK = 400  # lines

_TQDM = re.compile(r"(\d{1,3})%\s*\|[ #0-9█▏▎▍▌▋▊▉]+\|")
_RULED = re.compile(r"[━╸╺─]{5,}")  # rich, Keras and ultralytics
_DRAWN = re.compile(r"(━+)|(─+)")
_PADDING = re.compile(r" {4,}")


def narrowed(text: str, width: int) -> str:
    """A bar drawn for a wider terminal is shrunk, so that the figures after it stay in view."""
    if found := _TQDM.search(text):
        before, after, share = f"{text[: found.start()]}{found[1]}% ", text[found.end() :], int(found[1]) / 100
    elif (found := _RULED.search(text)) and "━" in found[0] and text.strip() != found[0]:
        before, after = text[: found.start()], text[found.end() :]
        share = 1 - found[0].count("─") / len(found[0])
    else:
        return text
    if len(before) + CELLS + len(after) > width:
        before = _PADDING.sub("  ", before)
    cells = max(min(width - len(before) - len(after.rstrip()), CELLS), 3)
    done = round(min(share, 1) * cells)
    return before + "━" * done + "─" * (cells - done) + after


def with_bar_coloured(text: str) -> Line:
    parts = _DRAWN.split(text)
    return [Segment(part, (None, ACCENT, FAINT)[index % 3]) for index, part in enumerate(parts) if part]


def _progress(text: str) -> tuple[str, int] | None:
    return (text[: found.start()].strip(), int(found[1])) if (found := _TQDM.search(text)) else None


def latest_drawings(lines: Sequence[str], count: int) -> list[str]:
    """The last `count` lines. Of a bar that was drawn on line after line, as in a pipe, only the latest is kept."""
    kept: list[str] = []
    later = None
    for text in reversed(lines[-max(LOOKED_BACK, count) :]):
        bar = _progress(text)
        # A full bar before another is the end of an earlier pass, and has figures of its own.
        redrawn = bar and later and bar[0] == later[0] and (bar[1] < later[1] or bar[1] == later[1] < 100)
        if later and not text.strip():
            continue
        if not redrawn:
            kept.append(text)
        later = bar
        if len(kept) == count:
            break
    return kept[::-1]
