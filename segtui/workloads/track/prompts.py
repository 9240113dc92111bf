"""SAM2's prompts for the first frame, checked against the video."""

from __future__ import annotations

from itertools import zip_longest

import numpy as np

from segtui.errors import InputError
from segtui.models.sam2.prompt import Prompt
from segtui.tracking.clip import Clip
from segtui.tracking.prompt_fields import MOST_OBJECTS
from segtui.tracking.prompts import checked_prompt
from segtui.workloads.track.options import TrackOptions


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
        return {
            number: checked_prompt(clicks or (), box, clip.shape) for number, (clicks, box) in enumerate(pairs, start=1)
        }
    centres = clip.circles.centres(0).tolist() if clip.circles else []
    return {number: Prompt([(x, y, 1)]) for number, (x, y) in enumerate(centres, start=1)}
