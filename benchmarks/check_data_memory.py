"""Peak RAM of `check-data` on images of 12,000 px, beside a plain script that counts the classes of one of them.

Both are the peak RSS of a process of their own, which the kernel records, so no short peak is missed.
"""

from __future__ import annotations

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.harness import Figure, finish

SIDE = 12_000

PEER = """
import sys, numpy as np
from PIL import Image
Image.MAX_IMAGE_PIXELS = None
image, mask = (np.asarray(Image.open(path)) for path in sys.argv[1:])
print(np.unique(mask, return_counts=True)[1].tolist())
"""
OURS = """
import pathlib, sys, unittest.mock
from segtui.workloads.check_data.options import CheckDataOptions
from segtui.workloads.check_data.run import run
job = unittest.mock.Mock(artifacts=pathlib.Path(sys.argv[2]))
print([one["pixels"] for one in run(CheckDataOptions(data=sys.argv[1], overlays=1), job)["classes"]])
"""
# Not getrusage, which starts from the size of the process that forked.
PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"


def write_pair(folder: Path, suffix: str) -> list[Path]:
    random = np.random.default_rng(0)
    image = Image.fromarray(random.integers(0, 256, (60, 60, 3), np.uint8)).resize((SIDE, SIDE), Image.Resampling.BOX)
    mask = Image.fromarray(random.integers(0, 4, (60, 60), np.uint8)).resize((SIDE, SIDE), Image.Resampling.NEAREST)
    paths = [folder / "images" / f"0{suffix}", folder / "masks" / "0.png"]
    for path in paths:
        path.parent.mkdir(parents=True)
    if suffix == ".tif":
        tifffile.imwrite(paths[0], np.asarray(image), tile=(512, 512), compression="zlib")
    else:
        image.save(paths[0], compress_level=1)
    mask.save(paths[1], compress_level=1)
    return paths


def measure(code: str, *arguments: Path) -> tuple[int, list[int]]:
    """The script's peak bytes, and the pixels of each class that it counted."""
    done = subprocess.run(
        [sys.executable, "-c", code + PEAK, *arguments], stdout=subprocess.PIPE, text=True, check=True
    )
    counts, peak = done.stdout.splitlines()
    return int(peak) * 1024, json.loads(counts)


def main() -> None:
    peaks = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        peaks["peer"], expected = measure(PEER, *write_pair(root / "png", ".png"))
        write_pair(root / "tiff", ".tif")
        shutil.copytree(root / "png", root / "four")
        for path, number in itertools.product(list(root.glob("four/*/0.png")), "123"):
            path.with_stem(number).hardlink_to(path)
        for name, copies in (("png", 1), ("tiff", 1), ("four", 4)):
            peaks[name], counts = measure(OURS, root / name, root / "artifacts")
            assert counts == [copies * count for count in expected], name
    finish(
        "check_data_memory",
        Figure("peak RAM on a PNG, over the plain script's", peaks["png"] / peaks["peer"], at_most=0.6),
        Figure("peak RAM on a tiled TIFF, over the plain script's", peaks["tiff"] / peaks["peer"], at_most=0.4),
        Figure("peak RAM on four PNGs, over one", peaks["four"] / peaks["png"], at_most=1.15),
        peak_bytes=peaks,
    )


if __name__ == "__main__":
    main()
