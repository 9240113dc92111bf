import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from scipy import ndimage
from skimage.measure import points_in_poly

from segtui.inference.outputs import polygons
from segtui.inference.outputs.polygons import joined
from tests.predictions import instances_of
from tests.predictions import outlines_of as outlines

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools.mask.decode
masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=None).filter(np.any)


def by_centres(parts, shape):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects([p.ravel().tolist() for p in parts], *shape))) > 0


def with_edges(parts, shape):
    picture = Image.new("1", shape[::-1])
    for polygon in parts:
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


def cross(rings):
    """Whether any two edges meet that do not follow one another."""
    starts = np.concatenate(rings) @ (1, 1j)
    ends = np.concatenate([np.roll(ring, -1, 0) for ring in rings]) @ (1, 1j)
    first, last = ((points[None] - starts[:, None]) * (ends - starts).conj()[:, None] for points in (starts, ends))
    reaches = (first.imag * last.imag <= 0) & ((first.imag != 0) | (last.imag != 0))
    follows = starts[:, None] == ends[None]
    return len(set(starts)) < len(starts) or (reaches & reaches.T & ~follows & ~follows.T).any()


@pytest.mark.parametrize("tolerance", [0, None, 2, 50])
def test_rings_never_cross_and_holes_stay_inside_their_parts(tolerance):
    each = [blobs(seed, sigma)[:24, :30] for seed, sigma in enumerate([0.5, 1, 2, 3])]
    for pixels, parts in zip(each, polygons.outlines(instances_of(each), tolerance, holes=True), strict=True):
        rings = [ring for part in parts for ring in part]
        assert len(parts) == ndimage.label(pixels, np.ones((3, 3)))[1]
        assert len(rings) - len(parts) == ndimage.label(~np.pad(pixels, 1))[1] - 1
        assert min(map(len, rings)) >= 4 and not cross(rings)
        assert all(points_in_poly(hole, shell).all() for shell, *holes in parts for hole in holes)


def test_by_default_large_objects_have_few_corners_and_thin_ones_keep_their_pixels():
    y, x = np.mgrid[:220, :220]
    discs = [np.hypot(y - 110.3, x - 109.6) < radius for radius in (10, 30, 100)]
    thin = [(y == 5) & (x == 9), y == x, y == x // 3, np.abs(y - 100 - 30 * np.sin(x / 20)) < 1.5]
    found = polygons.outlines(instances_of(discs + thin))
    assert all(len(ring) <= 24 for ((ring,),) in found[: len(discs)])
    for pixels, parts in zip(discs + thin, found, strict=True):
        filled = by_centres([ring for (ring,) in parts], pixels.shape)
        assert (filled & pixels).sum() / (filled | pixels).sum() > 0.95
