"""How soon `segtui review` shows a run of 10,000 scored images, and how soon it answers a key.

The real command runs in a pseudo-terminal. It has opened when the worst image's pictures and legend have arrived. The
masks are made up, with 11 classes at 480x360, and are written by the code that `evaluate` uses.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.dashboard import EMPTY_APP, SEGTUI, Terminal, first_paint
from benchmarks.harness import Figure, finish
from segtui.data.classes import Class, default_colour
from segtui.record.events.lines import encode
from segtui.record.storage.folder import RunFolder, create_run
from segtui.record.storage.spec import Spec
from segtui.review.index import Origin
from segtui.review.writer import ReviewWriter

CLASSES = [Class(number, f"kind {number}", default_colour(number)) for number in range(11)]
LEGEND = "wrong class"


def scored_run(images: int, photo: Path) -> RunFolder:
    folder, random = create_run(Spec("evaluate", name="made-up")), np.random.default_rng(0)
    events = [{"t": time.time(), "ev": "start"}, {"t": time.time(), "ev": "end", "status": "ok"}]
    folder.claim_attempt(0).events.write_bytes(b"".join(map(encode, events)))
    Image.fromarray(random.integers(256, size=(90, 120, 3), dtype=np.uint8)).resize((480, 360)).save(photo)
    with ReviewWriter(folder.artifacts, CLASSES) as review:
        for number in range(images):
            truth = random.integers(len(CLASSES), size=(6, 8), dtype=np.int16).repeat(60, 0).repeat(60, 1)
            review.add(f"image-{number:05}", Origin.of_file(photo), truth, np.roll(truth, 7, 1), random.random())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    images = parser.parse_args().images
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"SEGTUI_HOME": home, "PYTHONPYCACHEPREFIX": str(Path(home, "bytecode"))}
        many, few = (scored_run(count, Path(home, f"{count}.jpg")).id for count in (images, 10))
        floor = first_paint([sys.executable, "-c", EMPTY_APP], "peak")
        opened, small = (first_paint([*SEGTUI, "review", run], LEGEND) for run in (many, few))
        with Terminal([*SEGTUI, "review", many]) as terminal:
            terminal.wait_for(LEGEND)
            answers = []
            for _ in range(15):
                terminal.drain(0.4)
                answers.append(terminal.wait_for("▀", "j"))
            memory = terminal.process.memory_info().rss
    finish(
        "review",
        Figure(f"{images:,} images: from the command to the pictures, s", opened, at_most=1),
        Figure("the same over an empty Textual app's start", round(opened / floor, 2)),
        Figure("10 images: from the command to the pictures, s", small),
        Figure("key to the next image's pictures, median s", round(statistics.median(answers), 3), at_most=0.15),
        Figure("RSS, MB", round(memory / 1e6)),
        empty_app_first_paint_s=floor,
    )


if __name__ == "__main__":
    main()
