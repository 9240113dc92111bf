"""How soon `segtui review` shows a run of 10,000 scored images, and how soon it answers a key.

The real command runs in a pseudo-terminal. It has opened when the worst image's pictures and legend have arrived. The
masks are made up, with 11 classes at 480x360, and are written by the code that `evaluate` uses. So is a made-up
CT of 512x512x600 voxels with 20 classes, which has opened when its own file has been read.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from benchmarks.dashboard import EMPTY_APP, SEGTUI, Terminal, first_paint
from benchmarks.harness import Figure, finish
from segtui.data.classes import Class, default_colour
from segtui.data.dataset import Case, Slice
from segtui.data.rasters import open_raster
from segtui.data.rasters.intensity import Intensity
from segtui.record.events.lines import encode
from segtui.record.storage.folder import RunFolder, create_run
from segtui.record.storage.spec import Spec
from segtui.review.files import index_file
from segtui.review.index import Origin
from segtui.review.writer import ReviewWriter

CLASSES = [Class(number, f"kind {number}", default_colour(number)) for number in range(11)]
LEGEND = "wrong class"


def ended_run() -> RunFolder:
    folder = create_run(Spec("evaluate", name="made-up"))
    events = [{"t": time.time(), "ev": "start"}, {"t": time.time(), "ev": "end", "status": "ok"}]
    folder.claim_attempt(0).events.write_bytes(b"".join(map(encode, events)))
    return folder


def scored_run(images: int, photo: Path) -> RunFolder:
    folder, random = ended_run(), np.random.default_rng(0)
    Image.fromarray(random.integers(256, size=(90, 120, 3), dtype=np.uint8)).resize((480, 360)).save(photo)
    with ReviewWriter(folder.artifacts, CLASSES) as review:
        for number in range(images):
            truth = random.integers(len(CLASSES), size=(6, 8), dtype=np.int16).repeat(60, 0).repeat(60, 1)
            review.add(f"image-{number:05}", Origin.of_file(photo), truth, np.roll(truth, 7, 1), random.random())
    return folder


def scored_scan(file: Path) -> RunFolder:
    """Twenty balls in a noisy body, each predicted a little too small and to one side."""
    folder, random = ended_run(), np.random.default_rng(0)
    classes = [Class(n, f"organ {n}" if n else "background", default_colour(n)) for n in range(21)]
    balls = random.integers((60, 150, 130, 40), (540, 360, 380, 90), (20, 4)).tolist()
    rows, columns = np.ogrid[:512, :512]

    def labels(index: int, shift: int) -> np.ndarray:
        drawn = np.zeros((512, 512), np.int16)
        for number, (z, y, x, radius) in enumerate(balls, 1):
            if (squared := (radius - shift) ** 2 - (index - z) ** 2) > 0:
                drawn[(rows - y) ** 2 + (columns - x - 2 * shift) ** 2 < squared] = number
        return drawn

    body = np.where((rows - 256) ** 2 * 1.5 + (columns - 256) ** 2 < 245**2, -80, -1000)
    values = np.empty((600, 512, 512), np.int16)
    for index in range(len(values)):
        values[index] = body + labels(index, 0) * 15 + random.integers(-20, 20, body.shape)
    nibabel.save(nibabel.Nifti1Image(values.T, np.diag([-0.8, -0.8, 1, 1])), file)
    raster = open_raster(file)
    case = Case("scan", "scan", raster, "", None, [], [])  # type: ignore[arg-type]
    with ReviewWriter(folder.artifacts, classes, Intensity((0,), (-160,), (240,), 1, True, ct=(True,))) as review:
        for index in range(raster.slices):
            review.add_slice(Slice(case, index), labels(index, 0), labels(index, 2), None)
    return folder


def answer_s(terminal: Terminal, key: str) -> float:
    answers = []
    for _ in range(15):
        terminal.drain(0.4)
        answers.append(terminal.wait_for("▀", key))
    return round(statistics.median(answers), 3)


def scan_figures(run: RunFolder) -> list[Figure]:
    command = [*SEGTUI, "review", run.id]
    draft, whole = first_paint(command, LEGEND), first_paint(command, "level")
    with Terminal(command) as terminal:
        terminal.wait_for("level")
        one = answer_s(terminal, ".")
        terminal.wait_for("sagittal", "t")
        terminal.wait_for("▀", "p")
        across = answer_s(terminal, ".")
        memory = terminal.process.memory_info().rss
    return [
        Figure("CT: from the command to the run's copy of the worst slice, s", draft),
        Figure("CT: from the command to its own values, s", whole),
        Figure("CT: key to the next slice, median s", one, at_most=0.15),
        Figure("CT: the same across its slices, with three planes, median s", across),
        Figure("CT: RSS, MB", round(memory / 1e6)),
        Figure("CT: the review's index, bytes", index_file(run.artifacts).stat().st_size),
    ]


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
            answer, memory = answer_s(terminal, "j"), terminal.process.memory_info().rss
        of_scan = scan_figures(scored_scan(Path(home, "scan.nii.gz")))
    finish(
        "review",
        Figure(f"{images:,} images: from the command to the pictures, s", opened, at_most=1),
        Figure("the same over an empty Textual app's start", round(opened / floor, 2)),
        Figure("10 images: from the command to the pictures, s", small),
        Figure("key to the next image's pictures, median s", answer, at_most=0.15),
        Figure("RSS, MB", round(memory / 1e6)),
        *of_scan,
        empty_app_first_paint_s=floor,
    )


if __name__ == "__main__":
    main()
