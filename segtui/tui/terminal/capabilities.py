"""What the terminal can show, and the filter that makes the same drawing right on each kind."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

from rich.cells import cell_len
from rich.color import Color as RichColor
from rich.color import blend_rgb
from rich.segment import Segment
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import BUILTIN_THEMES, Theme

DARK, LIGHT, TERMINAL = "segtui-dark", "segtui-light", "segtui-terminal"
DIM_SHARE = 0.42

# Background, text, then the 16 terminal colours. The greys are nearly neutral, so that 256 colours keep them apart.
_DARK = """#15171c #dde1ea #2f333d #ff7085 #7fd88f #f5c062 #7aa7ff #c99bff #55d3e6 #dde1ea
           #8d93a1 #ff9aa8 #a8ecb4 #ff9e64 #a5c2ff #ff8fd0 #9ff0d8 #ffffff"""
_LIGHT = """#fafafa #23262e #dddfe3 #c62841 #1c7c35 #9a6400 #2358d0 #8036c9 #00788c #23262e
            #626875 #e0485f #2f9e4c #c4500a #4a78e0 #c02b8a #0a8a66 #000000"""
# What Textual calls the first nine of them.
_ROLES = ("background", "foreground", "panel", "error", "success", "warning", "primary", "secondary", "accent")

_ASCII = dict(
    zip("╭╮╰╯┌┐└┘┬┴├┤─━═╌│┃┊▌▊▎▔▁█▀▄·…●○■✓✗×▸›→←↑↓▼▲±", "++++++++++++-=--||:>||-_#  |~*o#vxx>>><^vv^~", strict=True)
) | dict(zip("▂▃▅▆▇", ".:=*#", strict=True))
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


@dataclass(frozen=True)
class Capabilities:
    colours: int = 256  # 0, 16, or 256 for that many or more
    unicode: bool = True
    light: bool = False

    @classmethod
    def detect(cls, environ: Mapping[str, str] = os.environ) -> Capabilities:
        term, wanted = environ.get("TERM", ""), environ.get("SEGTUI_THEME", "").lower()
        many = environ.get("COLORTERM", "").lower() in ("truecolor", "24bit") or re.search("256|direct|kitty", term)
        # Where the locale is C, Python itself sets LC_CTYPE to this, which says nothing of the terminal.
        coerced = sys.flags.utf8_mode and environ.get("LC_CTYPE") == "C.UTF-8" and environ.get("LANG") in ("C", "POSIX")
        names = ("LC_ALL", "LANG") if coerced else ("LC_ALL", "LC_CTYPE", "LANG")
        locale = next(filter(None, map(environ.get, names)), "utf-8")
        old = term == "linux" or term.startswith("vt")  # these have no braille, whatever the locale says
        return cls(
            0 if environ.get("NO_COLOR") else 256 if many and wanted != "terminal" else 16,
            "utf" in locale.lower() and not old and environ.get("SEGTUI_ASCII", "0") in ("", "0"),
            wanted == "light" or (not wanted and environ.get("COLORFGBG", "").endswith((";7", ";15"))),
        )

    @property
    def theme(self) -> str:
        return TERMINAL if self.colours < 256 else LIGHT if self.light else DARK

    @property
    def block_rows(self) -> int:
        """A cell is two pixels, one above the other, or one where there is no half block to draw."""
        return 2 if self.unicode and self.colours else 1

    @property
    def shades(self) -> bool:
        """Whether a faint fill can be told from the line above it."""
        return self.unicode and self.colours >= 256


@cache
def palette(dark: bool) -> TerminalTheme:
    background, text, *colours = (Color.parse(code).rgb for code in (_DARK if dark else _LIGHT).split())
    return TerminalTheme(background, text, colours[:8], colours[8:])


def _theme(name: str, dark: bool, surface: str) -> Theme:
    codes = (_DARK if dark else _LIGHT).split()
    roles: dict[str, Any] = dict(zip(_ROLES, codes, strict=False))
    variables = {"muted": codes[10], "border-blurred": roles["panel"], "block-cursor-foreground": roles["background"]}
    return Theme(name, surface=surface, dark=dark, variables=variables, **roles)


def themes() -> list[Theme]:
    own = BUILTIN_THEMES["ansi-dark"]
    reverse = {f"{part}-cursor-text-style": "reverse" for part in ("block", "input")}
    plain = {
        f"{part}-cursor-{layer}ground": "ansi_default" for part in ("block", "input") for layer in ("fore", "back")
    }
    variables = {**own.variables, **reverse, **plain, "muted": "ansi_bright_black", "ansi-background": "ansi_default"}
    variables["ansi-foreground"] = "ansi_default"
    terminal = replace(own, name=TERMINAL, variables=variables)
    return [_theme(DARK, True, "#22252b"), _theme(LIGHT, False, "#ececee"), terminal]


@cache
def _as_ascii(character: str) -> str:
    dots = ord(character) - 0x2800
    if 0 <= dots < 256:
        top, middle, bottom = dots & 0x09, dots & 0x36, dots & 0xC0
        return "|" if top and bottom else "-" if middle else "'" if top else "_" if bottom else " "
    return _ASCII.get(character) or "?" * cell_len(character)


class CapabilityFilter(LineFilter):
    """`native` leaves the colours to the terminal's own palette, be that dark or light."""

    def __init__(self, capabilities: Capabilities, *, dark: bool, native: bool) -> None:
        super().__init__()
        self._capabilities, self._palette = capabilities, palette(dark)
        self._style = lru_cache(2048)(self._native if native or capabilities.colours < 256 else self._themed)

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        if not self._capabilities.unicode:
            segments = [Segment(_NOT_ASCII.sub(lambda found: _as_ascii(found[0]), s.text), s.style) for s in segments]
        return [Segment(text, style and self._style(style)) for text, style, _ in segments]

    def _themed(self, style: Style) -> Style:
        back = style.bgcolor.get_truecolor(self._palette, False) if style.bgcolor else self._palette.background_color
        fore = style.color.get_truecolor(self._palette) if style.color else self._palette.foreground_color
        if style.dim:
            fore, style = blend_rgb(back, fore, DIM_SHARE), style + Style(dim=False)
        return style + Style.from_color(RichColor.from_triplet(fore), RichColor.from_triplet(back))

    def _native(self, style: Style) -> Style:
        if style.bgcolor and style.bgcolor.number == 0:  # a selection, which on a light terminal would hide text
            return style + Style(color="default", bgcolor="default", reverse=True, dim=False)
        if not self._capabilities.colours:
            return style.without_color
        if style.color and style.color.name == "bright_black":  # some palettes make this their background
            return style + Style(color="default", dim=True)
        return style
