import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError

from segtui.config.presets import load_preset
from segtui.config.resolve import resolve
from segtui.data.masks import VOID, write_id_png
from segtui.errors import InputError
from segtui.tracking.clip import Clip, TrueMasks
from segtui.tracking.score import Score
from segtui.workloads.frame_latency.options import FrameLatencyOptions
from segtui.workloads.track.options import TrackOptions
from tests.data.test_video import write_clip


@pytest.mark.parametrize("name", ["sam2-track", "sam3-track", "frame-latency", "compile-ab", "sam3-compile-ab"])
def test_the_presets_resolve(name):
    spec = resolve(load_preset(name))
    assert spec.sweep == ({"compile": [False, True]} if name.endswith("-ab") else {})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("10,20", [[(10, 20, 1)]]),
        ([10, 20], [[(10, 20, 1)]]),
        (" 10, 20 ; 30,40.5; ", [[(10, 20, 1)], [(30, 40.5, 1)]]),
        ("[[10, 20], [30, 40]]", [[(10, 20, 1)], [(30, 40, 1)]]),
        ([["10", "20"]], [[(10, 20, 1)]]),
        ([[[10, 20], [5, 6, 0]], [1, 2]], [[(10, 20, 1), (5, 6, 0)], [(1, 2, 1)]]),
    ],
)
def test_points_are_read_as_people_type_them(typed, meant):
    options = TrackOptions(points=typed)
    assert options.points == meant
    assert TrackOptions(**options.model_dump(mode="json")) == options


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"points": "1,2,3,4"}, "not a point"),
        ({"points": "nan,2"}, "not a point"),
        ({"points": "1,2,7"}, "third number"),
        ({"boxes": "50,50,20,20"}, "not a width and a height"),
        ({"points": "1,2", "text": "cat"}, "cannot be combined"),
        ({"points": "1,2;3,4", "boxes": "0,0,9,9"}, "2 objects and boxes 1"),
        ({"video": "no-such.mp4"}, "does not exist"),
        ({"video": "."}, "say what to track"),
        ({"truth": "."}, "their own truth"),
        ({"text": [" "]}, "label is empty"),
    ],
)
def test_bad_options_are_refused_with_their_cause(options, cause):
    with pytest.raises(ValidationError, match=cause):
        TrackOptions(**options)


def test_latency_needs_as_many_prompts_as_its_largest_k():
    with pytest.raises(ValidationError, match="prompts=1"):
        FrameLatencyOptions(text="cat")


@given(st.text("0123456789,;[]() .-e") | st.recursive(st.floats() | st.text(max_size=3) | st.none(), st.lists))
def test_any_points_or_boxes_give_a_result_or_a_clear_error(value):
    for name in ("points", "boxes"):
        with contextlib.suppress(ValidationError):
            found = getattr(TrackOptions(**{name: value}), name)
            assert found is None or all(np.isfinite(one).all() for one in found)


def truth_for(tmp_path, frame_names, mask_names, shape=(16, 16)):
    """Each mask is filled with its place in `mask_names`, from 1."""
    frames, masks = tmp_path / "frames", tmp_path / "masks"
    frames.mkdir()
    masks.mkdir()
    for name in frame_names or []:
        Image.new("RGB", (16, 16)).save(frames / f"{name}.jpg")
    if frame_names is None:
        frames = write_clip(tmp_path / "clip.mp4", list(np.zeros((4, 16, 16, 3), np.uint8)))
    for number, name in enumerate(mask_names, start=1):
        write_id_png(masks / f"{name}.png", np.full(shape, number))
    truth = TrueMasks(Clip(TrackOptions(video=str(frames), points="1,1"), None), masks)
    return [None if (ids := truth(index)) is None else ids[0, 0] for index in range(4)]


@pytest.mark.parametrize(
    ("frames", "masks", "found"),
    [
        (["a", "b", "c", "d"], ["a", "C"], [1, None, 2, None]),
        (["f1", "f2", "f10", "f11"], ["m1", "m2", "m10", "m11"], [1, 2, 3, 4]),
        (None, ["1", "2", "3", "4"], [1, 2, 3, 4]),
        (None, ["00000", "00003"], [1, None, None, 2]),
        (None, ["take2_000_mask", "take2_003_mask"], [1, None, None, 2]),
        (None, ["m1", "m2"], [1, 2, None, None]),
        (None, ["a7", "b9"], [1, 2, None, None]),
    ],
)
def test_true_masks_find_their_frames(tmp_path, frames, masks, found):
    assert truth_for(tmp_path, frames, masks) == found


def test_true_masks_that_match_no_frames_are_refused(tmp_path):
    with pytest.raises(InputError, match="neither in name nor in number"):
        truth_for(tmp_path, ["a", "b", "c"], ["x", "y"])


def test_true_masks_that_count_from_another_number_than_their_frames_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"00\.png is not that of any frame"):
        truth_for(tmp_path, ["01", "02", "03"], ["00", "01", "02"])


def test_a_true_mask_of_another_size_is_refused(tmp_path):
    with pytest.raises(InputError, match="is 8x16, but the video is 16x16"):
        truth_for(tmp_path, ["a"], ["a"], shape=(16, 8))


@pytest.mark.parametrize(
    ("true", "found", "prompted", "mean"),
    [
        ([[1, 2, 0], [1, 2, 0]], [[1, 2, 0], [2, 1, 0]], [1, 2], 0),  # the tracks swap
        ([[5, 6, 0], [5, 6, 0]], [[0, 1, 0], [0, 1, 1]], [1], 0.5),  # one of two objects was clicked
        ([[1, 0, 0], [1, VOID, 0]], [[1, 0, 0], [1, 1, 0]], [1], 1),
        ([[1, 0, 0], [0, 0, 0], [1, 1, 0]], [[1, 0, 0], [0, 0, 0], [1, 0, 0]], [1], 0.5),  # hidden for a frame
        ([[1, 2, 0], [1, 2, 0]], [[7, 0, 0], [7, 0, 0]], None, 0.5),  # text missed an object
        ([[1, 0, 0]], [[1, 0, 0]], [1], None),  # nothing but the prompted frame
    ],
)
def test_mean_iou(true, found, prompted, mean):
    score = Score(lambda index: np.array([true[index]]), prompted)
    for index, ids in enumerate(found):
        score.add(index, np.array([ids]))
    assert score.results()["mean_iou"] == mean
