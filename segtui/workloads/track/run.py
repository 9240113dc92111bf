"""Checks the input, which needs no torch, and then tracks."""

from __future__ import annotations

from typing import Any

from segtui.data.masks.ids import border_value
from segtui.tracking.clip import Clip, TrueMasks
from segtui.worker.job import Job
from segtui.workloads.track.options import TrackOptions
from segtui.workloads.track.prompts import first_frame_prompts


def run(options: TrackOptions, job: Job) -> dict[str, Any]:
    job.report.phase("load")
    clip = Clip(options, options.frames)
    truth, prompts = TrueMasks(clip, options.truth), first_frame_prompts(options, clip)
    if options.mask and any(prompt.mask is not None and border_value(prompt.mask) for prompt in prompts.values()):
        what = f"One object holds most of the border of {options.mask.name}"
        job.report.warn("framed-mask", f"{what}. If that is a white background, invert the mask: background is black.")

    from segtui.workloads.track.rounds import track  # torch and transformers take seconds to import

    return track(options, job, clip, truth, prompts)
