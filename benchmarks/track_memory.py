"""Peak RAM of `track` at 1,000 frames against 100, as its supervisor measures it, on small random models.

The frames are 512 x 512 circles and every mask is written and scored, so a leak anywhere on the way would show.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Figure, finish
from tests.tiny_video import save_tiny_sam2_video, save_tiny_sam3

SHORT, LONG = 100, 1000
MODELS = {"sam2": save_tiny_sam2_video, "sam3": save_tiny_sam3}


def peak_bytes(model: Path, frames: int) -> int:
    options = {"model": model, "frames": frames, "num_objects": 3, "width": 512, "height": 512}
    command = [sys.executable, "-m", "segtui", "--preset", "sam2-track", "--device", "cpu", "--json"]
    command += [f"--set={name}={value}" for name, value in options.items()]
    done = subprocess.run(command, env={**os.environ, "SEGTUI_HOME": str(model.parent)}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    result = json.loads(done.stdout)
    assert result["results"]["frames"] == frames and result["results"]["objects"]
    return result["peak"]["ram_bytes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    peaks = {}
    with tempfile.TemporaryDirectory() as home:
        for name in parser.parse_args().models:
            model = MODELS[name](Path(home) / name)
            peaks[name] = {frames: peak_bytes(model, frames) for frames in (SHORT, LONG)}
    figures = [
        Figure(f"{name}: peak RAM at {LONG:,} frames over that at {SHORT}", peak[LONG] / peak[SHORT], at_most=1.05)
        for name, peak in peaks.items()
    ]
    finish("track_memory", *figures, peak_ram_bytes=peaks)


if __name__ == "__main__":
    main()
