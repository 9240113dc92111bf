import math
import random

import pytest
from scipy import stats

from segtui.metrics.ratios import Estimate, ratio, slower_than_allowed, student_t, typical, verdict

TRIALS = 2000


def speeds(rng, processes, noise, slowdown=1.0):
    return [100 / slowdown * rng.lognormvariate(0, noise) for _ in range(processes)]


def share(event):
    rng = random.Random(0)
    return sum(event(rng) for _ in range(TRIALS)) / TRIALS


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((2, 0.03),) * 2,
        ((3, 0.03),) * 2,
        ((5, 0.1),) * 2,
        ((10, 0.03),) * 2,
        ((3, 0.02), (3, 0.08)),
        ((1, 0.05), (4, 0.05)),
    ],
)
def test_identical_variants_are_called_different_at_most_about_5_percent_of_the_time(first, second):
    assert (
        share(lambda rng: verdict(ratio(speeds(rng, *first), speeds(rng, *second))) != "no clear difference") <= 0.065
    )


@pytest.mark.parametrize(("processes", "noise"), [(3, 0.03), (5, 0.05), (10, 0.1)])
def test_a_real_20_percent_slowdown_is_caught(processes, noise):
    def caught(rng):
        return verdict(ratio(speeds(rng, processes, noise, slowdown=1.2), speeds(rng, processes, noise))) == "slower"

    assert share(caught) >= 0.95


def test_the_interval_is_welchs():
    ours, theirs = [10.0, 11.0, 10.4, 9.1], [12.0, 12.2, 12.1]
    logs = [[math.log(value) for value in side] for side in (ours, theirs)]
    expected = stats.ttest_ind(*logs, equal_var=False).confidence_interval()
    found = ratio(ours, theirs)
    assert (found.low, found.high) == pytest.approx((math.exp(expected.low), math.exp(expected.high)))
    assert verdict(found) == "slower" and verdict(ratio(theirs, ours)) == "faster"


def test_one_process_each_gives_a_ratio_but_neither_interval_nor_winner():
    assert ratio([20.0], [10.0]) == Estimate(pytest.approx(2), None, None)
    assert verdict(ratio([20.0], [10.0])) == "no clear difference"
    assert typical([7.0]) == Estimate(7.0)


def test_equal_figures_are_no_difference():
    assert verdict(ratio([3.3] * 3, [3.3] * 3)) == "no clear difference"


def test_the_gate_seldom_fails_on_noise_and_seldom_passes_a_slowdown():
    assert share(lambda rng: slower_than_allowed(speeds(rng, 3, 0.03), speeds(rng, 3, 0.03), 0.05)) <= 0.015
    assert share(lambda rng: slower_than_allowed(speeds(rng, 3, 0.03, 1.2), speeds(rng, 3, 0.03), 0.05)) >= 0.98


def test_the_gate_allows_a_clear_but_small_slowdown_and_stops_a_large_one_without_repeats():
    assert not slower_than_allowed([97.0, 97.1, 96.9], [100.0, 100.1, 99.9], 0.05)
    assert slower_than_allowed([50.0], [100.0], 0.05)
    assert not slower_than_allowed([98.0], [100.0], 0.05)


@pytest.mark.parametrize("freedom", [1, 1.2, 1.7, 2, 5, 30, 1000])
def test_students_t_is_scipys(freedom):
    assert student_t(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-5)
