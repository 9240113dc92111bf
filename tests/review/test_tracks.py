import statistics
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from segtui.data.masks import VOID, write_id_png
from segtui.review.errors import Errors, Kind
from segtui.review.index import read_review
from segtui.tracking.clip import Clip, TrueMasks
from segtui.tracking.score import Score
from segtui.tracking.scored_frames import write_review
from segtui.workloads.track.options import TrackOptions


def tracked(folder, prompted):
    """The true objects 1 and 2 are the tracks 7 and 300, which swap in frame 2. Nothing follows the true object 3."""
    true = np.zeros((20, 30), int)
    true[2:8, 2:8], true[10:16, 10:16], true[2:4, 20:24], true[-1] = 1, 2, 3, VOID
    found = [np.select([true == 1, true == 2], ids) for ids in ([7, 300], [7, 300], [300, 7], [7, 300])]
    found[1][2:5, 2:8] = 0
    if prompted is None:
        found[3][17:19, :5] = 9
    for name in ("frames", "truth", "masks"):
        (folder / name).mkdir()
    for index, ids in enumerate(found):
        Image.new("RGB", (30, 20), "grey").save(folder / f"frames/{index}.png")
        write_id_png(folder / f"truth/{index}.png", true)
        write_id_png(folder / f"masks/{index}.png", ids)
    clip = Clip(TrackOptions(video=str(folder / "frames"), points="3,3"), None)
    score = Score(truth := TrueMasks(clip, folder / "truth"), prompted)
    for index, ids in enumerate(found):
        score.add(index, ids)
    write_review(SimpleNamespace(artifacts=folder, report=Mock()), clip, truth, score, folder / "masks")
    return score.results(), read_review(folder)


@pytest.mark.parametrize("prompted", [[7, 300], None])
def test_an_objects_frames_average_to_its_result(tmp_path, prompted):
    results, review = tracked(tmp_path, prompted)
    assert len(review.images) == results["scored_frames"]
    for number, iou in results["iou_by_object"].items():
        assert statistics.fmean(own for _, own in review.ranked(int(number))) == pytest.approx(iou, abs=1e-4)


def test_a_swap_is_the_worst_frame_and_an_object_that_was_not_prompted_is_no_miss(tmp_path):
    _, review = tracked(tmp_path, [7, 300])
    assert [(entry.name, entry.score) for entry in review.images] == [("2", 0), ("1", 0.75), ("3", 1)]
    counts = Errors(review, review.images[0]).counts()
    assert (counts[Kind.WRONG], counts[Kind.MISSED], counts[Kind.IGNORED]) == (72, 0, 30)
    assert review.images[0].origin.path == str(tmp_path / "frames/2.png")


def test_without_prompts_every_object_counts_and_a_spare_track_shows_as_false(tmp_path):
    _, review = tracked(tmp_path, None)
    last = next(entry for entry in review.images if entry.name == "3")
    counts = Errors(review, last).counts()
    assert (counts[Kind.MISSED], counts[Kind.FALSE], last.score) == (8, 10, pytest.approx(2 / 3))
    assert "unpaired track 9" in [label.name for label in review.classes.values()]
