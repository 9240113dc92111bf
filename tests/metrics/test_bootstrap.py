import numpy as np
import pytest

from segtui.metrics import bootstrap, resampling
from segtui.metrics.image_counts import ImageCounts
from segtui.metrics.overlap import Overlap

TRIALS = 400


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(resampling, "RESAMPLES", 300)


def population(size, model=1):
    """[size, 3, 4] counts of images that differ in difficulty, with objects of very unequal size and a rare class."""
    random = np.random.default_rng(0)
    true = random.lognormal([10, 8, 7, 6], 0.8, (size, 4)) * (random.random((size, 4)) < [1, 0.9, 0.6, 0.3])
    random = np.random.default_rng(model)
    skill = np.array([3, 1.5, 1, 0]) + random.normal(0, 0.6, (size, 1)) + random.normal(0, 0.5, (size, 4))
    right = true / (1 + np.exp(-skill))
    return np.stack([right, true, right + true * random.beta(1.5, 8, (size, 4))], axis=1).astype(int)


def as_images(counts, slices=1):
    return [
        ImageCounts(f"{n}/{z}", str(n), "", [(one, *column) for one, column in enumerate(own.T.tolist()) if column[1]])
        for n, own in enumerate(counts)
        for z in range(slices)
    ]


@pytest.mark.parametrize("size", [20, 80])
def test_the_interval_holds_the_true_mean_iou_about_95_times_in_100(size):
    everything = population(100_000)
    true = Overlap(*everything.sum(axis=0)).miou
    samples = everything[: TRIALS * size].reshape(TRIALS, size, 3, 4)
    intervals = [bootstrap.iou_intervals(as_images(sample))[0] for sample in samples]
    assert 0.92 <= np.mean([interval.low <= true <= interval.high for interval in intervals]) <= 0.98


def test_equally_good_models_differ_about_5_times_in_100():
    ours, theirs = (population(TRIALS * 20, model).reshape(TRIALS, 20, 3, 4) for model in (1, 2))
    gains = [bootstrap.miou_gain([as_images(a)], [as_images(b)]) for a, b in zip(ours, theirs, strict=True)]
    assert 0.02 <= np.mean([not gain.low <= 0 <= gain.high for gain in gains]) <= 0.08


def test_pairing_finds_a_small_steady_gain_that_the_separate_intervals_hide():
    before = population(20)
    after = before.copy()
    after[:, 2] -= (before[:, 2] - before[:, 0]) // 10  # a tenth fewer false pixels
    old, new = (bootstrap.iou_intervals(as_images(counts))[0] for counts in (before, after))
    gain = bootstrap.miou_gain([as_images(after)], [as_images(before)[::-1]])
    assert new.low < old.value and gain.low > 0 and gain.value == pytest.approx(new.value - old.value)


def test_more_slices_of_the_same_volumes_do_not_narrow_the_interval():
    counts = population(6)
    assert bootstrap.iou_intervals(as_images(counts, slices=30)) == bootstrap.iou_intervals(as_images(counts))


def test_one_volume_has_no_interval_and_nor_has_a_class_seen_once():
    assert bootstrap.iou_intervals(as_images(population(1), slices=9))[0].low is None
    images = [*as_images(population(5)), ImageCounts("odd", "odd", "", [(9, 5, 10, 10)])]
    assert bootstrap.iou_intervals(images)[1][9] == bootstrap.Estimate(1 / 3)
