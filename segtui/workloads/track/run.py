"""Checks the input, which needs no torch, and then tracks."""

from __future__ import annotations

from itertools import zip_longest
from typing import Any

import numpy as np

from segtui.data.masks.ids import border_value
from segtui.errors import InputError
from segtui.models.sam2.prompt import Prompt, checked_prompt
from segtui.tracking.clip import Clip, TrueMasks
from segtui.tracking.prompt_fields import MOST_OBJECTS
from segtui.worker.job import Job
from segtui.workloads.track.options import TrackOptions


def run(options: TrackOptions, job: Job) -> dict[str, Any]:
    job.report.phase("load")
    clip = Clip(options, options.frames)
    truth, prompts = TrueMasks(clip, options.truth), _first_frame_prompts(options, clip)
    if options.mask and any(prompt.mask is not None and border_value(prompt.mask) for prompt in prompts.values()):
        what = f"One object holds most of the border of {options.mask.name}"
        job.report.warn("framed-mask", f"{what}. If that is a white background, invert the mask: background is black.")

    from segtui.workloads.track.rounds import track  # torch and transformers take seconds to import

    return track(options, job, clip, truth, prompts)


def _first_frame_prompts(options: TrackOptions, clip: Clip) -> dict[int, Prompt]:
    """SAM2's prompts, by object id. Circles get a click on each centre unless told otherwise."""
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
