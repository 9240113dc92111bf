"""Scored objects whose outcomes are known."""

import numpy as np
from PIL import Image

from segtui.data.classes import IGNORE
from segtui.data.dataset import Case, Slice
from segtui.data.instances import Instances
from segtui.data.rasters import open_raster
from segtui.data.rle import RunMask
from segtui.metrics.objects import ObjectCounts
from segtui.review.index import read_review
from segtui.review.writer import ReviewWriter
from tests.tui.reviewed import CLASSES

SHAPE = (120, 160)


def boxes(*rows, **columns):
    """Each row is a class, a top, a left, a height and a width."""
    masks = [RunMask.from_array(np.ones(row[3:], bool), tuple(row[1:3]), SHAPE) for row in rows]
    return Instances.of_masks(masks, SHAPE, [row[0] for row in rows], **columns)


def scene():
    """Leaves: two right, two merged, one split, one missed, one false and one taken for a stem. One stem is right."""
    right = [(1, 5, 5, 20, 20), (1, 5, 25, 20, 20), (2, 60, 60, 50, 90)]
    # The missed leaf lies on the stem.
    true = boxes(
        *right, (1, 35, 5, 20, 20), (1, 35, 25, 20, 20), (1, 5, 60, 20, 30), (1, 70, 70, 20, 20), (1, 5, 100, 15, 20)
    )
    halves = (1, 5, 60, 20, 15), (1, 5, 75, 20, 15)
    return true, boxes((1, 35, 5, 20, 40), *halves, (1, 90, 10, 10, 10), (2, 5, 100, 15, 20), *right[::-1])


def reviewed(artifacts, photos, scenes, ignored=False):
    with ReviewWriter(artifacts, CLASSES, score_name="F1") as writer:
        for name, (true, found) in scenes.items():
            Image.new("RGB", SHAPE[::-1], (90, 90, 90)).save(photos / f"{name}.png")
            sample = Slice(Case(name, name, open_raster(photos / f"{name}.png"), "", None, [], []), None)
            labels = np.where(ignored, IGNORE, true.class_map())
            writer.add_slice(sample, labels, found.class_map(), ObjectCounts.of(true, found, labels).f1, (true, found))
    return read_review(artifacts)


def add_stack(writer, raster, true, found, numbered=True, indices=None):
    """Label images of the whole stack, whose objects are all of class 1."""
    case = Case("stack", "stack", raster, "", None, [], [])
    for index in indices or range(raster.slices):
        cuts = Instances.of_labels(true[index]), Instances.of_labels(found[index])
        cuts = cuts if numbered else (cuts[0], Instances.of_masks(cuts[1].masks, raster.shape))
        writer.add_slice(Slice(case, index), *(one.class_map() for one in cuts), None, cuts)


def cells():
    """In RAS: a right cell, one that is missed, and two on top of each other that are found as one."""
    true = np.zeros((40, 30, 8), np.int16)
    true[2:10, 2:10, 1:7], true[30:34, 4:8, 6:8], true[20:30, 15:25, 0:2], true[20:30, 15:25, 2:4] = 1, 2, 3, 4
    return true * 100, true, np.int16([0, 9, 0, 5, 5])[true]
