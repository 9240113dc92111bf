"""The passes over a video: warm-up, then timed rounds, of which the first is recorded."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from segtui.data.read_ahead import read_ahead
from segtui.models.sam2.image import stretch
from segtui.models.sam2.prompt import Prompt
from segtui.models.tracking import Tracker
from segtui.tracking.clip import Clip, TrueMasks
from segtui.tracking.compile_review import compile_fault
from segtui.tracking.loading import compiler_for, is_sam3, load_tracker, statistics_ms
from segtui.tracking.recorder import Recorder
from segtui.tracking.score import Score
from segtui.tracking.scored_frames import write_review
from segtui.worker.job import Job
from segtui.worker.timing import Stopwatch, summarize, timed
from segtui.workloads.track.options import TrackOptions

# Memory attention's input grows for 16 frames, and a compiler or a GPU may prepare each size anew.
_FRAMES_TO_SETTLE = 18


def track(
    options: TrackOptions, job: Job, clip: Clip, truth: TrueMasks, prompts: Mapping[int, Prompt]
) -> dict[str, Any]:
    sam3 = is_sam3(options)
    score = Score(truth, None if sam3 else list(prompts))
    with compiler_for(options, job) as compiler:
        tracker = load_tracker(options, job, clip.shape, prompts)
        tracker.compile(compiler)
        with Stopwatch(job.device) as warm_up:
            _warm_up(tracker, clip, options, job, compiler.cuda_graphs)

        job.report.phase("track", total=clip.length and clip.length * options.rounds, unit="frames")
        started = time.perf_counter()
        with compiler.timing():
            with Recorder(job, clip, score, video=options.overlay) as recorder:
                job.report.results(masks=str(recorder.folder))
                rounds = [_timed_round(tracker, clip, job, recorder)]
            wall_s, labels = time.perf_counter() - started, tracker.labels()
            job.report.progress(recorder.count, total=recorder.count * options.rounds)
            rounds += [_timed_round(tracker, clip, job) for _ in range(options.rounds - 1)]

    rates = summarize([len(seconds) / sum(seconds) for seconds in rounds])
    results = {
        "fps": rates.median,
        "fps_interval": None if rates.low is None else [rates.low, rates.high],
        "end_to_end_fps": recorder.count / wall_s,
        "frame_ms": statistics_ms([one for seconds in rounds for one in seconds]),
        **score.results(),
        "objects": len(labels),
        **({"labels": {str(number): text for number, text in sorted(labels.items())}} if sam3 else {}),
        "frames": recorder.count,
        "masks": str(recorder.folder),
        "precision": tracker.precision,
        "weights": options.weights,
        "warmup_s": warm_up.seconds,
        "compile": compiler.account() if options.compile else None,
    }
    if not recorder.found_anything:
        advice = "The tracker never ran, so fps is the detector's. Try other text or a lower min_score." if sam3 else ""
        job.report.warn("no-objects", f"Every mask is empty. {advice}".strip())
    if options.truth and results["mean_iou"] is None:
        job.report.warn("no-truth", f"{options.truth} has no object on any tracked frame, so there is no mean_iou.")
    if fault := compile_fault(results["compile"]):
        job.report.warn("compile", fault)
    if results["mean_iou"] is not None:
        job.report.results(**results)  # they stand if the run is stopped now
        write_review(job, clip, truth, score, recorder.folder)
    return results


def _warm_up(tracker: Tracker, clip: Clip, options: TrackOptions, job: Job, cuda_graphs: bool) -> None:
    name = "compile and warm up" if options.compile else "warm up"
    if options.warmup == "full":
        job.report.phase(f"{name} every object count")
        (first,) = clip.frames(1)
        tracker.warm_up_object_counts(stretch(first, tracker.size))
    if not options.warmup_rounds:
        return
    frames = options.warmup_frames or (_FRAMES_TO_SETTLE if options.compile or job.device.type != "cpu" else 2)
    # A CUDA graph is recorded on its second call, and a pass may make only one: the decoder's for a box, say.
    rounds = max(options.warmup_rounds, 2 if cuda_graphs else 1)
    job.report.phase(name, total=rounds * min(frames, clip.length or frames), unit="frames")
    for _ in range(rounds):
        tracker.start()
        for frame in clip.frames(frames):
            tracker.step(stretch(frame, tracker.size))
            job.report.step()
        tracker.finish()


def _timed_round(tracker: Tracker, clip: Clip, job: Job, recorder: Recorder | None = None) -> list[float]:
    """The model's seconds for each frame: from pixels in host memory to a full-size mask in host memory."""
    seconds: list[float] = []
    waiting: deque[np.ndarray] = deque()  # frames whose masks lag

    def record(masks: list[np.ndarray]) -> None:
        for ids in masks:
            frame = waiting.popleft()
            if recorder:
                recorder.add(frame, ids)

    tracker.start()
    with closing(read_ahead((frame, stretch(frame, tracker.size)) for frame in clip.frames())) as frames:
        for frame, pixels in frames:
            with Stopwatch(job.device) as watch:
                masks = tracker.step(pixels)
            seconds.append(watch.seconds)
            job.report.step(items=1, seconds=watch.seconds, frame_ms=1000 * watch.seconds)
            waiting.append(frame)
            record(masks)
    masks, lagging_s = timed(tracker.finish, job.device)
    for back in range(1, len(masks) + 1):  # the last frames' share of the work
        seconds[-back] += lagging_s / len(masks)
    record(masks)
    return seconds
