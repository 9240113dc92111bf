"""Styles name the 16 terminal colours. `CapabilityFilter` turns them into the theme's own where there are more."""

from __future__ import annotations

from rich.segment import Segment
from rich.style import Style

PLAIN = Style()
BOLD = Style(bold=True)
MUTED = Style(color="bright_black")
FAINT = Style(color="bright_black", dim=True)
ACCENT = Style(color="blue")
GOOD = Style(color="green")
WARN = Style(color="yellow")
BAD = Style(color="red")
SELECTED = Style(bgcolor="black")
MATCH = Style(color="yellow", reverse=True)
TRACES = tuple(
    Style(color=name)
    for name in ("cyan", "yellow", "magenta", "green", "blue", "red", "bright_cyan", "bright_yellow", "bright_magenta")
)

_STATUSES = {
    "queued": ("○", MUTED),
    "running": ("●", Style(color="cyan")),
    "unsupervised": ("!", WARN),
    "slow": ("!", WARN),
    "stalled": ("!", WARN),
    "ok": ("✓", GOOD),
    "failed": ("✗", BAD),
    "stopped": ("■", WARN),
    "lost": ("?", BAD),
    "unavailable": ("✗", WARN),
    "deleted": ("✗", WARN),
}


def trace_style(colour: int) -> Style:
    return TRACES[colour % len(TRACES)]


def status_mark(status: str) -> Segment:
    return Segment(*_STATUSES.get(status, ("?", MUTED)))
