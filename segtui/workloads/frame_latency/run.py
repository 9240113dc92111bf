"""Serving latency: for each frame a fresh start, one encode, and K prompts that share it."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from segtui.models.sam2.image import stretch
from segtui.models.sam2.prompt import Prompt, checked_prompt
from segtui.models.tracking import Tracker
from segtui.tracking.clip import Clip
from segtui.tracking.compile_review import compile_fault
from segtui.tracking.loading import compiler_for, is_sam3, load_tracker, statistics_ms
from segtui.tracking.recorder import Recorder
from segtui.worker.job import Job
from segtui.worker.timing import timed
from segtui.workloads.frame_latency.options import FrameLatencyOptions

_LABELS = ("circle", "person", "car", "dog", "chair", "tree")


def run(options: FrameLatencyOptions, job: Job) -> dict[str, Any]:
    job.report.phase("load")
    clip = Clip(options, max(options.frames, options.warmup_frames))
    prompts_at, most = _prompts(options, clip), options.prompts[-1]
    served: defaultdict[str, list[float]] = defaultdict(list)  # the seconds of each request, under "k3_encode" say
    with compiler_for(options, job) as compiler:
        tracker = load_tracker(options, job, clip.shape, prompts={})
        tracker.compile(compiler, for_answers=True)

        job.report.phase("compile and warm up" if options.compile else "warm up", options.warmup_frames, "frames")
        for index, frame in _frames(clip, options.warmup_frames):
            _serve(tracker, frame, prompts_at(index), job.device)  # every smaller K is a part of this
            job.report.step()

        job.report.phase("time", total=options.frames, unit="frames")
        with compiler.timing(), Recorder(job, clip) as recorder:
            for index, frame in _frames(clip, options.frames):
                for count in options.prompts:  # in turn, so that a machine that slows down slows every K alike
                    seconds, masks = _serve(tracker, frame, prompts_at(index)[:count], job.device)
                    for part, part_s in seconds.items():
                        served[f"k{count}_{part}"].append(part_s)
                job.report.step(
                    items=1,
                    seconds=seconds["total"],
                    frame_ms=1000 * seconds["total"],
                    encode_ms=1000 * seconds["encode"],
                    prompts_ms=1000 * seconds["prompts"],
                )
                recorder.add(frame, _as_ids(masks), name=f"{index:05}")
                recorder.flush()  # nothing else may run beside a timed frame

    account = compiler.account()
    recompiled = compile_fault(account) if account["recompiles"] else ""
    job.report.check("no recompiles", not recompiled, recompiled or "Nothing was compiled during timing.")
    if account["fell_back"]:
        job.report.warn("compile", compile_fault(account))
    latency = {f"{name}_ms": statistics_ms(times) for name, times in served.items()}
    return {
        **latency,
        "frame_ms": latency[f"k{most}_total_ms"],
        "fps": options.frames / sum(served[f"k{most}_total"]),
        "frames": options.frames,
        "recompiles": account["recompiles"],
        "masks": str(recorder.folder),
        "precision": tracker.precision,
        "weights": options.weights,
        "compile": account if options.compile else None,
    }


def _prompts(options: FrameLatencyOptions, clip: Clip) -> Callable[[int], Sequence[Any]]:
    """For a frame's number, as many prompts as the largest K. What they ask for hardly changes the time."""
    most, circles = options.prompts[-1], clip.circles

    def enough(some: Sequence[Any]) -> list[Any]:
        return list(itertools.islice(itertools.cycle(some), most))

    fixed: Sequence[Any]
    if is_sam3(options):
        fixed = options.text or _LABELS
    elif options.points:
        fixed = [checked_prompt(clicks, None, clip.shape) for clicks in options.points]
    elif circles:
        return lambda index: enough([Prompt([(x, y, 1)]) for x, y in circles.centres(index).tolist()])
    else:
        side, (height, width) = math.ceil(math.sqrt(most)), clip.shape
        grid = itertools.product([(step + 0.5) / side for step in range(side)], repeat=2)
        fixed = [Prompt([(across * width, down * height, 1)]) for down, across in grid]
    return lambda _: enough(fixed)


def _frames(clip: Clip, count: int) -> Iterator[tuple[int, np.ndarray]]:
    """Decoded between the timed frames. A short video starts again."""
    again = itertools.chain.from_iterable(clip.frames() for _ in itertools.count())
    return enumerate(itertools.islice(again, count))


def _serve(
    tracker: Tracker, frame: np.ndarray, prompts: Sequence[Any], device: torch.device
) -> tuple[dict[str, float], list[np.ndarray]]:
    """The seconds that a request and its two parts took, and a mask for each prompt."""
    encoded, encode_s = timed(lambda: tracker.encode(stretch(frame, tracker.size)), device)
    masks, prompts_s = timed(lambda: [tracker.answer(encoded, prompt) for prompt in prompts], device)
    return {"total": encode_s + prompts_s, "encode": encode_s, "prompts": prompts_s}, masks


def _as_ids(masks: Sequence[np.ndarray]) -> np.ndarray:
    ids = np.zeros(masks[0].shape, np.int32)
    for number, mask in enumerate(masks, start=1):
        ids[mask] = number
    return ids
