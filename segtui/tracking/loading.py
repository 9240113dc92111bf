"""From options to a loaded model and its compiler, for `track` and `frame-latency` alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from transformers import AutoConfig

from segtui.errors import InputError
from segtui.models.compiler import Compiler
from segtui.models.hub import load_pretrained, model_folder
from segtui.models.precision import choose_precision
from segtui.models.sam2.prompt import Prompt
from segtui.models.sam2.video import Sam2Tracker, load_sam2_video
from segtui.models.tracking import Tracker
from segtui.tracking.options import VideoOptions
from segtui.worker.job import Job
from segtui.worker.timing import summarize

_ONLY_FOR = {"SAM2": ("points", "boxes", "mask", "image_size"), "SAM3": ("text", "min_score", "max_objects")}
_EXAMPLES = {"SAM2": "facebook/sam2.1-hiera-tiny", "SAM3": "facebook/sam3"}


def is_sam3(options: VideoOptions) -> bool:
    """Which family the model is of. Options meant for the other one are refused, not ignored."""
    if model_folder(options.model) is None and options.model.startswith("facebook/sam"):
        kind = options.model.removeprefix("facebook/")  # this needs neither the network nor access
    else:
        kind = load_pretrained(AutoConfig, options.model, trust_remote_code=False).model_type
    if not kind.startswith(("sam2", "sam3")):
        raise InputError(f"{options.model} is neither SAM2 nor SAM3.", f"Choose one such as {_EXAMPLES['SAM2']}.")
    family, other = ("SAM3", "SAM2") if kind.startswith("sam3") else ("SAM2", "SAM3")
    misplaced = [name for name in _ONLY_FOR[other] if getattr(options, name, None) is not None]
    if family == "SAM3" and options.weights == "random":
        misplaced.append("weights=random")
    if misplaced:
        raise InputError(
            f"{misplaced[0]} is for {other}, but {options.model} is {family}.",
            f"Prompt it with {'text' if family == 'SAM3' else 'points'}, or set model={_EXAMPLES[other]}.",
        )
    return family == "SAM3"


def compiler_for(options: VideoOptions, job: Job) -> Compiler:
    return Compiler(options.compile_mode if options.compile else None, job.device, job.cache / "inductor")


def load_tracker(options: VideoOptions, job: Job, shape: tuple[int, int], prompts: Mapping[int, Prompt]) -> Tracker:
    """SAM2 follows `prompts`, and SAM3 the text in `options`."""
    # Any precision that is asked for by name is used, since what it costs is what these workloads measure.
    precision = choose_precision("auto", job.device) if options.precision == "auto" else options.precision
    if not is_sam3(options):
        torch.manual_seed(options.seed)
        model = load_sam2_video(options.model, options.weights, job.device, options.image_size)
        return Sam2Tracker(model, prompts, shape, precision)

    from segtui.models.sam3.video import Sam3Tracker, load_sam3  # SAM2 need not wait for its imports

    model, processor = load_sam3(options.model, job.device)
    if (min_score := getattr(options, "min_score", None)) is not None:  # only `track` has this and max_objects
        model.score_threshold_detection = model.new_det_thresh = min_score
    max_objects = getattr(options, "max_objects", None)
    return Sam3Tracker(model, processor, options.text or ["circle"], shape, precision, max_objects)


def statistics_ms(seconds: Sequence[float]) -> dict[str, float]:
    timing = summarize(seconds, scale=1000)
    return {"median": timing.median, "min": timing.min, "p95": timing.p95}
