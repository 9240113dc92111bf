import json
import shutil

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from segtui.data.classes import IGNORE, Class
from segtui.data.instances import Instances
from segtui.data.rasters import open_raster
from segtui.data.rle import RunMask
from segtui.errors import InputError
from segtui.metrics.confusion import Confusion
from segtui.review import maps, writer
from segtui.review.files import index_file, review_stamp
from segtui.review.index import Origin, read_review
from segtui.review.maps import Maps
from segtui.review.originals import Originals
from segtui.review.writer import ReviewWriter, object_maps

CLASSES = [Class(0, "background", (0, 0, 0)), Class(3, "leaf", (0, 200, 0)), Class(700, "stem", (200, 90, 0))]
EMPTY = np.zeros((4, 6), np.int16)


def grey():
    return np.full((4, 6, 3), 90, np.uint8)


def write(folder, scores, **options):
    with ReviewWriter(folder, CLASSES, **options) as review:
        for name, score in scores.items():
            review.add(name, grey, EMPTY, EMPTY, score)
    return read_review(folder)


def whole(review, entry):
    return Maps(review, entry).sample(*map(np.arange, entry.shape))


@settings(max_examples=25)
@given(st.integers(1, 23), st.integers(1, 17), st.integers(1, 60), st.integers(0, 999))
def test_maps_read_back_exactly_and_class_scores_are_those_of_the_metrics(tmp_path, height, width, band, seed):
    truth, predicted = np.random.default_rng(seed).choice(np.int16([IGNORE, 0, 0, 0, 3, 700]), (2, height, width))
    with pytest.MonkeyPatch.context() as patch, ReviewWriter(tmp_path, CLASSES) as written:
        patch.setattr(maps, "BAND_PIXELS", band)
        written.add("a", grey, truth, predicted, 0.5)
    review = read_review(tmp_path)
    (entry,) = review.images
    np.testing.assert_array_equal(whole(review, entry), [truth, predicted])
    expected = {row["id"]: row["iou"] for row in Confusion(CLASSES).add(truth, predicted).per_class()}
    assert dict(entry.ious) == pytest.approx({id: iou for id, iou in expected.items() if iou is not None}, abs=1e-4)


def test_images_are_worst_first_and_unscored_ones_last(tmp_path):
    review = write(tmp_path, {"none": None, "good": 0.9, "nan": float("nan"), "zero": 0, "caf\udce9": np.float32(0.5)})
    assert [(entry.name, score) for entry, score in review.ranked()] == [
        *(("zero", 0), ("caf\udce9", 0.5), ("good", 0.9), ("none", None), ("nan", None))
    ]


def test_a_class_lists_only_the_images_that_have_it_by_its_own_score(tmp_path):
    leaf, half = np.full_like(EMPTY, 3), np.where(np.arange(6) < 3, 3, EMPTY)
    with ReviewWriter(tmp_path, CLASSES) as written:
        written.add("no leaf", grey, EMPTY, EMPTY, 0.1)
        written.add("half found", grey, leaf, half, 0.2)
        written.add("invented", grey, EMPTY, half, 0.3)
    assert [(entry.name, iou) for entry, iou in read_review(tmp_path).ranked(3)] == [
        ("invented", 0),
        ("half found", 0.5),
    ]


def test_only_the_worst_photos_are_drawn_and_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "COPIES", 2)
    drawn = []
    with ReviewWriter(tmp_path, CLASSES) as written:
        for score in (5, 1, 4, 2):
            written.add(str(score), lambda score=score: drawn.append(score) or grey(), EMPTY, EMPTY, score)
    assert sorted(drawn) == [1, 2]
    assert [bool(entry.copy) for entry in read_review(tmp_path).images] == [True, True, False, False]


def test_a_review_is_replaced_whole_or_not_at_all(tmp_path):
    assert (read_review(tmp_path), review_stamp(tmp_path)) == (None, ())
    write(tmp_path, {"first": 1})
    with pytest.raises(KeyboardInterrupt), ReviewWriter(tmp_path, CLASSES) as written:
        written.add("lost", grey, EMPTY, EMPTY, 0)
        raise KeyboardInterrupt
    review = read_review(tmp_path)
    assert [entry.name for entry in review.images] == ["first"] and not np.any(whole(review, review.images[0]))
    assert [entry.name for entry in write(tmp_path, {"second": 1}).images] == ["second"]
    assert len(list(review.folder.iterdir())) == 2


def test_the_photo_of_a_series_is_that_series(tmp_path):
    with tifffile.TiffWriter(tmp_path / "wells.ome.tif", ome=True) as file:
        for value in (10, 200):
            file.write(np.full((4, 6), value, np.uint8))
    with ReviewWriter(tmp_path, [Class(0, "well", (1, 2, 3))]) as written:
        second = open_raster(tmp_path / "wells.ome.tif", series=1)
        written.add("second", Origin.of(second), np.zeros((4, 6), int), np.zeros((4, 6), int), 1)
    assert (Originals(None).overview(read_review(tmp_path).images[0]) == 200).all()


def test_of_overlapping_objects_the_smaller_and_the_wrong_stay_on_top(tmp_path):
    def objects(*rows):
        return Instances.of_masks([RunMask.from_array(np.array([row])) for row in rows], (1, 6), [700, 3, 3, 3])

    true = objects([0, 1, 0, 0, 0, 0], [1, 1, 1, 1, 0, 0], [0] * 6, [0, 0, 0, 1, 0, 0])
    found = objects([0, 1, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 1, 0], [0] * 6)
    with ReviewWriter(tmp_path, CLASSES) as written:
        written.add_objects(
            "a", grey, object_maps(true, found, np.arange(6)[None] == 5), true.class_ids, [1, 0.75, 0, 0]
        )
    review = read_review(tmp_path)
    (entry,) = review.images
    np.testing.assert_array_equal(whole(review, entry), [[[2, 1, 2, 4, 0, IGNORE]], [[3, 1, 2, 0, 3, 0]]])
    assert (entry.objects, entry.ious) == ([700, 3, 3, 3], [(3, 0.25), (700, 1)])


@pytest.mark.parametrize(
    ("change", "said"),
    [({"format": 2}, "is of format 2"), ({"images": [{}]}, "is damaged"), ({"pack": "../spec.json"}, "is damaged")],
)
def test_a_bad_index_is_named(tmp_path, change, said):
    write(tmp_path, {"a": 1})
    path = index_file(tmp_path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"index.0.json {said}"):
        read_review(tmp_path)


@pytest.mark.parametrize(
    ("content", "said"), [(b"", "cut short"), (bytes(9999), "are damaged"), (None, "cannot be read")]
)
def test_a_bad_pack_is_named(tmp_path, content, said):
    review = write(tmp_path, {"a": 1})
    shutil.rmtree(review.folder) if content is None else (review.folder / review.pack).write_bytes(content)
    with pytest.raises(InputError, match=said):
        whole(review, review.images[0])
