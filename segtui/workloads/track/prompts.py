"""SAM2's prompts for the first frame, checked against the video."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from segtui.errors import InputError
from segtui.models.sam2.prompt import Prompt
from segtui.workloads.track.clip import Clip
from segtui.workloads.track.options import TrackOptions
from segtui.workloads.track.prompt_fields import MOST_OBJECTS

_PIXELS = "Give pixels from the top left corner, x first."


def first_frame_prompts(options: TrackOptions, clip: Clip) -> dict[int, Prompt]:
    """By object id. Circles get a click on each centre unless told otherwise."""
    if options.mask:
        ids = clip.read_mask(options.mask)
        numbers = np.unique(ids[ids > 0]).tolist()
        if not numbers:
            raise InputError(f"{options.mask} marks no object: it is all background.", "Paint the objects to track.")
        if len(numbers) > MOST_OBJECTS or numbers[-1] >= 65535:
            raise InputError(
                f"{options.mask} has {len(numbers)} objects with ids up to {numbers[-1]}.",
                f"The limit is {MOST_OBJECTS} objects, with ids below 65535.",
            )
        return {number: Prompt(mask=ids == number) for number in numbers}
    if options.points or options.boxes:
        pairs = zip_longest(options.points or [], options.boxes or [])
        return {number: checked(clicks or (), box, clip.shape) for number, (clicks, box) in enumerate(pairs, start=1)}
    centres = clip.circles.centres(0).tolist() if clip.circles else []
    return {number: Prompt([(x, y, 1)]) for number, (x, y) in enumerate(centres, start=1)}


def checked(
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
