import base64
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from segtui.data.classes import IGNORE
from segtui.errors import InputError
from tests.data.made import (
    IDS,
    PHOTO,
    assert_labels,
    checked,
    corners,
    labelme,
    marked,
    names,
    opened,
    refusal,
    slices,
    write,
)


def with_shapes(root, *shapes, labels=()):
    return write(root, {"a.png": PHOTO, "a.json": labelme(*labels, shapes=shapes)})


def patch():
    Image.new("1", (16, 16), 1).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    "shape",
    [
        {"points": corners(1)},
        {"shape_type": "rectangle", "points": [[23, 23], [8, 8]]},
        {"shape_type": "rectangle", "points": corners(1)},
        {"shape_type": "mask", "points": [[8, 8], [23, 23]], "mask": patch()},
    ],
)
def test_every_kind_of_square_covers_the_same_pixels(tmp_path, shape):
    assert_labels(opened(with_shapes(tmp_path, {"label": "cat", **shape})), IDS == 1)


def test_circles_and_lines_are_drawn(tmp_path):
    circle = {"label": "ball", "shape_type": "circle", "points": [[20, 20], [30, 20]]}
    dataset, warnings = checked(
        with_shapes(tmp_path, circle, {"label": "wire", "shape_type": "line", "points": [[50, 0], [50, 48]]})
    )
    assert (slices(dataset)[0].pixels[1], slices(dataset)[0].pixels[2]) == (349, 480)
    assert "10 pixels wide" in warnings["strokes"]


def test_a_group_is_one_object_and_later_shapes_cover_earlier_ones(tmp_path):
    parts = [{"label": "cat", "group_id": 0, "points": corners(box)} for box in (1, 2)]
    sample = slices(opened(with_shapes(tmp_path, *parts, {"label": "__ignore__", "points": corners(2)})))[0]
    assert sample.counts.objects == 1 and np.array_equal(sample.read_labels(), marked(0, 1, IGNORE, dtype=int))


def test_a_name_has_one_id_in_all_files_and_unlabelled_images_are_named(tmp_path):
    files = {"1.json": labelme("dog", "Dog "), "2.json": labelme("cat", "dog", image="..\\old\\b.png")}
    dataset, warnings = checked(write(tmp_path, {"{}.png": PHOTO, "3.png": PHOTO, **files}))
    assert [name.lower() for name in names(dataset).values()] == ["background", "cat", "dog"]
    assert [list(sample.pixels) for sample in slices(dataset)] == [[0, 2], [0, 1, 2]]
    assert "3.png" in warnings["unlabelled"]


def test_files_may_have_a_folder_of_their_own_and_any_encoding(tmp_path):
    document = json.dumps(labelme("cat", "épagneul"), ensure_ascii=False).encode("utf-16")
    dataset = opened(write(tmp_path, {"images/a.png": PHOTO, "json/a.json": document}))
    assert names(dataset)[2] == "épagneul"
    assert_labels(dataset, IDS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"imageWidth": 128}, "is 64x48, but its labels"),
        ({"shapes": [{"points": corners(1)}]}, 'shapes[0] has no "label"'),
        ({"shapes": [{"label": "a", "points": [[1, 2], [3]]}]}, "not made of numbers"),
        ({"shapes": [{"label": "a", "shape_type": "cuboid", "points": corners(1)}]}, '"cuboid" of 4 points'),
    ],
)
def test_a_fault_is_named(tmp_path, change, message):
    assert message in refusal(write(tmp_path, {"a.png": PHOTO, "a.json": labelme("cat") | change}))


values = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers(-5, 70)
    | st.sampled_from(["", "x", "mask", "circle", "line", "point", "\0"]),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=100)
@given(st.sampled_from(["label", "points", "shape_type", "group_id", "shapes", "imagePath", "imageHeight"]), values)
def test_any_value_anywhere_gives_shapes_or_a_clear_error(tmp_path, key, value):
    document = labelme("cat", "dog")
    (document if key in document else document["shapes"][0])[key] = value
    try:
        assert slices(opened(write(tmp_path, {"a.png": PHOTO, "a.json": document})))[0].read_labels().shape == IDS.shape
    except InputError as error:
        assert "a.json" in error.message


def test_the_parts_of_a_group_are_painted_one_by_one(tmp_path):
    first, last = ({"label": "cat", "group_id": 0, "points": corners(box)} for box in (1, 2))
    table = {"label": "table", "shape_type": "rectangle", "points": [[0, 0], [64, 48]]}
    assert_labels(opened(with_shapes(tmp_path, first, table, last)), marked(2, 2, 1))
