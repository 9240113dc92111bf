import math
import random

import pytest

from segtui.launch import control
from segtui.record.state.attempt import AttemptState
from segtui.supervise.watchdog import Watchdog
from tests.runs import start_python, state_when

MB = 1e6


def warnings_over(shape, seconds=900, noise=3 * MB):
    """The RAM warning at each tenth second of a run whose memory follows `shape`."""
    state, watchdog, jitter, seen = AttemptState(), Watchdog({}), random.Random(1), {}
    for t in range(seconds):
        used = 1000 * MB + shape(t) + jitter.uniform(0, noise)
        state.apply("supervisor", {"t": t, "ev": "sample", "ram_bytes": used, "ram_limit_bytes": 8000 * MB})
        if t % 10 == 9:
            seen[t] = watchdog.warnings(state, t, 0)["ram-growth"]
    return seen


def test_a_leak_is_found_early_with_the_time_to_the_ceiling():
    seen = warnings_over(lambda t: 2 * MB * t, noise=0)
    assert all(message for t, message in seen.items() if t > 30)
    assert seen[499] == "RAM is growing steadily, by 120 MB a minute. At that pace it reaches 8.00 GB in 50m 01s."


@pytest.mark.parametrize(
    "shape",
    [lambda t: MB * t + 20 * MB * (t % 15), lambda t: 40 * MB * (t // 30), lambda t: 2 * MB * max(t - 250, 0)],
    ids=["under a sawtooth", "an epoch at a time", "starting late"],
)
def test_less_plain_leaks_are_found(shape):
    assert warnings_over(shape)[899]


@pytest.mark.parametrize(
    "shape",
    [
        lambda t: 0,
        lambda t: 50 * MB * (t % 7),
        lambda t: 20 * MB * (t % 25),
        lambda t: 100 * MB * min(t, 25),
        lambda t: 3000 * MB * (1 - math.exp(-t / 20)),
        lambda t: 2000 * MB * (t > 200),
    ],
    ids=["flat", "quick sawtooth", "slow sawtooth", "ramp", "flattening ramp", "one step"],
)
def test_these_are_never_called_leaks(shape):
    assert not any(warnings_over(shape).values())


def test_a_slow_load_is_no_leak():
    state, watchdog = AttemptState(), Watchdog({})
    state.apply("job", {"t": 0, "ev": "phase", "name": "load model"})
    for t in range(100):
        state.apply("supervisor", {"t": t, "ev": "sample", "ram_bytes": 100 * MB + 9 * MB * t})
        assert not watchdog.warnings(state, t, 0)["ram-growth"]


def test_a_slow_import_is_neither_a_leak_nor_a_stall_and_a_leak_after_it_is_found():
    state, watchdog, seen = AttemptState(), Watchdog({}), {}
    for t in range(1, 140):
        state.apply("supervisor", {"t": t, "ev": "sample", "ram_bytes": 9 * MB * t, "cpu_percent": 1})
        if t <= 100 and t % 5 == 0:
            state.apply("supervisor", {"t": t, "ev": "info", "imported_at": t})
        seen[t] = watchdog.warnings(state, t, last_output=1)
    assert not any(seen[t]["ram-growth"] or seen[t]["stall"] for t in range(1, 101))
    assert seen[139]["ram-growth"]


def test_a_script_that_is_still_importing_says_so():
    step = "sys.modules[f'm{n}'] = sys; time.sleep(0.1); importlib.util.find_spec('absent')"
    folder = start_python(f"import importlib.util, sys, time\nfor n in range(999): {step}")
    try:
        assert state_when(folder, lambda state: "imported_at" in state.ranks[0].attempt.info).live
    finally:
        control.stop(folder)


def test_a_long_first_tooth_is_withdrawn_and_later_teeth_pass():
    assert not any(message for t, message in warnings_over(lambda t: 5 * MB * (t % 100)).items() if t > 100)


def test_a_stall_is_judged_by_the_jobs_own_pace():
    def stalled(gap_s, quiet_s, cpu):
        state, watchdog = AttemptState(), Watchdog({})
        for t in range(1, 5 * gap_s, gap_s):
            state.apply("job", {"t": t, "ev": "metrics", "values": {"loss": 1.0}})
            watchdog.warnings(state, t, 0)
        state.apply("supervisor", {"t": t, "ev": "sample", "cpu_percent": cpu})
        return watchdog.warnings(state, t + quiet_s, 0)["stall"]

    assert "idle" in stalled(1, 45, cpu=0)
    assert "busy" in stalled(1, 700, cpu=100)
    assert not stalled(1, 45, cpu=100)
    assert not stalled(300, 700, cpu=0)


def test_a_gpu_limit_ignores_other_peoples_memory():
    for scope, breached in (("device", False), ("process", True)):
        state, watchdog = AttemptState(), Watchdog({"gpu_bytes": 1e9})
        state.apply("supervisor", {"t": 1, "ev": "sample", "gpu_bytes": 2e9, "gpu_scope": scope})
        assert bool(watchdog.breach(state, 1)) == breached
        assert bool(watchdog.warnings(state, 1, 0)["gpu-limit"]) != breached


def test_a_hang_before_the_first_metric_is_a_stall_and_a_slow_start_sets_no_pace():
    state, watchdog = AttemptState(), Watchdog({})
    state.apply("supervisor", {"t": 1, "ev": "sample", "cpu_percent": 0})
    assert not watchdog.warnings(state, 500, 0)["stall"]
    assert "idle" in watchdog.warnings(state, 500, 1)["stall"]
    assert not watchdog.warnings(state, 600, 600)["stall"]
    state.apply("job", {"t": 601, "ev": "metrics", "values": {"loss": 1.0}})
    assert "idle" in watchdog.warnings(state, 650, 600)["stall"]


def test_a_leak_that_starts_after_a_day_is_found_within_minutes():
    state = AttemptState()
    for t in range(0, 86_400 + 900, 10):
        state.apply("supervisor", {"t": t, "ev": "sample", "ram_bytes": 1000 * MB + 2 * MB * max(t - 86_400, 0)})
    assert "120 MB a minute" in Watchdog({}).warnings(state, t, 0)["ram-growth"]


def test_a_jobs_own_memory_figure_is_not_taken_for_a_sample():
    state = AttemptState()
    state.apply("job", {"t": 1, "ev": "metrics", "values": {"ram_bytes": 5e10}})
    assert (list(state.series), Watchdog({"ram_bytes": 1e9}).breach(state, 1)) == (["job_ram_bytes"], None)
