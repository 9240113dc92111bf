"""Milliseconds an image of `segment` in 16 bits, and how far its masks agree with fp32's, beside stock transformers.

An image is timed from decoded pixels to masks in host memory. On an H100 with the large model the target is the 120 ms
of PyTorch's own fast SAM2, which changed the number of masks on 27% of images:

    python -m benchmarks.segment_precision --device cuda --model facebook/sam2.1-hiera-large --compile

Random weights need no download. Half of their masks pass `conf` and none is stable, so they give times only.
"""

from __future__ import annotations

import argparse
import os
import statistics
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Figure, finish, test_data
from segtui.data.circles import Circles
from segtui.data.video import first_frame
from segtui.metrics.agreement import agreement
from segtui.models.compiler import Compiler
from segtui.models.mask_filter import Grid
from segtui.models.precision import autocast
from segtui.models.sam2.automatic_masks import PLAIN_BATCH, FastSam2Segmenter
from segtui.models.sam2.image import load_sam2
from segtui.worker.device import device_facts, select_device
from segtui.worker.timing import timed
from segtui.workloads.self_test.stock import plain_masks

PYTORCH_MS, PYTORCH_CHANGED = 120, 0.27


def pictures(count: int, made_up: bool) -> list[np.ndarray]:
    if made_up:
        return [Circles((1080, 1920), 8, 120, 0, seed).frame(0) for seed in range(count)]
    folders = (test_data() / name for name in ("clips/clips", "blackswan/frames", "camvid/train"))
    clips, frames, streets = (
        sorted(path for path in folder.rglob("*") if path.suffix in (".mp4", ".jpg", ".png")) for folder in folders
    )
    return [first_frame(path) for path in [*clips, frames[0], *streets[:: max(len(streets) // count, 1)]][:count]]


def measure(segment: Callable[[np.ndarray], Any], images: list[np.ndarray], device: torch.device) -> tuple[Any, float]:
    """The masks of each image, and the median milliseconds. A CPU needs no warm-up that is worth its time."""
    if device.type != "cpu":
        segment(images[0])
    masks, seconds = zip(*(timed(partial(segment, image), device) for image in images), strict=True)
    return masks, 1000 * statistics.median(seconds)


def stages_ms(segmenter: FastSam2Segmenter, image: np.ndarray, device: torch.device) -> dict[str, float]:
    """Where to look if the target is missed. Each stage is the time that it adds to those before it."""
    grid = segmenter.grid
    calls = {
        "encoder": lambda: segmenter.logits(image, grid),
        "transformer": lambda: list(segmenter.logits(image, replace(grid, conf=1))),
        "upscaling": lambda: list(segmenter.logits(image, grid)),
        "filter": lambda: segmenter(image),
    }
    with torch.inference_mode():
        totals = [1000 * statistics.median(timed(call, device)[1] for _ in range(5)) for call in calls.values()]
    return dict(zip(calls, np.diff(totals, prepend=0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="facebook/sam2.1-hiera-tiny")
    parser.add_argument("--weights", choices=("pretrained", "random"), default="pretrained")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=("bf16", "fp16"), default="bf16")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--images", type=int, help="By default 30, or 4 on a CPU.")
    parser.add_argument("--points-per-side", type=int, default=32)
    given = parser.parse_args()
    device, random = select_device(given.device), given.weights == "random"
    on_gpu, grid = device.type != "cpu", Grid(given.points_per_side)
    images = pictures(given.images or (30 if on_gpu else 4), random and not os.environ.get("SEGTUI_TEST_DATA"))
    torch.manual_seed(0)
    model = load_sam2(given.model, given.weights, device)
    if random:
        with torch.inference_mode():
            batches = FastSam2Segmenter(model, grid).logits(images[0], Grid(8, conf=-1))
            grid = replace(grid, conf=float(torch.cat([scores for _, scores in batches]).median()))

    ours, ms = FastSam2Segmenter(model, grid, given.precision), {}
    exact, ms["fp32"] = measure(ours.in_fp32(), images, device)
    masks, ms[given.precision] = measure(ours, images, device)
    with Compiler("auto" if given.compile else None, device) as compiler:
        if given.compile:
            ours.compile(compiler)
            with compiler.timing():
                masks, ms["compiled"] = measure(ours, images, device)
    our_ms = ms["compiled" if given.compile else given.precision]
    figures, details = [Figure("speed-up over fp32", ms["fp32"] / our_ms, at_least=1)], {}

    if on_gpu:  # on a CPU, benchmarks/segment_speed.py times the stock loop
        details["stages_ms"] = stages_ms(ours, images[0], device)
        with autocast(given.precision, device):
            loop = partial(plain_masks, model, grid=grid, batch=PLAIN_BATCH["accelerator"])
            _, ms["stock"] = measure(loop, images[:5], device)
        figures.append(Figure(f"speed-up over stock {given.precision}", ms["stock"] / our_ms, at_least=2))
        as_pytorch = given.compile and "large" in given.model and "H100" in str(device_facts(device)["gpu"])
        figures.append(Figure("ms an image", our_ms, at_most=PYTORCH_MS if as_pytorch else None))
    if not random:
        found = agreement(zip(masks, exact, strict=True))
        details["agreement"] = asdict(found)
        most_changed = PYTORCH_CHANGED / 2 if len(images) >= 30 else None  # fewer images cannot tell
        figures.append(Figure("share of masks that fp32 has too", found.share or 0, at_least=0.9))
        figures.append(
            Figure("share of images with another count", found.count_changed / found.images, None, most_changed)
        )
    finish("segment_precision", *figures, ms=ms, compile=compiler.account(), **details, **device_facts(device))


if __name__ == "__main__":
    main()
