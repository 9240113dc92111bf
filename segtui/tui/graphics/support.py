"""Which graphics the terminal has. It is asked, as its name does not survive SSH and tmux."""

from __future__ import annotations

import contextlib
import fcntl
import re
import struct
import termios
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from segtui.tui.graphics.tmux import Pane, passed_through

SETTING = "SEGTUI_GRAPHICS"
CHOICES = ("auto", "kitty", "sixel", "blocks")
USUAL_CELL = (10, 20)

# Every terminal answers the last of these, so silence on the others is known to be final.
_CELL_SIZE, _ATTRIBUTES = "\x1b[16t", "\x1b[c"
_KITTY = "\x1b_Gi=31,s=1,v=1,a=q,t=d,f=24;AAAA\x1b\\"
_SIXEL_COLOURS = "\x1b[?1;3;256S"  # xterm starts with 16, and says how many it has granted
LAST_REPLY = re.compile(r"\x1b\[\?[\d;]*c|\x1b_Gi=31;OK")


@dataclass(frozen=True)
class Support:
    protocol: str = "blocks"
    cell: tuple[int, int] = USUAL_CELL  # width and height in pixels
    colours: int = 256
    through_tmux: bool = False
    why_not: str = ""  # for blocks
    overlays: bool = True  # a picture can be drawn over part of another. tmux's own sixel drops the one beneath.


async def find_support(ask: Callable[[str], Awaitable[str]], pane: Pane | None, environ: Mapping[str, str]) -> Support:
    """`ask` sends questions and gives the replies."""
    wanted = environ.get(SETTING, "").strip().lower() or "auto"
    if wanted not in CHOICES:
        return Support(why_not=f'{SETTING} is "{wanted}", which is none of {", ".join(CHOICES)}.')
    if wanted == "blocks" or (wanted == "auto" and environ.get("NO_COLOR")):
        return Support(why_not=f"{SETTING if wanted == 'blocks' else 'NO_COLOR'} asks for no real pixels.")
    if pane is None and wanted == "auto" and environ.get("TERM", "").startswith(("tmux", "screen")):
        return Support(why_not="Real pixels do not get through screen, or through a tmux on another machine.")
    if pane and pane.sixel and wanted != "kitty" and _has_sixel(await ask(_ATTRIBUTES)):
        return Support("sixel", _cell(""), overlays=False)  # this tmux draws sixel itself
    if pane and not pane.passthrough:
        return Support(why_not="For real pixels, run `tmux set -g allow-passthrough on`.")
    questions = _CELL_SIZE + _KITTY * (wanted != "sixel") + _SIXEL_COLOURS + _ATTRIBUTES
    replies = await ask(passed_through(questions) if pane else questions)
    if wanted == "auto":
        wanted = "kitty" if "\x1b_Gi=31;OK" in replies else "sixel" if _has_sixel(replies) else "blocks"
    if wanted == "blocks":
        return Support(why_not=f"This terminal reports neither kitty nor sixel graphics. {SETTING} can force one.")
    colours = wanted == "sixel" and re.search(r"\[\?1;0;(\d+)S", replies)
    return Support(wanted, _cell(replies), min(max(int(colours[1]), 4), 256) if colours else 256, pane is not None)


def _has_sixel(replies: str) -> bool:
    attributes = re.search(r"\[\?\d+;([\d;]*)c", replies)
    return attributes is not None and "4" in attributes[1].split(";")


def _cell(replies: str) -> tuple[int, int]:
    if said := re.search(r"\[6;([1-9]\d{0,2});([1-9]\d{0,2})t", replies):
        return int(said[2]), int(said[1])
    with contextlib.suppress(OSError):
        rows, columns, width, height = struct.unpack("4H", fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))
        if 0 < columns <= width and 0 < rows <= height:
            return width // columns, height // rows
    return USUAL_CELL
