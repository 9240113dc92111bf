import numpy as np
import pytest

from segtui.data.classes import IGNORE
from tests.data.made import (
    BINARY,
    IDS,
    PHOTO,
    WHITE,
    assert_labels,
    marked,
    names,
    opened,
    refusal,
    sizes,
    with_palette,
    write,
    yolo_lines,
)

SPLITS = "train: images/train\nval: images/val\n"
STREETS = "names: {0: road, 1: sky, 2: car}\n"


def dataset(root, text, mask, folder="masks"):
    for split in ("train", "val"):
        write(root, {f"images/{split}/{split}.png": PHOTO, f"{folder}/{split}/{split}.png": mask})
    return write(root, {"streets.yaml": SPLITS + text})


@pytest.mark.parametrize("stored", [marked(0, 7, 2), with_palette(marked(0, 7, 2))])
@pytest.mark.parametrize("ignored", ["ignore_label", "255", "null"])
def test_label_mapping_gives_values_their_classes_and_leaves_the_others(tmp_path, stored, ignored):
    text = f"{STREETS}masks_dir: truth\nlabel_mapping: {{-1: ignore_label, 0: {ignored}, 7: 0}}"
    for place in (dataset(tmp_path, text, stored, "truth"), tmp_path / "streets.yaml"):
        found = opened(place)
        assert names(found) == {0: "road", 1: "sky", 2: "car"} and sizes(found) == {"train": 1, "val": 1}
        assert_labels(found, marked(IGNORE, 0, 2, dtype=np.int16))
    assert names(opened(tmp_path, classes=["a", "b", "c"]))[0] == "a"


def test_masks_are_found_in_their_usual_folder_and_255_is_ignored(tmp_path):
    found = opened(dataset(tmp_path, STREETS, marked(0, 1, 255)))
    assert names(found)[1] == "sky"
    assert_labels(found, marked(0, 1, IGNORE, dtype=np.int16))


@pytest.mark.parametrize("mask", [BINARY, WHITE])
def test_a_lone_class_is_the_object(tmp_path, mask):
    found = opened(dataset(tmp_path, "names: [crack]\nmasks_dir: masks", mask))
    assert names(found) == {0: "background", 1: "crack"}
    assert_labels(found, BINARY)


def test_polygons_are_read_unless_the_file_names_its_masks(tmp_path):
    write(tmp_path, {f"labels/{split}/{split}.txt": yolo_lines(0, 1) for split in ("train", "val")})
    assert_labels(opened(dataset(tmp_path, STREETS, BINARY)), IDS)
    assert_labels(opened(dataset(tmp_path, f"{STREETS}masks_dir: masks", BINARY)), BINARY)


def test_a_file_that_is_left_over_from_polygons_does_not_name_the_masks(tmp_path):
    assert names(opened(dataset(tmp_path, "names: [cat, dog]", IDS)))[2] == "class 2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("masks_dir: truth", "They go in truth/"),
        ("label_mapping: {1: 9}", "has the value 9"),
        ("label_mapping: {1: sky}", 'label_mapping has the entry "1: sky"'),
        ("label_mapping: [1]", "label_mapping is not a table"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    assert message in refusal(dataset(tmp_path, STREETS + text, IDS))
