"""Peak RAM of `train` on ten times the images, when the smaller dataset already fills the cache's budget."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure, finish
from segtui.data.cells import write_cells

IMAGES, SIDE, BUDGET = 30, 256, "20MB"


def train(scratch: Path, images: int) -> dict[str, Any]:
    data = scratch / f"cells-{images}"
    write_cells(data, images, size=SIDE, cells=1)
    options = {"model": scratch / "encoder", "epochs": 1, "cache_ram": BUDGET, "crop": 192}
    flags = [word for key, value in options.items() for word in ("--set", f"{key}={value}")]
    command = [sys.executable, "-m", "segtui", "train", str(data), "--json", *flags]
    home = {"SEGTUI_HOME": str(scratch / f"home-{images}")}
    return json.loads(subprocess.run(command, env={**os.environ, **home}, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    from transformers import Dinov2Config, Dinov2Model

    with tempfile.TemporaryDirectory() as scratch:
        # Features as wide as DINOv2-small's, from four thin random layers: only their size matters here.
        config = Dinov2Config(hidden_size=384, num_hidden_layers=4, num_attention_heads=6, mlp_ratio=1)
        Dinov2Model(config).save_pretrained(Path(scratch, "encoder"))
        few, many = train(Path(scratch), IMAGES), train(Path(scratch), 10 * IMAGES)
    peaks = [run["peak"]["ram_bytes"] for run in (few, many)]
    finish(
        "train_memory",
        Figure("peak RAM at ten times the images", peaks[1] / peaks[0], at_most=1.1),
        peak_bytes=peaks,
        caches=[run["results"]["cache"] for run in (few, many)],
    )


if __name__ == "__main__":
    main()
