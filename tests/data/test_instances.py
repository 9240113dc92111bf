import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from segtui.data.instances import Instances
from segtui.data.rle import RunMask

seeded = settings(derandomize=True, deadline=None, database=None)
label_images = arrays(np.int16, array_shapes(min_dims=2, max_dims=3, max_side=6), elements=st.integers(-1, 4))


def rows(*values, **columns):
    return Instances.of_masks([RunMask.from_array(np.array([row])) for row in values], (1, len(values[0])), **columns)


@seeded
@given(label_images)
def test_each_value_of_a_label_image_or_volume_is_one_object(labels):
    found, values = Instances.of_labels(labels), np.unique(labels[labels > 0])
    assert found.properties["value"].tolist() == values.tolist() and found.scores is None
    assert found.areas.tolist() == [np.sum(labels == value) for value in values]
    assert np.array_equal(np.append(0, values)[found.id_map()], labels.clip(0))
    assert all(np.array_equal(one.mask.to_array(), labels == value) for one, value in zip(found, values, strict=True))


def test_a_mapping_says_which_values_are_objects_and_of_which_class():
    found = Instances.of_labels(np.uint8([[0, 7, 7, 9]]), {0: 5, 9: 2, 40: 1})
    assert found.class_map().tolist() == [[5, 0, 0, 2]] and len(found) == 2


@seeded
@given(label_images)
def test_the_regions_of_a_class_map_touch_at_corners_and_are_scored_by_their_confidence(labels):
    confidence = np.random.default_rng(0).random(labels.shape)
    found, expected = Instances.of_regions(labels, [1, 3], confidence), []
    for class_id in (1, 3):
        numbers, count = ndimage.label(labels == class_id, np.ones((3,) * labels.ndim))
        expected += [(class_id, numbers == number) for number in range(1, count + 1)]
    for one, (class_id, pixels) in zip(found, expected, strict=True):
        assert (one.class_id, one.score) == (class_id, pytest.approx(confidence[pixels].mean()))
        assert np.array_equal(one.mask.to_array(), pixels)


def test_the_smallest_object_stays_on_top_and_the_first_of_equals():
    found = rows([0, 1, 1, 0, 0], [1, 1, 1, 1, 0], [0, 0, 1, 1, 0], [0] * 5, class_ids=[7, 8, 300, 9])
    assert found.id_map().tolist() == [[2, 1, 1, 3, 0]]
    assert found.class_map().tolist() == [[8, 7, 7, 300, 0]]


def test_choosing_and_joining_keep_all_that_is_known_of_each_object():
    first = rows([1, 0, 0], [1, 1, 0], class_ids=[4, 5], scores=[0.1, 0.2], crowd=[False, True], stability=[7, 8])
    second = rows([1, 1, 1], class_ids=6, scores=0.3, stability=9)
    found = Instances.joined([first, first.take([]), second], (1, 3)).take([2, 1])
    assert [(one.class_id, one.mask.area, one.score, one.crowd) for one in found] == [
        (6, 3, 0.3, False),
        (5, 2, 0.2, True),
    ]
    assert found.take(found.areas < 3).properties["stability"].tolist() == [8]


def test_the_cuts_of_a_volume_stack_to_its_objects():
    numbers = np.random.default_rng(0).integers(0, 6, (4, 5, 7))
    numbers[1] = 0
    volume = Instances.of_masks(Instances.of_labels(numbers).masks, numbers.shape, [3, 1, 1, 2, 3], np.arange(5) / 5)
    again = Instances.stacked([volume.with_numbers(plane) for plane in volume.id_map()])
    assert np.array_equal(again.id_map(), numbers)
    assert (again.class_ids.tolist(), again.scores.tolist()) == ([3, 1, 1, 2, 3], volume.scores.tolist())
    assert Instances.stacked([volume.with_numbers(numbers[1])] * 2).shape == (2, 5, 7)
