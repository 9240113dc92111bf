import numpy as np
from PIL import Image

from segtui.data.dataset import hold_out
from segtui.data.dataset.checks import why_untrainable
from tests.data.made import BINARY, IDS, PHOTO, WHITE, checked, opened, photo, write

SPLITS = {"train/a{}.png": PHOTO, "trainannot/a{}.png": IDS, "val/b{}.png": PHOTO, "valannot/b{}.png": IDS}


def test_a_sound_dataset_has_no_warning(tmp_path):
    dataset, warnings = checked(write(tmp_path, SPLITS))
    assert (warnings, dataset.copies, why_untrainable(dataset)) == ({}, [], None)


def test_a_copy_in_another_split_is_named(tmp_path):
    warnings = checked(write(tmp_path, SPLITS | {"val/b2.png": photo("train/a1.png")}))[1]
    assert "once: a1 (training) and b2 (validation)" in warnings["duplicates"]


def test_a_picture_saved_again_larger_darker_and_as_jpeg_is_a_near_duplicate(tmp_path):
    again = Image.fromarray((photo("train/a1.png") * 0.8).astype(np.uint8)).resize((128, 96))
    files = {"val/c.jpg": again, "valannot/c.png": IDS.repeat(2, 0).repeat(2, 1)}
    assert "a1 (training) and c (validation)" in checked(write(tmp_path, SPLITS | files))[1]["near-duplicates"]


def test_pictures_that_only_share_their_outline_are_not_alike(tmp_path):
    y, x = np.mgrid[:48, :64]
    disc = (np.hypot(y - 24, x - 32) < 22)[..., None]
    retinas = dict.fromkeys(("train/a{}.png", "val/b{}.png"), lambda name: (photo(name) // 6 + 150) * disc)
    assert not opened(write(tmp_path, SPLITS | retinas)).copies


def test_classes_that_a_split_lacks_are_named(tmp_path):
    warnings = checked(write(tmp_path, SPLITS | {"trainannot/a{}.png": BINARY}), classes=["sky", "road", "car", "bus"])[
        1
    ]
    assert "training split: car" in warnings["missing-from-train"] and "bus" in warnings["unused-classes"]


def test_a_stray_colour_and_mixed_depths_are_noticed(tmp_path):
    stray = IDS.copy()
    stray[0, 0] = 9
    files = {"trainannot/a2.png": stray, "val/b1.png": photo(0)[..., 0] * np.uint16(99)}
    warnings = checked(write(tmp_path, SPLITS | files))[1]
    assert "class 9" in warnings["specks"] and "a2.png" in warnings["specks"] and "b1.png" in warnings["depths"]


def test_one_class_and_one_image_cannot_be_trained_on(tmp_path):
    empty = write(tmp_path / "empty", {"images/{}.png": PHOTO, "masks/{}.png": IDS * 0})
    single = write(tmp_path / "single", {"images/a.png": PHOTO, "masks/a.png": WHITE})
    copied = write(tmp_path / "copied", {"images/{}.png": photo(0), "masks/{}.png": WHITE})
    assert "has only one class" in why_untrainable(opened(empty)).message
    assert "has only one image, so" in why_untrainable(opened(single)).message
    assert "only one image and copies of it" in why_untrainable(opened(copied)).message


def test_copies_and_augmented_variants_are_held_out_together(tmp_path):
    stems = [*(f"cat_jpg.rf.{letter * 32}" for letter in "ab"), "copy1", "copy2", "x", "y", "z"]
    for stem in stems:
        write(tmp_path, {f"images/{stem}.png": photo(stem.rstrip("12")), f"masks/{stem}.png": WHITE})
    samples = opened(tmp_path).train
    for seed in range(10):
        held = [sample.name[:3] for sample in hold_out(samples, 0.4, seed)[1]]
        assert len(set(held)) == 2 and {held.count("cat"), held.count("cop")} <= {0, 2}
