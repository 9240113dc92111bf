"""The classes of a dataset or a model."""

from __future__ import annotations

import colorsys
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

IGNORE = -1  # in a map of class ids: a pixel that counts in neither loss nor score

Colour = tuple[int, int, int]

_BACKGROUND_NAMES = ("background", "bg", "back ground")
_FIRST_COLOURS: tuple[Colour, ...] = (
    *((0, 0, 0), (231, 46, 80), (255, 220, 40), (150, 70, 255), (255, 135, 25), (40, 215, 80)),
    *((255, 60, 220), (40, 225, 225), (40, 105, 255), (255, 180, 200), (195, 255, 120)),
)


@dataclass(frozen=True, slots=True)
class Class:
    id: int  # the masks' own value, so ids may have gaps
    name: str
    colour: Colour
    regions: tuple[str, ...] = ()  # the unions of classes that it is part of, which are scored in its place


@dataclass(frozen=True, slots=True)
class Region:
    """What is scored and measured: one class, or a union of them, such as a whole tumour with its core."""

    id: int  # that of the class of the same name, and else one that no class has
    name: str
    members: tuple[int, ...]  # class ids


def regions_of(classes: Sequence[Class]) -> list[Region]:
    """In the order of the classes. Those that have no class of their name come last."""
    members: dict[str, list[int]] = {}
    for one in classes:
        for name in one.regions:
            members.setdefault(name, []).append(one.id)
    regions = []
    for one in classes:
        if not one.regions:
            regions.append(Region(one.id, one.name, (one.id,)))
        elif one.name in one.regions and one.name in members:
            regions.append(Region(one.id, one.name, tuple(members.pop(one.name))))
    free = itertools.count(max((one.id for one in classes), default=0) + 1)
    return regions + [Region(next(free), name, tuple(ids)) for name, ids in members.items()]


def is_background(name: str) -> bool:
    return name.strip("_ ").casefold() in _BACKGROUND_NAMES


def background_ids(classes: Sequence[Class] | Sequence[Region]) -> set[int]:
    """The classes that are called background, or else a class 0 that nobody has named."""
    named = {one.id for one in classes if is_background(one.name)}
    return named or {one.id for one in classes if one.id == 0 and is_made_up(one.name)}


def default_colour(number: int) -> Colour:
    """Black for 0, and ten that are all unlike. Later hues step by the golden angle, so that neighbours differ."""
    if 0 <= number < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[number]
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
