"""What tells SAM2 which object is meant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from segtui.errors import InputError

_PIXELS = "Give pixels from the top left corner, x first."


@dataclass(frozen=True)
class Prompt:
    """One object in a frame, in that frame's pixels: either a mask, or a box and clicks."""

    clicks: Sequence[tuple[float, float, int]] = ()  # x, y, and 1 on the object or 0 off it
    box: tuple[float, float, float, float] | None = None
    mask: np.ndarray | None = None


def checked_prompt(
    clicks: Sequence[tuple[float, float, int]], box: tuple[float, float, float, float] | None, shape: tuple[int, int]
) -> Prompt:
    """A box may hang over the frame's edge, as a detector's often does."""
    height, width = shape
    for x, y, _ in clicks:
        if not (0 <= x <= width and 0 <= y <= height):
            raise InputError(f"The point [{x:g}, {y:g}] is outside the {width}x{height} frame.", _PIXELS)
    if box is None:
        if not any(on for _, _, on in clicks):
            raise InputError("An object has only points that say where it is not.", "Add a point on the object.")
        return Prompt(clicks)
    left, top, right, bottom = max(box[0], 0), max(box[1], 0), min(box[2], width), min(box[3], height)
    if right - left <= 1 or bottom - top <= 1:
        shown = ", ".join(f"{side:g}" for side in box)
        raise InputError(f"The box [{shown}] covers next to nothing of the {width}x{height} frame.", _PIXELS)
    return Prompt(clicks, (left, top, right, bottom))
