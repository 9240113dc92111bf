"""Folders that could be read in more than one way."""

import numpy as np
import pytest

from tests.data.made import (
    BINARY,
    IDS,
    PHOTO,
    WHITE,
    assert_labels,
    checked,
    coco,
    labelme,
    names,
    opened,
    photo,
    refusal,
    sizes,
    slices,
    write,
    yolo_lines,
)

PAIRS = {"images/{}.png": PHOTO, "masks/{}.png": WHITE}
FIRST, SECOND = (np.uint8(number == IDS) * 255 for number in (1, 2))


@pytest.mark.parametrize(
    "files",
    [
        {"masks/{}/cat_1.png": FIRST, "masks/{}/dog_1.png": SECOND},
        {"masks/{}_cat_0.png": FIRST, "masks/{}_dog_1.png": SECOND},
    ],
)
def test_a_file_for_each_object_may_name_its_class(tmp_path, files):
    dataset = opened(write(tmp_path, {"images/{}.png": PHOTO, **files}))
    assert names(dataset) == {0: "background", 1: "cat", 2: "dog"}
    assert slices(dataset)[0].read_instances().class_ids.tolist() == [1, 2]
    assert_labels(dataset, IDS)


def test_an_object_of_another_size_than_its_image_is_named(tmp_path):
    files = {"images/a.png": PHOTO, "masks/a/0.png": FIRST, "masks/a/1.png": SECOND[:20]}
    assert "1.png are 64x20" in refusal(write(tmp_path, files))


def test_a_folder_for_each_image_with_plain_names(tmp_path):
    dataset = opened(write(tmp_path, {"case{}/image.png": PHOTO, "case{}/mask.png": WHITE}))
    assert [sample.name for sample in slices(dataset)] == ["case1", "case2"]


@pytest.mark.parametrize(
    ("files", "other"),
    [
        (PAIRS | {"labels/{}.txt": yolo_lines(0)}, "labels"),
        (PAIRS | {"annotations.json": coco(["1.png"])}, "annotations.json"),
        (PAIRS | {"annotations/{}.json": labelme("cat")}, "annotations"),
        ({"images/{}.png": PHOTO, "coco.json": coco(["1.png", "2.png"]), "labels/{}.txt": yolo_lines(0)}, "labels"),
        (
            {"JPEGImages/{}.jpg": PHOTO, "SegmentationClass/{}.png": IDS, "SegmentationClassAug/{}.png": IDS},
            "SegmentationClassAug",
        ),
    ],
)
def test_labels_in_a_second_form_are_named_and_can_be_chosen(tmp_path, files, other):
    dataset, warnings = checked(write(tmp_path, files))
    assert f"{tmp_path / other} seems to hold labels too" in warnings["other-labels"]
    assert dataset.sources[-1]["path"] == str(tmp_path / other)
    assert opened(tmp_path, masks=tmp_path / other).listings["train"].label_source == tmp_path / other


def test_results_and_photos_beside_the_masks_are_passed_over(tmp_path):
    dataset = opened(write(tmp_path, PAIRS | {"predictions/{}.png": FIRST, "infrared/{}.png": PHOTO}))
    assert_labels(dataset, BINARY)
    assert sorted(row["why"] for row in dataset.sources[2:]) == [
        "its files are not masks",
        "its name says that it holds results",
    ]


def test_two_folders_that_could_be_the_images_are_both_named(tmp_path):
    write(tmp_path, {"optical/{}.png": PHOTO, "radar/{}.png": PHOTO, "labels/{}.png": WHITE})
    assert "could hold the images: optical/, radar/" in refusal(tmp_path).replace(" and ", ", ")
    assert slices(opened(tmp_path, images=tmp_path / "radar"))[0].path == tmp_path / "radar/1.png"


def test_the_folder_chosen_for_training_is_chosen_in_every_split(tmp_path):
    for split in ("train", "val"):
        write(
            tmp_path / split,
            {f"images/{split}{{}}.png": PHOTO, f"ann/{split}{{}}.png": WHITE, f"gt/{split}{{}}.png": FIRST},
        )
    dataset = opened(tmp_path, masks=tmp_path / "train/ann")
    assert sizes(dataset) == {"train": 2, "val": 2}
    assert_labels(dataset, BINARY)


@pytest.mark.parametrize("other", ["bus_stop", "train_yard"])
def test_a_place_called_train_station_is_not_a_split(tmp_path, other):
    for place in ("train_station", other):
        write(tmp_path, {f"{place}/{{}}.png": PHOTO, f"{place}/{{}}_mask.png": WHITE})
    assert sizes(opened(tmp_path)) == {"train": 4}


def test_images_without_masks_are_an_error_unless_they_may_be_skipped(tmp_path):
    assert "skip_unlabelled=true" in refusal(write(tmp_path, PAIRS | {"images/new{}.png": PHOTO}))
    dataset, warnings = checked(tmp_path, skip_unlabelled=True)
    assert sizes(dataset) == {"train": 2} and "left out: 2" in "".join(warnings.values())
    assert "has no image" in refusal(write(tmp_path, {"masks/lost.png": WHITE}), skip_unlabelled=True)


def test_lists_of_names_give_the_splits(tmp_path):
    files = {
        f"{folder}/{n}.png": content for n in range(5) for folder, content in (("images", PHOTO), ("masks", WHITE))
    }
    lists = {"train.txt": "images\\0.png masks\\0.png\r\n1\r\n2.png\r\n", "val.txt": "3\n", "test.txt": "unpublished\n"}
    dataset, warnings = checked(write(tmp_path, files | lists))
    assert sizes(dataset) == {"train": 3, "val": 1} and "4.png" in warnings["unlisted"]
    dataset, warnings = checked(write(tmp_path, {"val.txt": "3\ngone\n"}))
    assert sizes(dataset) == {"train": 3, "val": 1} and "gone" in warnings["val-list"]


def test_a_list_tells_files_of_one_name_apart_by_their_folders(tmp_path):
    files = {name.replace("/", f"/{video}/"): content for name, content in PAIRS.items() for video in "ab"}
    dataset = opened(write(tmp_path, files | {"train.txt": "a/1\na/2\n", "val.txt": "data/images/b/1.png\n"}))
    assert [case.name for case in dataset.cases] == ["a/1", "a/2", "b/1"]
    assert "with its folder" in refusal(write(tmp_path, {"val.txt": "1\n"}))


def test_two_peoples_masks_are_not_two_objects(tmp_path):
    write(tmp_path, {"images/{}.png": PHOTO, "masks/{}_rater1.png": WHITE, "masks/{}_rater2.png": np.roll(WHITE, 1)})
    assert "nearly the same pixels" in refusal(tmp_path)
    assert_labels(opened(tmp_path, masks="masks/{case}_rater1.png"), BINARY)


def test_a_second_label_volume_is_not_taken_for_a_channel(tmp_path):
    scan, mask = lambda name: np.stack([photo(name)[..., 0]] * 2), np.stack([BINARY] * 2)
    write(tmp_path, {"p{}/ct.nii.gz": scan, "p{}/liver.nii.gz": mask, "p{}/seg.nii.gz": mask})
    assert "--set 'images={case}/ct.nii.gz' --set 'masks={case}/" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("images", "masks"), [("images/10k/SPLIT", "labels/sem_seg/masks/SPLIT"), ("x_SPLIT", "y_SPLIT")]
)
def test_splits_deep_in_the_tree_or_called_x_and_y(tmp_path, images, masks):
    for split in ("train", "val"):
        write(
            tmp_path,
            {f"{images}/{{}}.png".replace("SPLIT", split): PHOTO, f"{masks}/{{}}.png".replace("SPLIT", split): IDS},
        )
    assert sizes(opened(tmp_path)) == {"train": 2, "val": 2}


def test_a_folder_beside_the_splits_is_listed_as_passed_over(tmp_path):
    for part in ("train", "holdout"):
        write(tmp_path / part, PAIRS)
    assert opened(tmp_path).sources[-1]["path"] == str(tmp_path / "holdout")


def test_splits_that_number_their_categories_differently_agree_by_name(tmp_path):
    swapped = coco(["1.png"], [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}], used=(2, 1))
    write(tmp_path, {"train/1.png": PHOTO, "train/a.json": coco(["1.png"]), "val/1.png": PHOTO, "val/a.json": swapped})
    assert_labels(opened(tmp_path), IDS)


def test_held_out_data_takes_the_place_of_the_own_split(tmp_path):
    for part in ("data/train", "data/val", "other"):
        write(tmp_path, {f"{part}/{name}": content for name, content in PAIRS.items()})
    dataset = opened(tmp_path / "data", val_data=tmp_path / "other")
    assert dataset.val[0].path.is_relative_to(tmp_path / "other")
    assert dataset.sources[-1]["why"] == "held-out data was given"


def test_voc_subsets_without_a_validation_list_keep_test_apart(tmp_path):
    files = {
        f"{folder}/{name}{{}}.png": content
        for name in "ab"
        for folder, content in (("JPEGImages", PHOTO), ("SegmentationClass", IDS))
    }
    lists = {"ImageSets/Segmentation/Train.txt": "a1\na2\n", "ImageSets/Segmentation/Test.txt": "b1\nb2\n"}
    assert sizes(opened(write(tmp_path, files | lists))) == {"train": 2, "test": 2}
