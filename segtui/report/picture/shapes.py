"""Braille, block elements and box drawing as geometry. A font's glyphs leave gaps between cells, or are missing."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from functools import cache

WIDTH, HEIGHT = 9, 20
DOT = 3.4

Box = tuple[float, float, float, float]  # left, top, right, bottom

_MIDDLE = (WIDTH / 2, HEIGHT / 2)
_THICKNESS = {"LIGHT": 1, "SINGLE": 1, "HEAVY": 3, "DOUBLE": 3}
_SIDES = {"HORIZONTAL": ("LEFT", "RIGHT"), "VERTICAL": ("UP", "DOWN")}
_BRAILLE_BITS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))
_SHADES = {"░": 0.25, "▒": 0.5, "▓": 0.75}
_QUADRANTS = dict(zip("▖▗▘▙▚▛▜▝▞▟", ("2", "3", "0", "023", "03", "012", "013", "1", "12", "123"), strict=True))
_EIGHTHS: dict[str, Box] = {
    **{chr(0x2580 + n): (0, 8 - n, 8, 8) for n in range(1, 9)},
    **{chr(0x2590 - n): (0, 0, n, 8) for n in range(1, 8)},
    **{"▀": (0, 0, 8, 4), "▐": (4, 0, 8, 8), "▔": (0, 0, 8, 1), "▕": (7, 0, 8, 8)},
}


@dataclass(frozen=True)
class Shape:
    """What one cell holds, measured from its top left corner."""

    boxes: tuple[Box, ...] = ()
    dots: tuple[tuple[float, float], ...] = ()
    line: tuple[float, float, str] | None = None  # where a thin stroke starts, and its relative path data
    opacity: float = 1


def shape_of(character: str) -> Shape | None:
    drawn = len(character) == 1 and ("\u2500" <= character <= "\u259f" or "\u2800" <= character <= "\u28ff")
    return _shape(character) if drawn else None


@cache
def _shape(character: str) -> Shape:
    if character >= "\u2800":
        raised = [place for bit, place in enumerate(_BRAILLE_BITS) if ord(character) >> bit & 1]
        return Shape(dots=tuple(((x + 0.5) * WIDTH / 2, (y + 0.5) * HEIGHT / 4) for x, y in raised))
    if character in _SHADES:
        return Shape(((0, 0, WIDTH, HEIGHT),), opacity=_SHADES[character])
    if character in _EIGHTHS:
        return _blocks([_EIGHTHS[character]])
    if character in _QUADRANTS:
        corners = [divmod(int(quadrant), 2) for quadrant in _QUADRANTS[character]]
        return _blocks([(4 * x, 4 * y, 4 * x + 4, 4 * y + 4) for y, x in corners])
    return _box_drawing(unicodedata.name(character).removeprefix("BOX DRAWINGS "))


def _blocks(eighths: list[Box]) -> Shape:
    x, y = WIDTH / 8, HEIGHT / 8
    return Shape(tuple((left * x, top * y, right * x, bottom * y) for left, top, right, bottom in eighths))


def _box_drawing(name: str) -> Shape:
    """Unicode's names spell out the geometry, as in DOWN LIGHT AND RIGHT HEAVY."""
    x, y = _MIDDLE
    if "ARC" in name:
        across, down = (x if "RIGHT" in name else -x), (1 if "DOWN" in name else -1)
        turn = int((across > 0) == (down > 0))
        return Shape(line=(x, y + down * y, f"v{down * (x - y):g}a{x} {x} 0 0 {turn} {across} {-down * x}"))
    if "DIAGONAL" in name:
        falling, rising = f"l{WIDTH} {HEIGHT}", f"l{WIDTH} {-HEIGHT}"
        if "CROSS" in name:
            return Shape(line=(0, 0, f"{falling}m{-WIDTH} 0{rising}"))
        return Shape(line=(0, 0, falling) if "UPPER LEFT" in name else (0, HEIGHT, rising))
    if dashed := re.fullmatch(r"(\w+) (\w+) DASH (\w+)", name):
        count, half = ("DOUBLE", "TRIPLE", "QUADRUPLE").index(dashed[2]) + 2, _THICKNESS[dashed[1]] / 2
        spans = [((n + 0.2) / count, (n + 0.8) / count) for n in range(count)]
        if dashed[3] == "HORIZONTAL":
            return Shape(tuple((start * WIDTH, y - half, end * WIDTH, y + half) for start, end in spans))
        return Shape(tuple((x - half, start * HEIGHT, x + half, end * HEIGHT) for start, end in spans))
    arms: dict[str, str] = {}
    weight = "LIGHT"
    for part in name.split(" AND "):
        words = part.split()
        weight = next((word for word in words if word in _THICKNESS), weight)
        arms |= {side: weight for word in words if word not in _THICKNESS for side in _SIDES.get(word, (word,))}
    return Shape(tuple(box for side in arms for box in _arm(side, arms)))


def _arm(side: str, arms: dict[str, str]) -> list[Box]:
    """The strokes from one edge of the cell to the junction in its middle."""
    level = side in _SIDES["HORIZONTAL"]
    along, across = _MIDDLE if level else _MIDDLE[::-1]
    crossing = [arms.get(other) for other in _SIDES["VERTICAL" if level else "HORIZONTAL"]]
    reach = max(_THICKNESS.get(weight or "", 0) for weight in crossing) / 2
    if arms[side] == "DOUBLE":  # each of its two strokes stops at the inner corner if a double arm leaves on its side
        strokes = [(at, 0.5, -0.5 if other == "DOUBLE" else reach) for at, other in zip((-1, 1), crossing, strict=True)]
    else:
        strokes = [(0, _THICKNESS[arms[side]] / 2, reach)]
    boxes = []
    for offset, half, past in strokes:
        start, end = (0, along + past) if side in ("LEFT", "UP") else (along - past, 2 * along)
        low, high = across + offset - half, across + offset + half
        boxes.append((start, low, end, high) if level else (low, start, high, end))
    return boxes
