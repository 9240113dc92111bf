"""Masks whose values nobody has explained: classes, or the numbers of objects."""

import numpy as np
import pytest

from segtui.data.classes import Class
from tests.data.made import PHOTO, names, opened, refusal, write

RANDOM = np.random.default_rng(0)


def squares(values, pieces=1):
    mask = np.zeros((48, 64), np.uint16)
    for place, value in enumerate(list(values) * pieces):
        mask[place // 10 * 6 :, place % 10 * 6 :][:4, :4] = value
    return mask


def dataset_of(root, numbers, pieces=1):
    return write(
        root,
        {f"images/{n}.png": PHOTO for n in range(len(numbers))}
        | {f"masks/{n}.png": squares(values, pieces) for n, values in enumerate(numbers)},
    )


@pytest.mark.parametrize(
    "numbers",
    [
        [RANDOM.choice(range(1, 200), 30, replace=False) for _ in range(5)],
        [range(1 + 9 * n, 10 + 9 * n) for n in range(8)],
        [range(1, 61)],
    ],
    ids=["with gaps", "running on", "a crowd"],
)
def test_plainly_numbered_objects_are_one_class(tmp_path, numbers):
    dataset = opened(dataset_of(tmp_path, numbers))
    assert names(dataset) == {0: "background", 1: "object"}
    assert [case.counts[0].objects for case in dataset.train] == [len(values) for values in numbers]


@pytest.mark.parametrize(
    "numbers",
    [
        [[1, 2], [1, 2, 3]],
        [[value for value in range(1, 8 + n) if (n, value) != (3, 2)] for n in range(6)],
        [range(first, first + 6) for first in (1, 8, 12, 18)],
        [range(1, 29)] * 3,
        [range(1, 25 + n) for n in range(6)],
        [RANDOM.choice(range(1, 104), 6, replace=False) for _ in range(30)],
        [[2 * n + 1, 2 * n + 2] for n in range(8)],
    ],
    ids=["a few people", "one gap", "vertebrae", "teeth", "more or fewer teeth", "foods", "two an image"],
)
def test_values_that_could_be_either_are_refused_until_somebody_says(tmp_path, numbers):
    assert "mask_values=objects" in refusal(dataset_of(tmp_path, numbers))
    assert len(opened(tmp_path, mask_values="objects").classes) == 2
    assert len(opened(tmp_path, mask_values="classes").classes) == len({0}.union(*numbers))


@pytest.mark.parametrize(
    ("numbers", "pieces"),
    [([[1, 2, 3]] * 4, 1), ([[1, 3], [2], [2, 3], [7, 1]], 1), ([range(1, 8 + n) for n in range(6)], 2)],
)
def test_classes_stay_classes(tmp_path, numbers, pieces):
    assert len(opened(dataset_of(tmp_path, numbers, pieces)).classes) == len({0}.union(*numbers))


def test_named_values_are_classes(tmp_path):
    assert len(opened(dataset_of(tmp_path, [[1, 2], [1, 2, 3]]), classes="air,liver,tumour,vessel").classes) == 4


def test_cellposes_flows_are_not_images_and_its_masks_number_objects(tmp_path):
    write(tmp_path, {"w{}.tif": PHOTO, "w{}_masks.tif": squares([1, 2, 3]), "w{}_flows.tif": np.zeros((48, 64))})
    assert [(case.name, case.counts[0].objects) for case in opened(tmp_path).train] == [("w1", 3), ("w2", 3)]


@pytest.mark.parametrize("numbers", [[range(1, 14)] * 3, [[1, 2], [1, 2, 3]]], ids=["organs", "kidney, tumour, cyst"])
def test_the_usual_classes_of_volumes_stay_classes(tmp_path, numbers):
    for number, values in enumerate(numbers):
        stack = np.stack([squares(values)] * 2)
        write(tmp_path, {f"images/{number}.nii": stack + number, f"masks/{number}.nii": stack})
    assert len(opened(tmp_path).classes) == len({0}.union(*numbers))


def test_a_model_of_one_class_settles_the_doubt(tmp_path):
    known = [Class(0, "background", (0, 0, 0)), Class(1, "object", (9, 9, 9))]
    assert opened(dataset_of(tmp_path, [[1, 2], [1, 2, 3]]), known=known).mapping.numbers_objects
