"""The sampler's two clocks, with a made-up clock on which each PSS scan is as slow as with eight loader workers."""

import os
from types import SimpleNamespace

import pytest

from segtui.record.state.attempt import AttemptState
from segtui.record.storage.identity import Identity
from segtui.supervise import sampler
from segtui.supervise.watchdog import Watchdog
from segtui.system.gpu import Nvml
from segtui.system.gpu_watch import GpuWatch
from segtui.system.memory import Held
from tests.fake_nvml import GB, Card, FakeNvml


@pytest.fixture
def watched(monkeypatch):
    clock, card, state = SimpleNamespace(now=0.0, cpu=0.0), Card("GPU-a"), AttemptState()

    def slow_scan(process):
        clock.cpu += 0.2
        return Held(GB, GB, GB)

    monkeypatch.setattr(sampler, "time", SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: clock.cpu))
    monkeypatch.setattr(sampler, "read_held", slow_scan)
    monkeypatch.setattr(sampler, "GpuWatch", lambda nvml: GpuWatch(Nvml(FakeNvml(card)), {}, False))
    me = Identity.of(os.getpid())
    sampling = sampler.Sampler(SimpleNamespace(main=me, members=lambda: [me]))

    def pass_time(seconds, gpu_bytes, skip=0):
        card.processes, clock.now = {me.pid: gpu_bytes}, clock.now + skip
        for _ in range(2 * seconds):
            clock.now += 0.5
            if fields := sampling.sample({}):
                state.apply("supervisor", {"t": clock.now, "ev": "sample", **fields})
        return state

    return pass_time


def test_cheap_figures_are_read_every_second_however_slow_pss_is(watched):
    counts = {name: series.total.count for name, series in watched(60, GB).series.items()}
    assert counts["ram_bytes"] <= 4
    assert min(counts[name] for name in ("gpu_bytes", "gpu_percent", "rss_bytes", "cpu_percent")) >= 59


@pytest.mark.parametrize("age_s", [0, 7 * 86_400])
def test_a_one_second_spike_of_gpu_memory_is_the_peak_and_breaks_the_limit(watched, age_s):
    watched(5, GB, skip=age_s), watched(1, 9 * GB)
    state = watched(5, GB)
    assert state.series["gpu_bytes"].total.max == 9 * GB
    assert "9.00 GB" in Watchdog({"gpu_bytes": 2 * GB}).breach(state, 0).message
