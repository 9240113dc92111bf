"""Characters as outlines from the packaged fonts. Many SVG viewers ignore embedded fonts, and none ignores a path."""

from __future__ import annotations

from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from segtui.report.picture.shapes import WIDTH

if TYPE_CHECKING:
    from fontTools.ttLib import TTFont

FONTS = Path(__file__).with_name("fonts")
FONT_SIZE = 15
BASELINE = 15
SLANT = 0.18


@cache
def _font(name: str) -> TTFont:
    from fontTools.ttLib import TTFont  # the review screen imports this package, and must open quickly

    return TTFont(FONTS / f"{name}.ttf")


@lru_cache(maxsize=4096)
def outline(character: str, bold: bool, italic: bool) -> str | None:
    """Path data for a character in a cell whose corner is the origin, or None if no packaged font has it."""
    from fontTools.pens.svgPathPen import SVGPathPen
    from fontTools.pens.transformPen import TransformPen

    for name in ("bold" if bold else "regular", "symbols"):
        font = _font(name)
        if len(character) == 1 and (glyph := font.getBestCmap().get(ord(character))):
            glyphs = font.getGlyphSet()
            scale = FONT_SIZE / font["head"].unitsPerEm
            slant = SLANT if italic else 0
            left = (WIDTH - glyphs[glyph].width * scale) / 2 - slant * BASELINE / 3
            pen = SVGPathPen(glyphs, ntos=lambda number: f"{round(number, 2):g}")
            glyphs[glyph].draw(TransformPen(pen, (scale, 0, slant * scale, -scale, left, BASELINE)))
            return pen.getCommands()
    return None
