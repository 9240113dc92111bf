import numpy as np
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask
from scipy import ndimage

from segtui.data.rle import RunMask

seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)))
def test_runs_agree_with_the_pixels_and_with_pycocotools(pixels):
    mask, theirs = RunMask.from_array(pixels), coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    y, x = np.indices(pixels.shape).reshape(2, -1)
    assert np.array_equal(mask.to_array(), pixels)
    assert np.array_equal(mask.holds(y, x), pixels.ravel())
    assert np.array_equal(RunMask.from_coco(theirs).edges, mask.edges)
    assert mask.to_coco() == {
        "segmentation": {"size": list(pixels.shape), "counts": theirs["counts"].decode()},
        "area": pixels.sum(),
        "bbox": coco_mask.toBbox(theirs).tolist(),
    }


def test_coco_runs_of_no_length_are_passed_over():
    rle = coco_mask.frPyObjects({"size": [2, 3], "counts": [0, 0, 1, 2, 0, 1, 2]}, 2, 3)
    assert RunMask.from_coco(rle).edges.tolist() == [1, 2, 2, 4]


@seeded
@given(arrays(bool, array_shapes(min_dims=2, max_dims=3, max_side=6)).filter(np.any))
def test_a_mask_is_cropped_to_where_it_was_placed_in_an_image_or_a_volume(pixels):
    corner, shape = (3, 5, 1)[: pixels.ndim], (9, 12, 8)[: pixels.ndim]
    whole = np.zeros(shape, bool)
    whole[tuple(slice(start, start + side) for start, side in zip(corner, pixels.shape, strict=True))] = pixels
    mask = RunMask.from_array(pixels, corner, shape)
    box, inside = mask.cropped()
    assert np.array_equal(mask.to_array(), whole)
    assert [box] == ndimage.find_objects(whole.astype(int)) and np.array_equal(inside, whole[box])
