"""Points and boxes as people type them."""

from __future__ import annotations

import math
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

MOST_OBJECTS = 254  # what a palette PNG holds beside background and void


def _rows(value: Any) -> list[Any]:
    """One item an object. `--set` gives "1,2;3,4" cut at its commas, and a lone row needs no outer brackets."""
    if not isinstance(value, list | tuple):
        raise ValueError("write a list, such as [[410, 260]]")
    if not value or any(isinstance(item, list | tuple) for item in value):
        return list(value)
    return [row.strip("() ").split(",") for row in ",".join(map(str, value)).split(";") if row.strip()]


def _numbers(row: Any, lengths: tuple[int, ...], form: str) -> list[float]:
    try:
        numbers = [float(str(item)) for item in row] if isinstance(row, list | tuple) else []
    except ValueError:
        numbers = []
    if len(numbers) not in lengths or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{str(row)[:60]} is not {form}")
    return numbers


def _click(row: Any) -> tuple[float, float, int]:
    x, y, on, *_ = (*_numbers(row, (2, 3), "a point: write [x, y] in pixels, and several as [[x, y], [x, y]]"), 1.0)
    if on not in (0, 1):
        raise ValueError(f"the third number of a point is 1 (on the object) or 0 (off it), not {on:g}")
    return x, y, int(on)


def _points(value: Any) -> list[list[tuple[float, float, int]]]:
    def clicks(item: Any) -> Any:
        several = isinstance(item, list | tuple) and item and isinstance(item[0], list | tuple)
        return item if several else [item]

    return [[_click(row) for row in clicks(item)] for item in _rows(value)]


def _boxes(value: Any) -> list[list[float]]:
    boxes = [_numbers(row, (4,), "a box: write [left, top, right, bottom] in pixels") for row in _rows(value)]
    for left, top, right, bottom in boxes:
        if right <= left or bottom <= top:
            raise ValueError(
                f"the box [{left:g}, {top:g}, {right:g}, {bottom:g}] is empty: "
                "write [left, top, right, bottom], not a width and a height"
            )
    return boxes


_Some = Field(min_length=1, max_length=MOST_OBJECTS)
Points = Annotated[list[list[tuple[float, float, int]]], _Some, BeforeValidator(_points)]
Boxes = Annotated[list[tuple[float, float, float, float]], _Some, BeforeValidator(_boxes)]
