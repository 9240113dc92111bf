"""A finished run with three scored images, whose errors are known to the pixel."""

import numpy as np
from PIL import Image

from segtui.data.classes import IGNORE, Class
from segtui.metrics.confusion import Confusion
from segtui.review.index import Origin
from segtui.review.writer import ReviewWriter
from tests.tui.recorded import Recording

CLASSES = [Class(0, "background", (0, 0, 0)), Class(1, "leaf", (0, 200, 0)), Class(2, "stem", (200, 90, 0))]


def scenes():
    """bad has 1,200 missed pixels, 400 of the wrong class and 100 false. fair has no stem, and one false pixel."""
    truth = np.zeros((120, 160), np.int16)
    truth[20:80, 20:80], truth[-4:] = 1, IGNORE
    leaf_only = truth.copy()
    truth[40:100, 110:130] = 2
    bad, fair = truth.clip(0), leaf_only.clip(0)
    bad[20:40, 20:80], bad[40:60, 110:130], bad[100:110, 10:20] = 0, 1, 1
    fair[7, 150] = 1
    return {"good": (truth, truth.clip(0)), "bad": (truth, bad), "fair": (leaf_only, fair)}


def write_review(artifacts, photos, caption=""):
    """A photo's red is its column, and its green its row."""
    photos.mkdir(exist_ok=True)
    rows, columns = np.indices((120, 160), np.uint8)
    with ReviewWriter(artifacts, CLASSES, caption=caption) as review:
        for name, maps in scenes().items():
            Image.fromarray(np.dstack([columns, rows, np.full_like(rows, 77)])).save(photos / f"{name}.png")
            review.add(name, Origin.of_file(photos / f"{name}.png"), *maps, Confusion(CLASSES).add(*maps).miou)
        review.note("fair", "Suspect: a speck", (7, 150, 1, 1))
        review.note("bad", "Suspect: half a leaf", (20, 20, 20, 60))


def reviewed_run(photos):
    run = Recording("e5e5e5-plants", workload="evaluate").start()
    write_review(run.folder.artifacts, photos)
    return run.end()
