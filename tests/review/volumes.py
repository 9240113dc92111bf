"""Scored volumes whose errors are known to the voxel. Arrays are in RAS: [right, anterior, superior]."""

import nibabel
import numpy as np
from nibabel.orientations import axcodes2ornt, ornt_transform

from segtui.data.classes import Class
from segtui.data.dataset import Case, Slice
from segtui.data.rasters import open_raster
from segtui.data.rasters.intensity import Intensity
from segtui.review.index import read_review
from segtui.review.writer import ReviewWriter

CLASSES = [Class(0, "background", (0, 0, 0)), Class(1, "liver", (200, 60, 0)), Class(2, "spleen", (0, 60, 200))]
CT = Intensity((0,), (-160.0,), (240.0,), 1, deep=True, ct=(True,))


def patient():
    """Its values, truth and prediction. Slice 5 misses 60 voxels of liver, and slice 1 all of a spleen of 4."""
    right, anterior, superior = np.indices((40, 30, 8))
    truth = np.zeros(right.shape, np.int16)
    truth[24:36, 14:26, 3:7], truth[4:6, 4:6, 1] = 1, 2
    predicted = np.where(truth == 2, 0, truth)
    predicted[30:36, 16:26, 5] = 0
    return (right * 40 + anterior + superior * 7 - 1000).astype(np.int16), truth, predicted


def stored(path, arrays, orientation="RAS", spacing=(1.5, 1.5, 10)):
    """The file of the first array, and the others as its [slices, rows, columns]."""
    turn = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(orientation))
    image, *masks = (nibabel.Nifti1Image(each, np.diag([*spacing, 1])).as_reoriented(turn) for each in arrays)
    nibabel.save(image, path)
    return open_raster(path), *(np.asarray(mask.dataobj).T for mask in masks)


def add(writer, name, raster, truth, predicted, indices=None):
    case = Case(name, name, raster, "", None, [], [])
    for index in indices or range(raster.slices):
        writer.add_slice(Slice(case, index), truth[index], predicted[index], None)


def reviewed(artifacts, *volume, classes=CLASSES, intensity=CT, indices=None):
    with ReviewWriter(artifacts, classes, intensity) as writer:
        add(writer, "case", *volume, indices)
    review = read_review(artifacts)
    return review, review.images[0]
