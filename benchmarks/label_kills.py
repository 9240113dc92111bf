"""Kills `segtui label` at random moments while it is being painted in, and checks that no saved stroke is lost.

A stroke counts as saved once the screen has begun to draw the next. Half of the ends are SIGKILL, and half a terminal
that goes away. After each, the labels are read as `train` reads them. The worker is off, as it holds no labels.

    python -m benchmarks.label_kills [--kills 100]
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import random
import tempfile
import threading
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Figure, finish
from benchmarks.label_terminal import Cell, Screen, is_written
from segtui.config.labels import LabelOptions
from segtui.data.formats.layouts import list_splits
from segtui.data.rasters import open_raster

SHAPE, CLASSES, LONGEST_S = (1500, 2000), "a,b,c,d,e,f", 0.8  # masks of this size take a while to write


def saved_labels(labels: Path) -> np.ndarray:
    (image,) = list_splits(LabelOptions(data=labels))["train"].images
    coded = image.labels.fitted(open_raster(image.image))[1][0].coded()
    return coded.translated({code: -1 if one.value is None else one.value for code, one in coded.markings.items()}, int)


def paint_until_killed(screen: Screen, painted: dict[Cell, int], rng: random.Random) -> tuple[Cell, int, int]:
    """Notes each saved stroke in `painted`. Gives the one in hand with its class, and how many were saved."""
    layout, in_hand, count = screen.place(SHAPE), None, 0
    cells = list(itertools.product(range(1, layout.rows - 1, 3), range(2, layout.columns - 2, 8)))
    killer = threading.Timer(rng.uniform(0, LONGEST_S), rng.choice([screen.process.kill, screen.hang_up]))
    with contextlib.suppress(OSError):  # the terminal has closed
        while True:
            cell = rng.choice([one for one in cells if not in_hand or one != in_hand[0]])
            class_id = rng.choice([one for one in range(CLASSES.count(",") + 1) if one != painted.get(cell)])
            screen.type(str(class_id + 1))
            screen.mouse(cell, 0)
            screen.until(lambda cell=cell: screen.has_drawn(cell))
            if in_hand:
                painted[in_hand[0]], count = in_hand[1], count + 1
                if count == 1:
                    killer.start()
            in_hand = cell, class_id
            screen.mouse(cell, 0, "m")
    killer.join()
    screen.process.wait()
    assert in_hand
    return *in_hand, count


def trial(work: Path, kills: int, seed: int = 0) -> dict[str, int]:
    rng, labels, painted = random.Random(seed), work / "labels", dict[Cell, int]()
    noise = np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8)
    Image.fromarray(noise).resize(SHAPE[::-1]).save(work / "photo.jpg")
    counts = dict.fromkeys(("strokes", "lost", "kills_with_masks_behind"), 0)
    for _ in range(kills):
        with Screen(
            [work / "photo.jpg", "-o", labels, "--set", f"classes={CLASSES}", "--set", "worker=false"]
        ) as screen:
            screen.until(lambda screen=screen: screen.image)
            screen.settle("no worker")
            layout = screen.place(SHAPE)
            last, class_id, strokes = paint_until_killed(screen, painted, rng)
        counts["kills_with_masks_behind"] += not is_written(labels)
        stored = saved_labels(labels)
        found = {cell: int(stored[layout.pixel_near(cell[1] + 0.5, cell[0] + 0.5)]) for cell in {*painted, last}}
        if found[last] == class_id:  # the stroke in hand may have been saved, or not
            painted[last] = class_id
        counts["strokes"] += strokes
        counts["lost"] += sum(found[cell] != wanted for cell, wanted in painted.items())
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as work:
        counts = trial(Path(work), kills)
    finish("label_kills", Figure(f"saved strokes lost in {kills} kills", counts.pop("lost"), at_most=0), **counts)


if __name__ == "__main__":
    main()
