"""How busy `train` keeps a GPU, and `predict` beside a plain loop, as real commands on 2,000 generated images.

The plain loop opens a file, runs the same network on it in fp32, and saves its classes as a PNG. Neither side counts
loading the model. The targets are for an H100. On a CPU it gives the second figure alone.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import Figure, finish
from benchmarks.shapes import write_shapes
from segtui.data.images import list_images
from segtui.models.semantic.checkpoint import load_checkpoint
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder
from segtui.system.machine import nvml


def segtui(home: Path, *arguments: object) -> tuple[dict[str, Any], list[float]]:
    """The result, and the use of its GPU twice a second while it trained."""
    command = [sys.executable, "-m", "segtui", *map(str, arguments), "--json"]
    readings: list[tuple[float, dict[str, float | None]]] = []
    with tempfile.TemporaryFile() as printed:
        process = subprocess.Popen(command, env=os.environ | {"SEGTUI_HOME": str(home)}, stdout=printed)
        while process.poll() is None:
            readings.append((time.time(), {gpu.uuid: nvml().read(gpu).utilisation_percent for gpu in nvml().gpus}))
            time.sleep(0.5)
        printed.seek(0)
        run = json.load(printed)
    if process.returncode:
        sys.exit(f"segtui {arguments[0]} failed: {run.get('cause') or run}")
    phases = {name: began for began, name in read_run(RunFolder(Path(run["dir"]))).phases}
    during = (uses for at, uses in readings if phases.get("train", at) < at < phases.get("review", at))
    return run, [use for uses in during if (use := uses.get(run["hardware"].get("gpu_uuid"))) is not None]


@torch.no_grad()
def plain_loop(checkpoint: Path, images: list[Path], output: Path, device: str) -> float:
    network = load_checkpoint(checkpoint, device).network
    output.mkdir()
    for number, path in enumerate([images[0], *images]):
        if number == 1:  # the first was to warm up
            began = time.perf_counter()
        pixels = torch.from_numpy(np.array(Image.open(path))).to(device).permute(2, 0, 1)[None] / 255
        Image.fromarray(network(pixels)[0].argmax(0).byte().cpu().numpy()).save(output / f"{path.stem}.png")
    return len(images) / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--weights", choices=("pretrained", "random"), default="random")
    parser.add_argument("--time", type=int, default=60, help="The seconds to train.")
    parser.add_argument("--images", type=int, default=1000, help="How many to predict.")
    parser.add_argument("--data", type=Path, help="The generated set, if `train --keep` has left one.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch, device = Path(folder), f"--device={given.device}"
        if not (data := given.data or scratch / "shapes").exists():
            write_shapes(data)
        flags = f"--set=weights={given.weights}", f"--set=train_time={given.time}"
        trained, uses = segtui(scratch / "home", "train", data, device, *flags)
        checkpoint, images = Path(trained["results"]["checkpoint"]), data / "train/images"
        predicted, _ = segtui(scratch / "home", "predict", checkpoint, images, device, f"--set=limit={given.images}")
        plain = plain_loop(checkpoint, list_images(images)[: given.images], scratch / "plain", given.device)
    ours = predicted["results"]["items_per_s"]
    finish(
        "gpu_feeding",
        *([Figure("the GPU's use while training, in %", statistics.fmean(uses), at_least=80)] if uses else []),
        Figure("predict: times as fast as a plain loop", ours / plain, at_least=None if given.device == "cpu" else 10),
        predict_images_per_s=ours,
        plain_images_per_s=plain,
        training={key: trained["results"][key] for key in ("steps", "samples_per_s", "train_images", "encode_s")},
    )


if __name__ == "__main__":
    main()
