"""The tmux pane that the dashboard runs in. What is passed through tmux reaches a terminal that knows of no panes."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass

from segtui.record.storage.identity import ask

_FIELDS = (
    *("pane_top", "pane_left", "status", "status-position", "allow-passthrough", "client_termfeatures", "client_tty"),
    *("client_created", "window_active", "window_zoomed_flag", "pane_active", "pane_in_mode"),
)


@dataclass(frozen=True)
class Pane:
    top: int
    left: int
    visible: bool
    passthrough: bool
    sixel: bool  # tmux knows that its terminal has sixel
    terminal: str  # the device, or "" when nobody is attached
    attached: str  # the time of attaching, which tells two terminals on the same device apart

    def write_past_tmux(self, text: str) -> None:
        """Writes straight to the terminal, if one is attached."""
        with contextlib.suppress(OSError):
            terminal = os.open(self.terminal, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                os.write(terminal, text.encode(errors="replace"))
            finally:
                os.close(terminal)


def this_pane() -> Pane | None:
    if not (os.environ.get("TMUX") and (name := os.environ.get("TMUX_PANE"))):
        return None
    return parse_pane(ask("tmux", "display-message", "-p", "-t", name, "|".join(f"#{{{field}}}" for field in _FIELDS)))


def parse_pane(answer: str | None) -> Pane | None:
    try:
        said = dict(zip(_FIELDS, (answer or "").split("|"), strict=True))
        status_lines = int({"on": "1", "off": "0"}.get(said["status"], said["status"]))
        top, left = int(said["pane_top"]) + status_lines * (said["status-position"] == "top"), int(said["pane_left"])
    except ValueError:
        return None
    behind = said["pane_in_mode"] != "0" or (said["window_zoomed_flag"] == "1" and said["pane_active"] != "1")
    return Pane(
        top=top,
        left=left,
        visible=bool(said["client_tty"]) and said["window_active"] == "1" and not behind,
        passthrough=said["allow-passthrough"] not in ("0", "off"),  # before 3.3 there was no such option
        sixel="sixel" in said["client_termfeatures"].split(","),
        terminal=said["client_tty"],
        attached=said["client_created"],
    )


def passed_through(text: str) -> str:
    return "\x1bPtmux;" + text.replace("\x1b", "\x1b\x1b") + "\x1b\\"
