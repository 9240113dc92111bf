import random
import time

import pytest
import torch

from segtui.worker import timing


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return now


@pytest.mark.parametrize("device", ["cuda:1", "mps"])
def test_queued_device_work_is_charged_to_the_call_that_queued_it(monkeypatch, clock, device):
    queue = [5.0]  # left over from before the call

    def drain(*_):
        clock[0] += sum(queue)
        queue.clear()

    monkeypatch.setattr(getattr(torch, torch.device(device).type), "synchronize", drain)
    assert timing.timed(lambda: queue.append(2.0), device) == (None, 2.0)


@pytest.mark.parametrize(("limit", "at_least", "expected"), [(None, 1, 10), (7, 1, 3), (0.1, 1, 1), (0.1, 4, 4)])
def test_a_call_that_would_overrun_the_time_limit_is_not_started(clock, limit, at_least, expected):
    def call():
        clock[0] += 2

    assert [seconds for _, seconds in timing.time_calls(call, "cpu", 10, limit, at_least)] == [2] * expected


def test_ten_samples_give_the_textbook_interval():
    summary = timing.summarize([10, 1, 9, 2, 8, 3, 7, 4, 6, 5])
    assert (summary.median, summary.low, summary.high) == (5.5, 2, 9)
    assert summary.confidence == pytest.approx(0.9785, abs=1e-4)
    assert summary.p95 == pytest.approx(9.55)
    assert summary.interval(2) == {"median": 11, "low": 4, "high": 18}


def test_few_samples_claim_no_more_confidence_than_they_have():
    assert timing.summarize([3.0]).interval() == {"median": 3.0, "low": None, "high": None}
    assert timing.summarize([1, 2, 3]).confidence == pytest.approx(0.75)


def test_the_interval_covers_the_median_of_skewed_times():
    rng = random.Random(0)
    summaries = [timing.summarize([rng.lognormvariate(0, 1) for _ in range(30)]) for _ in range(1000)]
    assert 0.94 <= sum(summary.low <= 1 <= summary.high for summary in summaries) / 1000 <= 0.98


def test_drift_sees_a_trend_but_neither_noise_nor_one_slow_step():
    rng = random.Random(0)
    warming = timing.drift([1 - 0.03 * i + rng.gauss(0, 0.01) for i in range(10)])
    assert warming.drifting and warming.change == pytest.approx(-0.31, abs=0.05)
    assert timing.drift([1 + i / 10_000 for i in range(5000)]).drifting
    assert not timing.drift([5, *[1.0] * 9]).drifting
    assert sum(timing.drift([rng.gauss(1, 0.1) for _ in range(10)]).drifting for _ in range(500)) <= 20
    assert timing.drift([1, 2, 3]) is None


@pytest.mark.gpu
def test_cuda_work_is_inside_the_time():
    matrix = torch.rand(8192, 8192, device="cuda")
    timing.warm_up(lambda: matrix @ matrix, "cuda", 1)
    timing.timed(lambda: [matrix @ matrix for _ in range(5)], "cuda")
    assert torch.cuda.current_stream().query()


@pytest.mark.parametrize("count", [6, 8, 9, 12, 17, 40, 101, 5000])
def test_the_interval_of_the_median_is_scipys(count):
    from scipy import stats

    found = timing.summarize(range(count))
    assert (found.low, found.high) == tuple(stats.quantile_test(range(count), p=0.5).confidence_interval(0.95))
    assert found.confidence == pytest.approx(1 - 2 * stats.binom.cdf(found.low, count, 0.5))
