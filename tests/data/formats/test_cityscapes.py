import numpy as np
import pytest

from segtui.data.classes import IGNORE
from tests.data.made import IDS, PHOTO, assert_labels, marked, names, opened, write

VOID = [0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30]


def city(root, mask):
    return write(root, {"leftImg8bit/train/a/a_leftImg8bit.png": PHOTO, "gtFine/train/a/a_gtFine_labelIds.png": mask})


@pytest.mark.parametrize("ignore", [[], VOID])
def test_the_classes_that_the_benchmark_does_not_score_are_ignored(tmp_path, ignore):
    dataset = opened(city(tmp_path, marked(7, 1, 29)), ignore=ignore)
    assert names(dataset) == {7: "road"}
    assert_labels(dataset, marked(7, IGNORE, IGNORE, dtype=np.int16))


@pytest.mark.parametrize("classes", [{"road": 7, "bonnet": 1, "caravan": 29}, [f"name {n}" for n in range(34)]])
def test_classes_that_are_named_are_kept(tmp_path, classes):
    assert_labels(opened(city(tmp_path, marked(7, 1, 29)), classes=classes), marked(7, 1, 29))


def test_other_data_in_this_layout_is_not_all_ignored(tmp_path):
    assert_labels(opened(city(tmp_path, IDS)), IDS)
