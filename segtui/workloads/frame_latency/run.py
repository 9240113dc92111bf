"""Serving latency: for each frame a fresh start, one encode, and K prompts that share it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from segtui.models.sam2.image import stretch
from segtui.models.sam2.prompt import Prompt
from segtui.models.sam2.video import Sam2Server
from segtui.models.tracking import Server
from segtui.tracking.clip import Clip
from segtui.tracking.compile_review import compile_fault
from segtui.tracking.loading import compiler_for, is_sam3, precision_of, sam2_for, statistics_ms
from segtui.tracking.prompts import checked_prompt
from segtui.tracking.recorder import Recorder
from segtui.worker.job import Job
from segtui.worker.timing import Stopwatch
from segtui.workloads.frame_latency.options import FrameLatencyOptions

_LABELS = ("circle", "person", "car", "dog", "chair", "tree")


@dataclass(frozen=True)
class _RequestTimes:
    encode_s: float
    prompts_s: float

    @property
    def total_s(self) -> float:
        return self.encode_s + self.prompts_s


def run(options: FrameLatencyOptions, job: Job) -> dict[str, Any]:
    job.report.phase("load")
    clip = Clip(options, max(options.frames, options.warmup_frames))
    sam3, precision, most = is_sam3(options), precision_of(options, job.device), options.prompts[-1]
    prompts_at = _prompts(options, clip, sam3)
    served: dict[int, list[_RequestTimes]] = {count: [] for count in options.prompts}
    with compiler_for(options, job) as compiler:
        if sam3:
            server = _sam3_server(options, job, clip, precision)
        else:
            server = Sam2Server(sam2_for(options, job), clip.shape, precision)
        server.compile(compiler)

        job.report.phase("compile and warm up" if options.compile else "warm up", options.warmup_frames, "frames")
        for index, frame in _frames(clip, options.warmup_frames):
            _serve(server, frame, prompts_at(index), job.device)  # every smaller K is a part of this
            job.report.step()

        job.report.phase("time", total=options.frames, unit="frames")
        with compiler.timing(), Recorder(job, clip) as recorder:
            for index, frame in _frames(clip, options.frames):
                for count in options.prompts:  # in turn, so that a machine that slows down slows every K alike
                    times, masks = _serve(server, frame, prompts_at(index)[:count], job.device)
                    served[count].append(times)
                job.report.step(
                    items=1,
                    seconds=times.total_s,
                    frame_ms=1000 * times.total_s,
                    encode_ms=1000 * times.encode_s,
                    prompts_ms=1000 * times.prompts_s,
                )
                recorder.add(frame, _as_ids(masks), name=f"{index:05}")
                recorder.flush()  # nothing else may run beside a timed frame

    account = compiler.account()
    recompiled = compile_fault(account) if account["recompiles"] else ""
    job.report.check("no recompiles", not recompiled, recompiled or "Nothing was compiled during timing.")
    if account["fell_back"]:
        job.report.warn("compile", compile_fault(account))
    latency = {f"k{count}_{part}": ms for count, times in served.items() for part, ms in _statistics(times).items()}
    return {
        **latency,
        "frame_ms": latency[f"k{most}_total_ms"],
        "fps": options.frames / sum(times.total_s for times in served[most]),
        "frames": options.frames,
        "recompiles": account["recompiles"],
        "masks": str(recorder.folder),
        "precision": precision,
        "weights": options.weights,
        "compile": account if options.compile else None,
    }


def _sam3_server(options: FrameLatencyOptions, job: Job, clip: Clip, precision: str) -> Server:
    from segtui.models.sam3.video import Sam3Server, check_labels, load_sam3  # SAM2 need not wait for its imports

    model, processor = load_sam3(options.model, job.device)
    check_labels(processor, options.text or ())
    return Sam3Server(model, processor, clip.shape, precision)


def _prompts(options: FrameLatencyOptions, clip: Clip, sam3: bool) -> Callable[[int], Sequence[Any]]:
    """For a frame's number, as many prompts as the largest K. What they ask for hardly changes the time."""
    most, circles = options.prompts[-1], clip.circles

    def enough(some: Sequence[Any]) -> list[Any]:
        return list(itertools.islice(itertools.cycle(some), most))

    fixed: Sequence[Any]
    if sam3:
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
    server: Server, frame: np.ndarray, prompts: Sequence[Any], device: torch.device
) -> tuple[_RequestTimes, list[np.ndarray]]:
    with Stopwatch(device) as encode:
        encoded = server.encode(stretch(frame, server.size))
    with Stopwatch(device) as answers:
        masks = [server.answer(encoded, prompt) for prompt in prompts]
    return _RequestTimes(encode.seconds, answers.seconds), masks


def _as_ids(masks: Sequence[np.ndarray]) -> np.ndarray:
    ids = np.zeros(masks[0].shape, np.int32)
    for number, mask in enumerate(masks, start=1):
        ids[mask] = number
    return ids


def _statistics(served: Sequence[_RequestTimes]) -> dict[str, dict[str, float]]:
    return {
        "total_ms": statistics_ms([times.total_s for times in served]),
        "encode_ms": statistics_ms([times.encode_s for times in served]),
        "prompts_ms": statistics_ms([times.prompts_s for times in served]),
    }
