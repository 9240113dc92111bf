"""Layouts that the user names with patterns, and the patterns that a refusal offers."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.config.labels import LabelOptions
from segtui.config.patterns import check_pattern, readings
from segtui.config.presets import load_preset
from segtui.config.resolve import options_of, resolve, variant_spec
from segtui.data.formats.patterns import pair
from segtui.errors import InputError
from tests.data.made import (
    BINARY,
    GREEN,
    IDS,
    PHOTO,
    RED,
    WHITE,
    assert_labels,
    marked,
    names,
    opened,
    photo,
    refusal,
    sizes,
    write,
)

FIRST, SECOND = (np.uint8(number == IDS) * 255 for number in (1, 2))
ORGANS = {0: "background", 1: "kidney_left", 2: "liver"}
OBJECT = {0: "background", 1: "object"}


def scan(name):
    return photo(name).transpose(2, 0, 1)[:2].astype(np.int16)


def twice(mask):
    return np.stack([mask] * 2)


UNKNOWN = {
    "a file for each organ": (
        {
            "s0{}/ct.nii.gz": scan,
            "s0{}/organs/kidney_left.nii.gz": twice(FIRST),
            "s0{}/organs/liver.nii.gz": twice(SECOND),
        },
        {"train": 4},
        ORGANS,
        IDS,
    ),
    "a mask for each class": (
        {"images/a_{}.jpg": PHOTO, "masks/a_{}_kidney_left.png": FIRST, "masks/a_{}_liver.png": SECOND},
        {"train": 2},
        ORGANS,
        IDS,
    ),
    "a folder for each class": (
        {"photos/{}.jpg": PHOTO, "drawn/kidney_left/{}.png": FIRST, "drawn/liver/{}.png": SECOND},
        {"train": 2},
        ORGANS,
        IDS,
    ),
    "BIDS": (
        {
            "dataset_description.json": {"Name": "cord"},
            "sub-0{}/anat/sub-0{}_T2w.nii.gz": scan,
            "derivatives/labels/sub-0{}/anat/sub-0{}_T2w_seg-manual.nii.gz": twice(BINARY),
        },
        {"train": 4},
        OBJECT,
        BINARY,
    ),
    "QuPath": ({"s [x={},y=0].png": PHOTO, "s [x={},y=0]-labelled.png": BINARY}, {"train": 2}, OBJECT, BINARY),
    "words for names": (
        {
            f"{name}{end}": content
            for name in ("cat", "old dog")
            for end, content in ((".jpg", PHOTO), ("-L.png", WHITE))
        },
        {"train": 2},
        OBJECT,
        BINARY,
    ),
    "KITTI": (
        {
            f"{split}/{folder}/00{{}}_10.png": content
            for split in ("training", "validation")
            for folder, content in (("image_2", PHOTO), ("semantic", BINARY), ("instance", IDS))
        },
        {"train": 2, "val": 2},
        OBJECT,
        BINARY,
    ),
    "Cell Tracking Challenge": (
        {
            name.replace("VIDEO", video): content
            for video in ("01", "02")
            for name, content in {
                "VIDEO/t00{}.tif": PHOTO,
                "VIDEO_GT/SEG/man_seg001.tif": IDS,
                "VIDEO_GT/TRA/man_track00{}.tif": FIRST,
            }.items()
        },
        {"train": 2},
        OBJECT,
        BINARY,
    ),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_unknown_layout_is_refused_with_options_that_read_it(tmp_path, name):
    files, splits, classes, labels = UNKNOWN[name]
    words = shlex.split(re.search(r"^  (--set .*)", refusal(write(tmp_path, files)), re.M)[1], comments=True)
    dataset = opened(tmp_path, **dict(word.split("=", 1) for word in words[1::2]))
    assert (sizes(dataset), names(dataset)) == (splits, classes)
    assert_labels(dataset, labels)


def test_the_smaller_of_two_classes_wins_and_a_missing_file_is_an_absent_class(tmp_path):
    write(tmp_path, {"{}/ct.png": PHOTO, "{}/m/a_organ.png": WHITE, "1/m/tumour.png": FIRST, "1/m/z_organ.png": WHITE})
    dataset = opened(tmp_path, images="{case}/ct.png", masks="{case}/m/{class}.png", classes="tumour,a_organ,z_organ")
    assert [sorted(case.pixels.items())[1:] for case in dataset.train] == [[(1, 256), (2, 576)], [(2, 832)]]


def test_channels_are_bands_in_the_order_of_their_names(tmp_path):
    write(tmp_path, {f"{{}}_ch{n}.png": np.full(IDS.shape, n, np.uint8) for n in (10, 2)} | {"{}_gt.png": WHITE})
    options = {"images": "{case}_ch{channel}.png", "masks": "{case}_gt.png"}
    assert opened(tmp_path, **options).train[0].slices[0].read_raw()[0, 0].tolist() == [2, 10]
    assert "same channels" in refusal(write(tmp_path, {"1_ch3.png": WHITE}), **options)


def test_images_may_be_the_ones_with_more_in_their_names(tmp_path):
    write(tmp_path, {"{}_raw.png": PHOTO, "{}.png": WHITE})
    assert_labels(opened(tmp_path, images="{case}_raw.png", masks="{case}.*"), BINARY)


def test_held_out_data_is_read_with_the_same_patterns(tmp_path):
    for part in ("a", "b"):
        write(tmp_path / part, {"{}/x.png": PHOTO, "{}/y.png": WHITE})
    dataset = opened(tmp_path / "a", val_data=tmp_path / "b", images="{case}/x.png", masks="{case}/y.png")
    assert dataset.val[0].path == tmp_path / "b/1/x.png"


def test_folders_named_for_splits_stay_apart_under_any_mark(tmp_path):
    for split in ("a. Training Set", "b. Testing Set"):
        write(tmp_path / split, {"x/{}.png": PHOTO, "y/0{}.png": WHITE})
    assert sizes(opened(tmp_path, images="{set}/x/{case}.png", masks="{set}/y/{case}.png")) == {"train": 2, "test": 2}
    write(tmp_path / "extra", {"x/1.png": PHOTO})
    assert '"extra" for {split}' in refusal(tmp_path, images="{split}/x/{case}.png", masks="{split}/y/{case}.png")


def test_a_colour_mask_is_not_the_mask_of_one_class(tmp_path):
    write(tmp_path, {"{}.png": PHOTO, "{}_road.png": marked(RED, GREEN, GREEN)})
    assert "no black" in refusal(tmp_path, images="{case}.png", masks="{case}_{class}.png")


def test_two_peoples_masks_are_not_offered_as_classes(tmp_path):
    write(tmp_path, {"eye{}.jpg": PHOTO, "eye{}_1stHO.png": WHITE, "eye{}_2ndHO.png": np.roll(WHITE, 1)})
    message = refusal(tmp_path)
    assert "{case}_1stHO.png" in message and "{class}" not in message


def test_the_options_for_held_out_data_are_offered_by_their_own_names(tmp_path):
    write(tmp_path, {"a/images/{}.png": PHOTO, "a/masks/{}.png": WHITE, "b/{}.jpg": PHOTO, "b/{}-L.png": WHITE})
    assert "--set 'val_masks={case}-L.png'" in refusal(tmp_path / "a", val_data=tmp_path / "b")


@pytest.mark.parametrize(
    ("images", "masks", "said"),
    [
        ("{case}/nothing.png", "{case}/y.png", "no image or volume fits"),
        ("{case}/x.png", "{name}/y.png", "must have the same marks"),
        ("{case}/{class}.png", "{case}/{class}.png", "Only masks may have {class}"),
        ("{case}/x.png", "{case}/y*.png", "both fit the pattern"),
        ("{case}/x.png", "{case}/x.png", "Make the two patterns differ"),
        ("{case}/x.png", "{case}/y2.png", "skip_unlabelled=true"),
        ("{case}/x.png", None, "Set masks to a pattern too"),
    ],
)
def test_patterns_that_do_not_pair_the_files_say_why(tmp_path, images, masks, said):
    write(tmp_path, {"{}/x.png": PHOTO, "{}/y.png": WHITE, "1/y2.png": WHITE})
    assert said in refusal(tmp_path, images=images, masks=masks)


@pytest.mark.parametrize("pattern", ["{case}{class}.png", "masks/*.png", "{a}_{b}_{c}_{d}_{case}.png"])
def test_an_unclear_pattern_is_refused_before_the_run(tmp_path, pattern):
    with pytest.raises(ValueError, match="masks"):
        LabelOptions(data=tmp_path, masks=pattern)


def spec_of(**values):
    return resolve(load_preset("check-data").override(values))


def test_places_in_the_dataset_follow_it_through_a_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"{}/gt/a.png": WHITE}))
    sweep = spec_of(**{"sweep.data": ["1", "2"], "options.masks": "gt", "options.images": "x\\{case}.png"})
    options = options_of(variant_spec(sweep, {"data": sweep.sweep["data"][1]}, "parent"))
    assert (options.data, options.masks, options.images) == (tmp_path / "2", Path("gt"), Path("x/{case}.png"))


def test_a_folder_may_be_relative_to_the_working_folder_unless_the_dataset_has_one_too(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"data/a.png": PHOTO, "gt/a.png": WHITE}))
    assert spec_of(**{"options.data": "data", "options.masks": "gt"}).options["masks"] == str(tmp_path / "gt")
    write(tmp_path, {"data/gt/a.png": WHITE})
    with pytest.raises(InputError, match="give the whole path"):
        spec_of(**{"options.data": "data", "options.masks": "gt"})


words = st.text("abB12_-. [é", min_size=1, max_size=6)
plain = st.text("xy_-.(+", min_size=1, max_size=3)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(words, words, plain, plain, plain)
def test_a_name_made_from_a_pattern_fits_it_and_every_reading_spells_the_name(case, label, start, middle, end):
    part, name = f"{start}{{case}}{middle}{{class}}{end}", start + case + middle + label + end
    found = list(readings(part, name, {}))
    assert {"case": case, "class": label} in found
    assert {start + one["case"] + middle + one["class"] + end for one in found} == {name}
    assert list(readings(part, name.upper(), {"case": case})) == [{"case": case, "class": label.upper()}]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["{case}", "{class}", "*", "{", "}", "a", "_", "/", ".", "\\"]), max_size=8), words)
def test_any_text_is_a_pattern_or_is_refused_with_a_reason(pieces, name):
    try:
        check_pattern(pattern := Path("".join(pieces)))
    except ValueError as error:
        assert "mark" in str(error) or "{case}" in str(error)
    else:
        assert all(value and value in name for one in readings(pattern.name, name, {}) for value in one.values())


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sets(st.from_regex(r"[ab]{1,2}(_[0-9]){0,2}", fullmatch=True), min_size=1, max_size=5),
    st.sets(st.from_regex(r"[x-z]{1,2}(_[x-z])?", fullmatch=True), min_size=1, max_size=3),
)
def test_each_case_gets_its_own_masks_though_one_name_begins_with_another(cases, labels):
    root = Path("/nowhere")
    files = [root / f"{case}{end}.png" for case in cases for end in ("", *(f"_{label}" for label in labels))]
    listing = pair(root / "{case}.jpg", root / "{case}_{class}.png", lambda _: [
        path.with_suffix(".jpg") if path.stem in cases else path for path in files
    ])["train"]  # fmt: skip
    assert not listing.problems
    assert {one.name: one.labels.files for one in listing.images} == {
        case: {label: root / f"{case}_{label}.png" for label in labels} for case in cases
    }


def test_label_studios_brush_export_is_named_and_gets_no_pattern(tmp_path):
    files = {"images/c{}d16d40-photo.png": PHOTO, "masks/task-{}-annotation-5-by-1-tag-tree-0.png": WHITE}
    message = refusal(write(tmp_path, files))
    assert "Label Studio's brush export" in message and "--set" not in message
