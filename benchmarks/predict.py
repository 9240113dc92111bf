"""`predict` beside its network's bare forward pass, and the peak RAM of `predict` and `segment` on a huge image.

The speed is that of the real command on CamVid's JPEGs, from reading each file to its PNG and receipt being on disk.
The peer has the same images ready as tensors, and throws its logits away. Neither counts loading the model.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil
from PIL import Image

from benchmarks.harness import Figure, finish, test_data
from segtui.config.workload import KEEP_FREED_MEMORY
from segtui.data.images import list_images

SIDE = 12_000

FORWARD = """
import sys, time, torch
from segtui.data.images import read_image
from segtui.inference.pixels import as_reader
from segtui.inference.tiling import Tiles
from segtui.models.semantic.loading import load_semantic

torch.set_num_threads(int(sys.argv[1]))
model = load_semantic(sys.argv[2])
images = [Tiles(model, *as_reader(read_image(path), None), model.preprocessing.intensity) for path in sys.argv[3:]]
tensors = [image.pixels(place) for image in images for place in image.places()]
start = time.perf_counter()
with torch.inference_mode():
    for tensor in tensors:
        model.outputs(tensor)
print(len(images) / (time.perf_counter() - start))
"""


def segtui(home: Path, *arguments: object) -> dict[str, Any]:
    """The result, with the kernel's high-water mark of the worker's memory, which misses no brief peak."""
    command = [sys.executable, "-m", "segtui", *map(str, arguments), "--device", "cpu", "--json"]
    peak = 0
    with tempfile.TemporaryFile() as printed:
        process = psutil.Popen(command, env={**os.environ, "SEGTUI_HOME": str(home)}, stdout=printed)
        while True:
            try:
                code = process.wait(0.5)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, 0, *map(high_water_bytes, process.children(recursive=True)))
        printed.seek(0)
        result = json.load(printed)
    if code:
        sys.exit(f"segtui {arguments[0]} failed: {result.get('cause') or result}")
    return result | {"peak_bytes": max(peak, result["peak"]["ram_bytes"])}


def high_water_bytes(process: psutil.Process) -> int:
    try:
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    except (OSError, IndexError):  # it has ended, or this is not Linux
        return 0


def speed(scratch: Path, checkpoint: Path, rounds: int, limit: int) -> tuple[list[Figure], dict[str, Any]]:
    images = list_images(test_data() / "camvid/train")[:limit]
    (listed := scratch / "images.txt").write_text("\n".join(map(str, images)))
    ours, bare = [], []
    for _ in range(rounds):
        run = segtui(scratch, "predict", checkpoint, listed)
        ours.append(run["results"]["items_per_s"])
        command = [sys.executable, "-c", FORWARD, *map(str, (run["hardware"]["torch_threads"], checkpoint, *images))]
        bare.append(float(subprocess.check_output(command, env={**KEEP_FREED_MEMORY, **os.environ})))
    ratio = statistics.median(theirs / our for our, theirs in zip(ours, bare, strict=True))
    figure = Figure("predict's time over the bare forward pass", ratio, at_most=1.15)
    return [figure], {"predict_images_per_s": ours, "forward_images_per_s": bare}


def save_huge(path: Path, enlarged: bool) -> None:
    """A JPEG, which unlike a TIFF must be decoded whole: a mosaic of frames, or one frame, whose masks are huge."""
    frames = [Image.open(file) for file in list_images(test_data() / "camvid/train")]
    if enlarged:
        frames[0].resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(path, quality=90)
        return
    mosaic, (width, height) = Image.new("RGB", (SIDE, SIDE)), frames[0].size
    corners = [(left, top) for top in range(0, SIDE, height) for left in range(0, SIDE, width)]
    for number, corner in enumerate(corners):
        mosaic.paste(frames[number % len(frames)], corner)
    mosaic.save(path, quality=90)


def memory(scratch: Path, checkpoint: Path, workloads: list[str]) -> tuple[list[Figure], dict[str, Any]]:
    image, runs = scratch / "huge.jpg", {}
    commands = {
        "predict": ["predict", checkpoint, image, "--set=formats=png,overlays"],
        "segment": ["--preset=segment", f"--set=data={image}", "--set=overlays=true", "--set=points_per_side=8"],
    }
    for name in workloads:
        save_huge(image, enlarged=name == "segment")
        runs[name] = segtui(scratch, *commands[name])
    figures = [
        Figure(f"{name} with overlays, {SIDE:,} px: peak RAM in GB", run["peak_bytes"] / 1e9, at_most=2)
        for name, run in runs.items()
    ]
    return figures, {
        name: {"duration_s": run["duration_s"], "masks": run["results"]["masks"]} for name, run in runs.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, help="A model trained on CamVid. Without it one is trained first.")
    parser.add_argument("--only", choices=("speed", "predict-memory", "segment-memory"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--images", type=int, default=40)
    arguments = parser.parse_args()
    figures, details = [], {}
    with tempfile.TemporaryDirectory() as folder:
        scratch, checkpoint, only = Path(folder), arguments.checkpoint, arguments.only
        if checkpoint is None and only != "segment-memory":
            trained = segtui(scratch, "train", test_data() / "camvid", "--set", "ignore=11", "--set", "train_time=100")
            checkpoint = Path(trained["results"]["checkpoint"])
        if only in (None, "speed"):
            figures, details = speed(scratch, checkpoint, arguments.rounds, arguments.images)
        if only != "speed":
            more, facts = memory(
                scratch, checkpoint, [only.removesuffix("-memory")] if only else ["predict", "segment"]
            )
            figures, details = figures + more, details | facts
    finish("predict", *figures, **details)


if __name__ == "__main__":
    main()
