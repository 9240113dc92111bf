"""The tools as the screen offers them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Tool:
    key: str
    name: str
    hint: str
    needs_objects: bool = False


DRAW = Tool("d", "draw", "Drag to paint the class. z and Z change the brush.")
ERASE = Tool("e", "erase", "Drag to take labels off. z and Z change the brush.")
SAM2 = Tool("s", "SAM2", "Click or drag a box. Right clicks add and take away.")
OUTLINE = Tool("o", "outline", "Drag around a region or an object.")
FILL = Tool("f", "fill", "Click a region or an object to give it the class.")
DELETE = Tool("x", "delete", "Click a region or an object to delete it.")
MERGE = Tool("m", "merge", "Drag from one object into others.", needs_objects=True)
SPLIT = Tool("y", "split", "Drag a line right across an object.", needs_objects=True)
TOOLS = (DRAW, ERASE, SAM2, OUTLINE, FILL, DELETE, MERGE, SPLIT)
BRUSHES = (0.6, 1, 1.5, 2.5, 4, 7)  # radii in columns of the terminal, so zooming in makes the brush finer
