import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from scipy import ndimage

from segtui.inference.outputs.polygons import joined, outlines

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools.mask.decode
masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=None).filter(np.any)


def by_centres(polygons, shape):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects([p.ravel().tolist() for p in polygons], *shape))) > 0


def with_edges(polygons, shape):
    picture = Image.new("1", shape[::-1])
    for polygon in polygons:
        ImageDraw.Draw(picture).polygon(polygon.ravel().tolist(), fill=1, outline=1)
    return np.asarray(picture)


def blobs(seed, sigma):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(90, 120)), sigma) > -0.02


@given(masks)
def test_outlines_give_any_mask_back_by_either_rule_of_filling(pixels):
    parts = outlines(pixels)
    assert len(parts) == ndimage.label(pixels, np.ones((3, 3)))[1]
    assert min(map(len, parts)) >= 3
    np.testing.assert_array_equal(by_centres(parts, pixels.shape), pixels)
    np.testing.assert_array_equal(with_edges(parts, pixels.shape), pixels)


@pytest.mark.parametrize("sigma", [0.5, 1.5, 4])
def test_holes_and_islands_in_holes_survive(sigma):
    pixels = blobs(0, sigma)
    assert (ndimage.binary_fill_holes(pixels) != pixels).any()
    for fill in (by_centres, with_edges):
        np.testing.assert_array_equal(fill(outlines(pixels), pixels.shape), pixels)


def test_parts_are_joined_without_adding_area():
    pixels = blobs(1, 4)
    assert len(parts := outlines(pixels)) > 1
    assert (by_centres([joined(parts)], pixels.shape) != pixels).sum() <= len(parts)


def test_a_tolerance_leaves_few_corners_and_moves_only_the_border():
    pixels = blobs(2, 6)
    exact, rough = outlines(pixels), outlines(pixels, 1.0)
    assert sum(map(len, rough)) < sum(map(len, exact)) / 2
    wrong = by_centres(rough, pixels.shape) != pixels
    padded = np.pad(pixels, 1)  # the image's border is a border of the mask too
    depth = ndimage.distance_transform_edt(padded) + ndimage.distance_transform_edt(~padded)
    assert depth[1:-1, 1:-1][wrong].max() < 2
