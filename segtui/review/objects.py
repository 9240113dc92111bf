"""Objects that may overlap, as one true and one predicted map of object numbers."""

from __future__ import annotations

import numpy as np

from segtui.data.classes import IGNORE
from segtui.data.instances import Instances


def object_maps(true: Instances, found: Instances, ignored: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
    """Each found mask is the prediction for the true object of its index, and takes that object's number.

    Where one object claims a pixel rightly and another wrongly, the wrong claim shows.
    """
    right, wrong = np.zeros((2, *true.shape), np.int32)
    for index in true.painting_order():
        box, pixels = found.masks[index].cropped()
        inside = true.masks[index].to_array()[box]
        right[box][pixels & inside] = wrong[box][pixels & ~inside] = index + 1
    truth = true.id_map().astype(np.int32)
    return np.where(ignored & (truth == 0), IGNORE, truth), np.where(wrong > 0, wrong, right)
