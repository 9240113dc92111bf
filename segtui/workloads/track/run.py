"""Checks the input, which needs no torch, and then tracks."""

from __future__ import annotations

from typing import Any

from segtui.worker.job import Job
from segtui.workloads.track.clip import Clip, Truth
from segtui.workloads.track.options import TrackOptions
from segtui.workloads.track.prompts import first_frame_prompts


def run(options: TrackOptions, job: Job) -> dict[str, Any]:
    job.report.phase("load")
    clip = Clip(options, options.frames)
    truth, prompts = Truth(clip, options.truth), first_frame_prompts(options, clip)

    from segtui.workloads.track.rounds import track  # torch and transformers take seconds to import

    return track(options, job, clip, truth, prompts)
