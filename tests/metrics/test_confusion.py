import numpy as np
import pytest

from segtui.data.classes import IGNORE, Class
from segtui.metrics import confusion as module
from segtui.metrics.confusion import Confusion, case_dice

CLASSES = [Class(id, name, (0, 0, 0)) for id, name in ((0, "sky"), (7, "road"), (3, "car"), (300, "unicorn"))]


def test_scores_come_from_counts_summed_over_images():
    total = Confusion(CLASSES)
    first = total.add(np.array([[0, 0, 7, 7]]), np.array([[0, 7, 7, 7]]))
    second = total.add(np.array([[7, 7, IGNORE, 0]]), np.array([[7, 3, 300, 0]]))

    assert first.miou == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert np.array_equal((first + second).matrix, total.matrix)
    sky, road, car, unicorn = total.per_class()
    assert sky == {"id": 0, "name": "sky", "iou": 2 / 3, "dice": 0.8, "precision": 1, "recall": 2 / 3}
    assert (road["iou"], car["iou"], car["precision"], car["recall"]) == (3 / 5, 0, 0, None)
    assert unicorn["iou"] is None  # predicted only where nothing counts
    assert total.miou == pytest.approx((2 / 3 + 3 / 5 + 0) / 3)


def test_a_value_that_is_no_class_is_a_miss_when_predicted_and_refused_as_a_label():
    counted = Confusion(CLASSES).add(np.zeros(4, np.uint8), np.array([0, IGNORE, 5, 9999]))
    assert counted.matrix[0].tolist() == [1, 0, 0, 0, 3]
    with pytest.raises(ValueError, match="hold 5"):
        Confusion(CLASSES).add(np.array([5]), np.array([0]))


def test_an_image_without_labels_has_no_score():
    assert Confusion(CLASSES).add(np.full((2, 2), IGNORE), np.zeros((2, 2), int)).miou is None


def test_counting_runs_in_pieces_equals_counting_pixels(monkeypatch):
    monkeypatch.setattr(module, "_PIXELS_AT_ONCE", 37)
    ids = [one.id for one in CLASSES]
    truth, predicted = np.random.default_rng(0).choice([*ids, IGNORE], (2, 20, 10)).repeat(3, axis=2)
    expected = [[((truth == t) & (predicted == p)).sum() for p in [*ids, IGNORE]] for t in ids]
    assert Confusion(CLASSES).add(truth, predicted).matrix.tolist() == expected


def named(*names):
    return [Class(number, name, (0, 0, 0)) for number, name in enumerate(names)]


def test_case_dice_is_monais_mean_over_cases_and_then_over_classes():
    import torch
    from monai.metrics import DiceMetric

    random, classes = np.random.default_rng(0), named("background", "a", "b", "c")
    truths = [random.integers(most, size=(4, 5, size)) for most, size in ((4, 3), (3, 30), (2, 9), (4, 6))]
    guesses = [np.where(random.random(one.shape) < 0.3, random.permutation(one), one) for one in truths]
    metric = DiceMetric(include_background=False, reduction="mean_batch", num_classes=4)
    for truth, guess in zip(truths, guesses, strict=True):
        metric(torch.tensor(guess)[None, None], torch.tensor(truth)[None, None])
    expected = metric.aggregate().tolist()

    mean, by_class = case_dice([Confusion(classes).add(*pair) for pair in zip(truths, guesses, strict=True)])
    assert mean == pytest.approx(np.mean(expected))
    assert by_class == pytest.approx(dict(enumerate([None, *expected])))


@pytest.mark.parametrize("zero", ["Background", "class 0"])
def test_a_class_counts_in_the_cases_where_it_is_labelled_or_predicted(zero):
    classes = named(zero, "tumour", "never")
    pairs = [([1, 1, 0], [1, 1, 0]), ([0, 0, 0], [0, 1, 0]), ([0, 0, IGNORE], [0, 0, 1])]
    cases = [Confusion(classes).add(np.array(truth), np.array(guess)) for truth, guess in pairs]
    assert case_dice(cases) == (0.5, {0: None, 1: 0.5, 2: None})
    assert case_dice(cases[2:])[0] is None and case_dice([]) == (None, {})
