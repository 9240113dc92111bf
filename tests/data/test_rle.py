import numpy as np
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from segtui.data.rle import RunMask, id_map


@settings(derandomize=True, deadline=None, database=None)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)).filter(np.any))
def test_runs_agree_with_the_pixels_and_with_pycocotools(pixels):
    mask, theirs = RunMask.from_array(pixels, 0.5), coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    y, x = np.indices(pixels.shape)
    assert np.array_equal(mask.to_array(), pixels)
    assert np.array_equal(mask.holds(x, y), pixels)
    assert mask.to_coco() == {
        "segmentation": {"size": list(pixels.shape), "counts": theirs["counts"].decode()},
        "area": pixels.sum(),
        "bbox": coco_mask.toBbox(theirs).tolist(),
    }


def test_the_smallest_mask_stays_on_top_and_the_first_of_equals():
    rows = [[0, 1, 1, 0, 0], [1, 1, 1, 1, 0], [0, 0, 1, 1, 0]]
    masks = [RunMask.from_array(np.array([row]), 0.5) for row in rows]
    assert id_map(masks, 1, 5).tolist() == [[2, 1, 1, 3, 0]]
