"""The classes of a dataset or a model."""

from __future__ import annotations

import colorsys
import re
from dataclasses import dataclass

IGNORE = -1  # in a map of class ids: a pixel that counts in neither loss nor score

Colour = tuple[int, int, int]

_BACKGROUND_NAMES = ("background", "bg", "back ground")


@dataclass(frozen=True, slots=True)
class Class:
    id: int  # the masks' own value, so ids may have gaps
    name: str
    colour: Colour


def is_background(name: str) -> bool:
    return name.strip("_ ").casefold() in _BACKGROUND_NAMES


def default_colour(number: int) -> Colour:
    """Black for 0. The hues of other ids step by the golden angle, so that neighbours look unlike."""
    if number == 0:
        return 0, 0, 0
    shade = colorsys.hsv_to_rgb(
        (0.97 + 0.381966 * (number - 1)) % 1, 0.8 - 0.2 * (number // 8 % 3), 255 - number % 3 * 24
    )
    return round(shade[0]), round(shade[1]), round(shade[2])


def format_colour(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def parse_colour(text: str) -> Colour:
    red, green, blue = bytes.fromhex(text.removeprefix("#"))
    return red, green, blue


def is_made_up(name: str) -> bool:
    """Whether the name only stands in for one that nobody gave."""
    return re.fullmatch(r"class [0-9]+|object|#[0-9a-f]{6}", name) is not None
