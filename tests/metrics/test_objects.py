import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.optimize import linear_sum_assignment

from segtui.data.classes import IGNORE
from segtui.data.instances import Instances
from segtui.data.rle import RunMask
from segtui.metrics.objects import ObjectCounts, Outcome, object_gains, object_scores, object_scores_by_class, outcomes

SHAPE = (40, 40)


def boxes(*places, classes=1, scores=None, crowd=False):
    """Each place is a top, left, height and width."""
    masks = [RunMask.from_array(np.ones((height, width), bool), corner, SHAPE) for *corner, height, width in places]
    return Instances.of_masks(masks, SHAPE, classes, scores, crowd)


def scene(random, crowds=0.15):
    """Boxes that overlap a lot and repeat, with few scores, so that IoUs and scores are often equal."""
    count = random.integers(8)
    places = np.hstack([random.integers(2, 8, (count, 2)) * 2, random.integers(3, 9, (count, 2)) * 2])
    classes = random.choice([1, 1, 5], count)
    copied = random.integers(count, size=random.integers(10)) if count else np.zeros(0, int)
    found = [*(places[copied] + random.integers(-1, 2, (len(copied), 4))), *[(9, 9, 5, 5)] * random.integers(2)]
    kinds = [*classes[copied], random.choice([1, 5, 9])][: len(found)]
    true = boxes(*places, classes=classes, crowd=random.random(count) < crowds)
    return true, boxes(*found, classes=kinds, scores=random.integers(1, 6, len(found)) / 5)


def pycocotools_precision(scenes, most):
    sides = []
    for side in zip(*scenes, strict=True):
        objects = [(image, one) for image, instances in enumerate(side) for one in instances]
        annotations = [
            {"id": n, "image_id": image, "category_id": one.class_id, "score": one.score, "iscrowd": one.crowd}
            | one.mask.to_coco()
            for n, (image, one) in enumerate(objects, 1)
        ]
        images = [{"id": image, "height": SHAPE[0], "width": SHAPE[1]} for image in range(len(scenes))]
        sides.append(COCO())
        sides[-1].dataset = {"images": images, "categories": [{"id": n} for n in (1, 5, 9)], "annotations": annotations}
        sides[-1].createIndex()
    theirs = COCOeval(*sides, "segm")
    theirs.params.maxDets, theirs.params.areaRng = [most or 1000], theirs.params.areaRng[:1]
    theirs.evaluate(), theirs.accumulate()
    return theirs.eval["precision"][:, :, :2, 0, 0].mean(axis=1)


@pytest.mark.parametrize("seed", range(12))
def test_mask_ap_equals_that_of_pycocotools(seed):
    random, most = np.random.default_rng(seed), 2 if seed % 4 == 0 else None
    scenes = [scene(random) for _ in range(10)]
    counts = [ObjectCounts.of(*one, least_score=0.5, most_objects=most) for one in scenes]
    ours, theirs = object_scores(counts), pycocotools_precision(scenes, most)
    assert [ours["mask_ap"], ours["mask_ap50"], ours["mask_ap75"]] == pytest.approx(
        [theirs.mean(), theirs[0].mean(), theirs[5].mean()]
    )
    assert [object_scores_by_class(counts)[one]["ap"] for one in (1, 5)] == pytest.approx(theirs.mean(axis=0))


@pytest.mark.parametrize("seed", range(5))
def test_f1_and_count_error_equal_those_of_a_dense_matcher(seed):
    random, matched, sizes, counts = np.random.default_rng(seed), 0, [], []
    for true, found in (scene(random, crowds=0) for _ in range(20)):
        sure = [one for one in found if one.score >= 0.4]
        fits = np.zeros((len(true), len(sure)))
        for row, column in np.ndindex(fits.shape):
            a, b = true[row].mask.to_array(), sure[column].mask.to_array()
            fits[row, column] = true[row].class_id == sure[column].class_id and 2 * (a & b).sum() >= (a | b).sum()
        matched += fits[linear_sum_assignment(-fits)].sum()
        sizes.append(fits.shape)
        counts.append(ObjectCounts.of(true, found, least_score=0.4))
    scores = object_scores(counts)
    assert scores["object_f1"] == pytest.approx(2 * matched / np.sum(sizes))
    assert scores["count_error"] == pytest.approx(np.mean([abs(b - a) / max(a, 1) for a, b in sizes]))
    assert [scores["objects_true"], scores["objects_found"]] == np.sum(sizes, axis=0).tolist()


def names(true, found, labels=None):
    judged = outcomes(true, found, labels)
    return [" ".join(Outcome(one).name.lower() for one in side) for side in (judged.true, judged.found)]


def test_each_kind_of_mistake_is_named():
    pair, whole = boxes((0, 0, 8, 8), (0, 8, 8, 4)), boxes((0, 0, 8, 12))
    assert names(pair, whole) == ["merged merged", "merged"]
    assert names(whole, pair) == ["split", "split split"]
    assert ObjectCounts.of(pair, whole).f1 == pytest.approx(2 / 3)
    assert names(pair, boxes((0, 0, 8, 8), (20, 20, 4, 4))) == ["matched missed", "matched false"]
    assert names(whole, boxes((0, 0, 8, 12), classes=2)) == ["wrong_class", "wrong_class"]


@pytest.mark.parametrize("classes", [[1, 2, 2], 1])
def test_objects_that_lie_on_a_larger_one_are_not_merged_with_it(classes):
    front, wall = boxes((0, 0, 30, 30), (2, 2, 5, 5), (12, 2, 5, 5), classes=classes), boxes((0, 0, 30, 30))
    assert names(front, front) == ["matched matched matched"] * 2
    assert names(front, wall) == ["matched missed missed", "matched"]
    assert names(wall, front) == ["matched", "matched false false"]


def test_unmatched_objects_in_crowds_and_on_ignored_pixels_are_not_counted():
    true, labels = boxes((0, 0, 9, 9), (20, 0, 20, 20), crowd=[False, True]), np.zeros(SHAPE, np.int16)
    labels[:10] = IGNORE
    found = boxes((22, 2, 5, 5), (4, 20, 9, 9), (0, 0, 9, 9), (6, 30, 9, 9))
    assert names(true, found, labels) == ["matched ignored", "ignored ignored matched false"]
    scores = object_scores([ObjectCounts.of(true, found, labels)])
    assert (scores["objects_true"], scores["objects_found"], scores["mask_ap"]) == (1, 2, 1)


def test_objects_of_a_volume_count_once():
    numbers = np.zeros((6, 10, 10), np.uint8)
    numbers[:3, :5], numbers[3:, :5] = 1, 2
    counts = ObjectCounts.of(Instances.of_labels(numbers), Instances.of_labels(numbers.clip(0, 1)), numbers.astype(int))
    assert (counts.true, counts.found, counts.merged) == (2, 1, 2)


def test_scores_without_objects():
    one, none = boxes((0, 0, 9, 9)), boxes()
    assert set(object_scores([], []).values()) == {None} and object_scores_by_class([]) == {}
    for true, found, expected in ((one, none, [0, 1, 0]), (none, one, [0, 1, None]), (none, none, [None, 0, None])):
        scores = object_scores([ObjectCounts.of(true, found)] * 2, "ab")
        assert [scores[name] for name in ("object_f1", "count_error", "mask_ap")] == expected
        json.dumps(scores, allow_nan=False)


def test_intervals_are_as_wide_as_the_scores_of_other_such_images_vary():
    random = np.random.default_rng(0)
    pool = [ObjectCounts.of(*scene(random)) for _ in range(120)]
    draws = [object_scores([pool[at] for at in random.integers(120, size=120)]) for _ in range(60)]
    scores = object_scores(pool, range(120))
    for name in ("object_f1", "count_error", "mask_ap"):
        width = scores[f"{name}_high"] - scores[f"{name}_low"]
        assert width == pytest.approx(4 * np.std([one[name] for one in draws]), rel=0.3)
    assert object_scores(pool, [0] * 120)["mask_ap_low"] is None
    assert all(gain.low == gain.high == 0 for gain in object_gains([pool], [pool], range(120)).values())
