"""A sitting at a folder of labels, with no screen."""

import contextlib

import numpy as np

from segtui.config.labels import LabelOptions
from segtui.data.dataset import open_dataset
from segtui.data.labels.class_tables import listed
from segtui.labelling.items import Collection
from segtui.labelling.session import Session
from segtui.labelling.stroke import Stroke
from segtui.labelling.tools import Draft
from tests.predictions import Silent

NAMES = ("background", "cell", "dirt")


def session_of(data, output, has_objects=False, **options):
    collection = Collection.of_dataset(LabelOptions(data=data, **options))
    return Session(collection or Collection.of_images(data, None).with_classes(listed("", NAMES)), output, has_objects)


@contextlib.contextmanager
def editing(session, place=0):
    """Gives the sheet, and its first plane."""
    opened = session.open(session.collection.items[place])
    sheet = session.sheet(opened)
    try:
        yield sheet, opened.subject().plane
    finally:
        sheet.close()


def paint(session, sheet, plane, class_id, *points, radius=1):
    draft = Draft(sheet.cut(plane), session.scheme)
    draft.paint(Stroke(points, radius), class_id)
    return sheet.change(plane, draft.cells)


def read_back(folder, **options):
    """The dataset, and the labels of each case as [slices, H, W]."""
    dataset = open_dataset(LabelOptions(data=folder, **options), Silent())
    return dataset, {case.name: np.stack([one.read_labels() for one in case.slices]) for case in dataset.cases}
