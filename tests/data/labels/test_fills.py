import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw

from segtui.data.labels.fills import fill_labelme, fill_yolo
from segtui.inference.outputs.polygons import joined
from tests.predictions import outlines_of

SIZE = (40, 56)
masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=None).filter(np.any)


@pytest.mark.parametrize("spread", [0.05, 0.99, 1.3])
def test_yolo_polygons_are_filled_as_opencv_fills_them(spread):
    cv2, random, wrong = pytest.importorskip("cv2"), np.random.default_rng(0), 0
    for _ in range(200):
        shares = ((random.random((random.integers(3, 9), 2)) - 0.5) * spread + 0.5).clip(0, 1).astype(np.float32)
        expected = cv2.fillPoly(np.zeros(SIZE, np.uint8), [(shares * np.float32(SIZE[::-1])).astype(np.int32)], 1)
        wrong += not np.array_equal(fill_yolo(shares, SIZE).to_array(), expected)
    assert wrong <= (2 if spread > 1 else 0)  # an edge that leaves the image is now and then a pixel off


def test_a_crack_one_pixel_wide_keeps_its_pixels():
    there_and_back = np.array([(2, 3), (12, 13), (30, 13), (12, 13)])
    expected = np.zeros(SIZE, bool)
    expected[range(3, 13), range(2, 12)] = expected[13, 12:31] = True
    assert np.array_equal(fill_yolo((there_and_back + 0.25) / SIZE[::-1], SIZE).to_array(), expected)
    assert np.array_equal(fill_labelme("polygon", there_and_back.astype(float), SIZE).to_array(), expected)


@given(arrays(float, st.tuples(st.integers(3, 6), st.just(2)), elements=st.integers(-80, 320).map(lambda n: n / 4)))
def test_a_labelme_polygon_is_what_pillow_draws_on_the_whole_image(points):
    ImageDraw.Draw(whole := Image.new("L", SIZE[::-1])).polygon(points.ravel().tolist(), fill=1, outline=1)
    assert np.array_equal(fill_labelme("polygon", points, SIZE).to_array(), whole)


@given(masks)
def test_the_outlines_that_predict_writes_give_any_mask_back(pixels):
    parts, size = outlines_of(pixels), pixels.shape
    assert np.array_equal(fill_yolo((joined(parts) / size[::-1]).round(7), size).to_array(), pixels)
    drawn = [fill_labelme("polygon", part.round(2), size).to_array() for part in parts]
    assert np.array_equal(np.any(drawn, axis=0), pixels)
