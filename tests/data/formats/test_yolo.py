import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.errors import InputError
from tests.data.made import IDS, PHOTO, assert_labels, checked, names, opened, refusal, sizes, slices, write, yolo_lines

quick = settings(max_examples=40)
SPLITS = "train: images/train\nval: images/val\n"
NAMES = "names: [cat, dog]\n"


@pytest.fixture
def root(tmp_path):
    for split in ("train", "val"):
        write(tmp_path, {f"images/{split}/{{}}.png": PHOTO, f"labels/{split}/{{}}.txt": yolo_lines(0, 1)})
    return write(tmp_path, {"data.yaml": SPLITS + NAMES})


@pytest.mark.parametrize(
    "text",
    [
        SPLITS + "names:\n  1: dog\n  0: cat\n",
        SPLITS + "nc: 2\nnames:\n\t- cat\n\t- dog\n",
        (SPLITS + NAMES).replace("\n", "\r\n").encode("utf-16"),
        "path: /content/gone\n" + SPLITS + NAMES,
        "train: C:\\pets\\images\\train\nval: C:\\pets\\images\\val\n" + NAMES,
        "Train: [images/train]\nvalid: ./images/val/  # held out\nNames: cat, dog\n",
    ],
)
def test_data_yaml_as_people_write_it(root, text):
    dataset = opened(write(root, {"data.yaml": text}) / "data.yaml")
    assert (sizes(dataset), names(dataset)) == ({"train": 2, "val": 2}, {0: "background", 1: "cat", 2: "dog"})
    assert_labels(dataset, IDS)


def test_names_that_yaml_would_take_for_other_things_stay_names(root):
    assert names(opened(write(root, {"data.yaml": SPLITS + "names: [no, 1.10]"}))) == {
        0: "background",
        1: "no",
        2: "1.10",
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": SPLITS + "nc: 3\n" + NAMES}, "nc is 3, but names has 2"),
        ({"data.yaml": SPLITS + "names: [cat"}, "not valid YAML at line 3"),
        ({"data.yaml": SPLITS + "names:\n  0: cat\n  0: dog"}, "a key is given twice"),
        ({"data.yaml": SPLITS + "names: [cat, Cat]"}, '"Cat" twice'),
        ({"data.yaml": SPLITS + "names: [cat]"}, "line 2 has class 1"),
        ({"data.yaml": "train: images/train\nval: images/gone\n" + NAMES}, '"images/gone", which does not exist'),
        ({"labels/val/1.txt": "0 8 8 24 8 24 24"}, "1.txt, line 1 has the coordinate 24"),
        ({"labels/val/1.txt": "\n0 .1 .1 .5 .1 .5 .5 .2"}, "line 2 has 7 coordinates"),
        ({"labels/val/1.txt": "cat .1 .1 .5 .1 .5 .5"}, '"cat", which is not a class number'),
        ({"labels/val/1.txt": "0 0,1 0,1 0,5 0,1 0,5 0,5"}, "not made of numbers"),
    ],
)
def test_a_fault_is_named(root, files, message):
    assert message in refusal(write(root, files))


def test_images_without_labels_are_background_and_those_with_a_box_are_left_out(root):
    write(root, {"images/train/bare.png": PHOTO, "labels/train/2.txt": yolo_lines(0) + "1 .5 .5 .2 .2"})
    dataset, warnings = checked(root)
    assert [(sample.name, sample.counts.objects) for sample in slices(dataset)] == [("1", 2), ("bare", 0)]
    assert "bare.png" in warnings["unlabelled"] and "2.txt" in warnings["boxes"]


def test_labels_without_an_image_are_noticed(root):
    assert "3.txt" in checked(write(root, {"labels/train/3.txt": yolo_lines(0)}))[1]["no-image"]


def test_validation_on_the_training_images_is_no_split(root):
    dataset = opened(write(root, {"data.yaml": "train: images/train\nval: images/train\n" + NAMES}))
    assert sizes(dataset) == {"train": 2} and "another split" in dataset.sources[-1]["why"]


@quick
@given(st.lists(st.sampled_from(["0", "1", "7", ".5", "0.25", "1e9", "nan", "-1", "x", "\n", "#"]), max_size=16))
def test_any_label_file_gives_shapes_or_a_clear_error(root, words):
    try:
        dataset = opened(write(root, {"labels/train/1.txt": " ".join(words)}))
    except InputError as error:
        assert "1.txt" in error.message
    else:
        assert set(slices(dataset)[0].pixels) <= {0, 1, 2}


@quick
@given(
    st.sampled_from(["path", "train", "val", "test", "names", "nc"]),
    st.sampled_from(["", "[]", "{a: [b]}", "[[a]]", "7", '"\\0"', "~x", "*a", "labels", "images/train/1.png"]),
)
def test_any_entry_of_data_yaml_gives_a_dataset_or_a_clear_error(root, key, value):
    entries = {"train": "images/train", "val": "images/val", "names": "[cat, dog]", key: value}
    write(root, {"data.yaml": "".join(f"{key}: {value}\n" for key, value in entries.items())})
    try:
        assert_labels(opened(root / "data.yaml"), IDS)
    except InputError as error:
        assert str(root) in error.message
