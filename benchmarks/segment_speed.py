"""Seconds a frame and peak memory of `segtui --preset segment`, against transformers' pipeline and a plain loop.

Each arm has a fresh process, the same frame, model and thresholds, and model loading left out.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from benchmarks.harness import Figure, finish, test_data
from segtui.config.workload import KEEP_FREED_MEMORY
from segtui.data.video import first_frame
from segtui.metrics.overlap import mask_iou

BATCHES = (1, 2, 4, 8, 16)
TRIAL_POINTS = 32
COPIES = 3


def peak_bytes(who: int) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def ours(clip: Path, model: str, side: int, device: str) -> dict[str, Any]:
    """The whole command, so decoding the clip and saving its masks are in the time."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "clips").mkdir()
        for copy in range(COPIES):
            shutil.copyfile(clip, folder / "clips" / f"{copy}.mp4")
        options = {"data": folder / "clips", "output": folder / "masks", "model": model, "points_per_side": side}
        command = [sys.executable, "-m", "segtui", "--preset", "segment", "--device", device, "--json"]
        command += [f"--set={key}={value}" for key, value in options.items()]
        done = subprocess.run(command, env=os.environ | {"SEGTUI_HOME": name}, stdout=subprocess.PIPE, check=True)
        result, stored = json.loads(done.stdout), json.loads((folder / "masks/0.mp4.masks.json").read_text())
    return {
        "frame_s": 1 / result["results"]["items_per_s"],
        "peak_bytes": result["peak"]["ram_bytes"],
        "masks": [coco_mask.decode(mask["segmentation"]) for mask in stored["masks"]],
    }


def plain_loop(clip: Path, model: str, side: int, device: str) -> dict[str, Any]:
    """It resizes only the masks that pass, and takes the batch size that was fastest in a short trial."""
    import torch

    from segtui.models.mask_filter import Grid
    from segtui.models.sam2.image import input_size, load_sam2, to_pixel_values
    from segtui.worker.timing import timed
    from segtui.workloads.self_test.stock import plain_masks

    sam2, frame = load_sam2(model, device=device), first_frame(clip)
    size = input_size(sam2.config)
    batches = BATCHES if device == "cpu" else tuple(16 * batch for batch in BATCHES)
    with torch.inference_mode():
        embeddings = sam2.get_image_embeddings(to_pixel_values(frame, size, device))
        points = size * torch.rand(1, max(TRIAL_POINTS, 2 * batches[-1]), 1, 2, device=device)

        def point_s(batch: int) -> float:
            def forward(chunk: torch.Tensor) -> float:
                return timed(lambda: sam2(image_embeddings=embeddings, input_points=chunk), device)[1]

            forward(points[:, :batch])
            return float(np.median([forward(chunk) for chunk in points.split(batch, dim=1)])) / batch

        trial = {batch: point_s(batch) for batch in batches}
    best = min(trial, key=trial.__getitem__)
    (masks, _), seconds = timed(lambda: plain_masks(sam2, frame, Grid(side), best), device)
    return {"frame_s": seconds, "batch": best, "point_s_by_batch": trial, "masks": masks}


def pipeline(clip: Path, model: str, side: int, device: str) -> dict[str, Any]:
    """A peer for speed only: its grid never reaches the bottom of a wide frame."""
    import transformers
    from PIL import Image

    generator = transformers.pipeline("mask-generation", model=model, device=device)
    picture = Image.fromarray(first_frame(clip))
    start = time.perf_counter()
    masks = generator(picture, points_per_crop=side)["masks"]
    seconds = time.perf_counter() - start
    return {"frame_s": seconds, "peak_bytes": peak_bytes(resource.RUSAGE_SELF), "masks": [None] * len(masks)}


def in_fresh_process(arm: Callable[..., dict[str, Any]], environment: dict[str, str], *arguments: Any) -> Any:
    before = dict(os.environ)
    os.environ.update(environment)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(arm, *arguments).result()
    finally:
        os.environ.clear()
        os.environ.update(before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/sam2.1-hiera-tiny")
    parser.add_argument("--points-per-side", type=int, default=32)
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    arguments = (test_data() / "clips/clips/bedroom.mp4", given.model, given.points_per_side, given.device)
    arms = {
        "ours": ours(*arguments),
        # The allocator settings spare the loop its page faults. Ours runs without them.
        "plain_loop": in_fresh_process(plain_loop, KEEP_FREED_MEMORY, *arguments),
        "pipeline": in_fresh_process(pipeline, {}, *arguments),
    }
    found, expected = arms["ours"]["masks"], arms["plain_loop"]["masks"]
    agreement = min((max((mask_iou(one, other) for other in found), default=0) for one in expected), default=0)
    finish(
        "segment_speed",
        Figure("speed-up over the pipeline", arms["pipeline"]["frame_s"] / arms["ours"]["frame_s"], at_least=7),
        Figure("speed-up over the plain loop", arms["plain_loop"]["frame_s"] / arms["ours"]["frame_s"], at_least=3.5),
        Figure("peak RAM in GB", arms["ours"]["peak_bytes"] / 1e9, at_most=1.5),
        Figure("masks more or fewer than the plain loop", abs(len(found) - len(expected)), at_most=0),
        Figure("least IoU with the plain loop's masks", agreement, at_least=0.99),
        **{name: arm | {"masks": len(arm["masks"])} for name, arm in arms.items()},
    )


if __name__ == "__main__":
    main()
