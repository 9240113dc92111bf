"""The review of a prediction, which has no truth."""

import numpy as np
import pytest

from segtui.inference.outputs.ranking import Ranked, varied
from segtui.review.index import read_review
from segtui.review.maps import maps_of
from segtui.review.planes import Plane
from tests import scans
from tests.predictions import HEIGHT, WIDTH, ids_in
from tests.tui.driving import opened


def shown(review, entry, plane=None):
    return maps_of(review, entry, plane).sample(*map(np.arange, entry.shape))[1]


def test_it_has_the_masks_least_sure_first_even_of_a_run_that_skipped_them(predict, output):
    first, again = predict(), predict()
    for state in (first, again):
        review = read_review(state.folder.artifacts)
        ranking = state.results["most_uncertain"]
        assert [(entry.name, 1 - entry.score) for entry in review.images] == [
            (row["image"], pytest.approx(row["uncertainty"])) for row in ranking
        ]
        assert review.to_label == [row["image"] for row in state.results["label_next"]]
        entry = next(entry for entry in review.images if entry.name == "a.jpg")
        assert np.array_equal(shown(review, entry), ids_in(output / "a.png"))


def test_a_run_that_writes_no_class_maps_still_shows_its_masks(predict, tmp_path):
    reviews = [read_review(predict(formats=kind, output=tmp_path / kind).folder.artifacts) for kind in ("png", "coco")]
    assert np.array_equal(*(shown(review, review.images[0]) for review in reviews))
    again = read_review(predict(formats="coco", output=tmp_path / "coco").folder.artifacts)
    assert "Add png to formats" in again.images[0].note


def test_a_stack_is_one_case(predict, tmp_path, output):
    scans.save(tmp_path / "scans/ct.nii.gz", np.random.default_rng(0).integers(0, 255, (3, HEIGHT, WIDTH), np.uint8))
    review = read_review(predict(data=tmp_path / "scans", allow_unlike=True).folder.artifacts)
    (entry,) = review.images
    stored = scans.nibabel.load(output / "ct.nii.gz").get_fdata().T
    assert np.array_equal(shown(review, entry, Plane.flat(entry.shape, 2)), stored[2])


def test_the_images_to_label_are_not_all_of_one_scene():
    night = [Ranked(f"night {n}", None, 0.5 - n / 100, bytes([20 + n] * 48).hex()) for n in range(5)]
    day, sure = Ranked("day", None, 0.3, bytes([200] * 48).hex()), Ranked("fog", None, 0.001, bytes([110] * 48).hex())
    assert [row.image for row in varied([*night, day, sure], 3)] == ["night 0", "day", "night 4"]


async def test_the_screen_shows_it_with_zoom_flags_and_contrast(predict):
    state = predict()
    async with opened(state.folder, size=(100, 32)) as user:
        await user.sees("Review")
        await user.press("2")
        await user.sees("Least sure first", "confidence 0.", " Prediction ")
        assert "Truth" not in user.text and "error" not in user.text
        await user.press("plus", "f", "left_curly_bracket")
        await user.sees("zoom", "flagged", "window 204 level 128")
        await user.press("c")
        await user.click("to label next", times=2)
        await user.sees("╭ to label next")
