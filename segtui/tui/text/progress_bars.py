"""A job's progress bars in its log: short thin lines, so that they do not drown the text around them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from rich.segment import Segment

from segtui.tui.text.styled import Line
from segtui.tui.text.styles import ACCENT, FAINT

CELLS = 16
LOOKED_BACK = 400  # lines

_TQDM = re.compile(r"(?<=\d%)\s*\|[ #0-9█▏▎▍▌▋▊▉]+\|")
_RULED = re.compile(r"[━╸╺─]{5,}")  # rich, Keras and ultralytics
_PERCENT = re.compile(r"(\d{1,3})%\s*$")
_COUNT = re.compile(r" *(\d{1,12})/(\d{1,12})\b")
_FIGURE = re.compile(r"\b([A-Za-z][\w/]{0,60})(?:=|: )-?\d")
_MESSAGE = re.compile(r"\]\s*\S|[A-Za-z]{3} [A-Za-z]{2}| {12}\S")  # printed onto the end of a bar
_DRAWN = re.compile(r"(━+)|(─+)")
_PADDING = re.compile(r" {4,}")


@dataclass(frozen=True)
class _Bar:
    before: str
    after: str
    share: float
    loop: tuple[str, str]  # its description and its total

    @property
    def figures(self) -> set[str]:
        return set(_FIGURE.findall(self.after))

    def is_outdated_by(self, later: _Bar) -> bool:
        """A full bar with figures is the result of its pass, and only a number in its description can name that."""
        if _MESSAGE.search(self.after):
            return False
        numbered = any(map(str.isdigit, self.loop[0]))
        return self.share < 1 or not self.figures or (numbered and self.figures <= later.figures)


@lru_cache(maxsize=LOOKED_BACK)
def _bar(text: str) -> _Bar | None:
    """How far a bar is comes from the numbers beside it, as the log has lost its colours."""
    if not (found := _TQDM.search(text) or _RULED.search(text)):
        return None
    before, after = text[: found.start()].rstrip(), text[found.end() :].rstrip()
    percent = _PERCENT.search(before) or _PERCENT.match(after[:5].strip())
    count = _COUNT.match(after) or _COUNT.fullmatch(before)
    if percent:
        share = int(percent[1]) / 100
    elif count:
        share = int(count[1]) / max(int(count[2]), 1)
    else:
        return None
    description = "" if _COUNT.fullmatch(before) else _PERCENT.sub("", before).strip()
    return _Bar(before and f"{before} ", after, min(share, 1), (description, count[2] if count else ""))


def narrowed(text: str, width: int) -> str:
    """A bar drawn for a wider terminal is shrunk, so that the figures after it stay in view."""
    if (bar := _bar(text)) is None:
        return text
    before, after = bar.before, bar.after
    if len(before) + CELLS + len(after) > width:
        before, after = _PADDING.sub("  ", before), _PADDING.sub("  ", after)
    cells = max(min(width - len(before) - len(after), CELLS), 4)
    done = int(bar.share * cells)
    return before + "━" * done + "─" * (cells - done) + after


def with_bar_coloured(text: str) -> Line:
    parts = _DRAWN.split(text)
    return [Segment(part, (None, ACCENT, FAINT)[index % 3]) for index, part in enumerate(parts) if part]


def latest_drawings(lines: Sequence[str], count: int) -> list[str]:
    """The last `count` lines, less the drawings of a bar that was drawn again, and the blank lines beside bars."""
    kept: list[str] = []
    latest: dict[tuple[str, str], _Bar] = {}
    below = None
    for text in reversed(lines[-max(LOOKED_BACK, count) :]):
        if (bar := _bar(text)) is None:
            if text.strip() or not below:
                kept.append(text)
        else:
            if kept and not kept[-1].strip():
                kept.pop()
            if bar.loop not in latest or not bar.is_outdated_by(latest[bar.loop]):
                kept.append(text)
                latest[bar.loop] = bar
        below = bar if text.strip() else below
        if len(kept) == count:
            break
    return kept[::-1]
