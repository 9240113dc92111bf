import math
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segtui.errors import InputError
from segtui.profiling import batch_search
from segtui.profiling.batch_search import Search, next_size
from segtui.profiling.script.runner import Script, ScriptRun
from segtui.profiling.trial import Trial
from tests.workloads.step_probe.steps import SAMPLE_BYTES

STEPS = Path(__file__).with_name("steps.py")


def search(need, room, largest=4096, gpu=False):
    """The sizes tried and the best, for a step that needs `need(size)` bytes."""
    trials, size = [], 2
    while size is not None:
        assert size not in [trial.batch_size for trial in trials]
        memory = {"ram_bytes": 1, "gpu_bytes": need(size), "gpu_room_bytes": room} if gpu else {"ram_bytes": need(size)}
        trials.append(Trial(size, step_s=1, **memory) if need(size) <= room else Trial(size, "full"))
        size = next_size(trials, largest, room, room / 0.9)
    return [trial.batch_size for trial in trials], max((trial.batch_size for trial in trials if trial.fits), default=0)


@given(st.integers(0, 5000), st.integers(1, 3000), st.integers(100, 80_000), st.booleans())
def test_linear_memory_gives_the_limit_in_few_trials(base, each, room, gpu):
    tried, best = search(lambda size: base + each * size, room, gpu=gpu)
    limit = min(max((room - base) // each, 0), 4096)
    assert 0.98 * limit <= best <= limit
    assert len(tried) <= math.log2(limit + 2) + 3


@given(st.floats(0.5, 2), st.integers(1, 64), st.integers(1000, 80_000))
def test_memory_that_is_curved_or_grows_in_jumps_is_still_searched_well(power, grain, room):
    def need(size):
        return 500 + 20 * (math.ceil(size / grain) * grain) ** power

    tried, best = search(need, room, gpu=True)
    limit = max((size for size in range(1, 4097) if need(size) <= room), default=0)
    assert 0.97 * limit <= best <= limit and len(tried) <= 30


def test_a_size_that_would_break_the_runs_own_limit_is_never_tried():
    assert search(lambda size: 400 + 1000 * size, 5500) == ([2, 4, 5], 5)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "gpu"),
        ("RuntimeError: MPS backend out of memory (MPS allocated: 9 GB)", "gpu"),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", "ram"),
        ("RuntimeError: shapes cannot be multiplied", "error"),
    ],
)
def test_only_running_out_of_memory_counts_as_not_fitting(run_workload, monkeypatch, error, reason):
    monkeypatch.setenv("STEP_ERROR", error)
    state = run_workload("step-probe", target=f"{STEPS}:failing_when_large", find_batch_size=True, max_batch_size=3)
    assert (state.results["batch_size"], state.results["batch_search"]["limited_by"]) == (2, reason)


def test_a_loss_that_diverges_at_a_size_on_trial_does_not_end_the_search(run_workload):
    options = {"find_batch_size": True, "batch_size": 2, "max_batch_size": 3, "dataset_size": 6}
    state = run_workload("step-probe", target=f"{STEPS}:diverging_when_large", **options)
    assert (state.status, state.results["batch_search"]["largest"]) == ("ok", 3)
    for trial in state.results["batch_search"]["trials"]:
        assert trial["estimate_s"] == pytest.approx(6 / trial["samples_per_s"])


@pytest.mark.parametrize(
    ("stopped_by", "options", "largest", "limited_by"),
    [
        (lambda size: "gpu" if size > 5 else None, {}, 5, "gpu"),
        (lambda size: None, {"max_batch_size": 12}, 12, "max_batch_size"),
        (lambda size: None, {"dataset_size": 9}, 9, "dataset_size"),
        (lambda size: "time" if size > 4 else None, {}, 4, "time"),
    ],
)
def test_the_search_says_what_limited_it_and_the_forecast_is_for_a_batch_that_fits(
    run_workload, monkeypatch, stopped_by, options, largest, limited_by
):
    def try_size(run, *_):
        size = run._script.batch_size
        return Trial(size, stopped_by(size)) if stopped_by(size) else Trial(size, step_s=1, ram_bytes=1), None

    monkeypatch.setattr(ScriptRun, "try_size", try_size)
    results = run_workload(
        "step-probe", target=f"{STEPS}:by_hand", batch_size=8, find_batch_size=True, **options
    ).results
    assert (results["batch_search"]["largest"], results["batch_search"]["limited_by"]) == (largest, limited_by)
    assert results["batch_size"] == min(8, largest)


@pytest.mark.parametrize(("limits", "cap"), [({"gpu_bytes": 2e9}, [2e9, 0.1]), ({}, None)])
def test_the_forecast_after_a_search_keeps_the_trials_cap_under_max_gpu(monkeypatch, tmp_path, limits, cap):
    monkeypatch.setattr(ScriptRun, "try_size", lambda *_: (Trial(2, step_s=1, ram_bytes=1), None))
    monkeypatch.setattr(batch_search, "_ram_limit", lambda job: 10**10)
    search = Search({"steps": 6}, lambda *_: None, largest=2, margin=0.1, time_limit_s=60)
    script = batch_search.search_batch_size(Script(["true"], tmp_path, {"steps": 30}), search, mock.Mock(limits=limits))
    assert (script.batch_size, script.order["steps"], script.order.get("cap")) == (2, 30, cap)


def test_a_faulty_step_is_bad_input_and_not_a_batch_that_is_too_large(run_workload):
    cause = run_workload("step-probe", target=f"{STEPS}:wants_a_batch", find_batch_size=True).cause
    assert cause.kind == InputError.kind and "without arguments" in cause.message


def search_for_real(segtui, tmp_path, *flags):
    (tmp_path / "search.toml").write_text(
        f'workload = "step-probe"\ndevice = "cpu"\n[options]\ntarget = "{STEPS}:hungry"\nfind_batch_size = true\n'
        "batch_size = 2\nwarmup = 1\niterations = 1\n"
    )
    return segtui(
        "--preset", tmp_path / "search.toml", "--json", *flags, env={"STEP_LOG": str(tmp_path / "log")}, timeout=550
    )


def test_the_search_finds_the_known_limit_under_max_ram(segtui, tmp_path):
    done = search_for_real(segtui, tmp_path, "--max-ram", "1.2GB")
    assert done.code == 0, done.out
    found = done.json["results"]["batch_search"]
    *trials, _ = [tuple(map(int, line.split())) for line in (tmp_path / "log").read_text().splitlines()]
    known_limit = (0.9 * 1.2e9 - trials[0][2]) / SAMPLE_BYTES
    assert known_limit - 1.2 < found["largest"] <= known_limit + 0.2  # the base varies a little between processes
    assert found["limited_by"] == "ram" and done.json["peak"]["ram_bytes"] < 1.2e9
    assert len({pid for pid, _, _ in trials}) == len(found["trials"])
    assert all(trial["samples_per_s"] > 0 for trial in found["trials"] if trial["fits"])


def test_a_limit_that_nothing_fits_is_said(segtui, tmp_path):
    done = search_for_real(segtui, tmp_path, "--max-ram", "300MB", "--set", "margin=50%")
    assert (done.code, done.json["cause"]["kind"]) == (1, "no-batch-fits")


@pytest.mark.gpu
def test_the_search_stays_under_max_gpu(segtui, tmp_path):
    done = search_for_real(segtui, tmp_path, "--device", "cuda", "--max-gpu", "4GB")  # a margin that cuBLAS fits
    found = done.json["results"]["batch_search"]
    assert found["limited_by"] == "gpu"
    assert found["largest"] == pytest.approx(found["gpu_room_bytes"] / SAMPLE_BYTES, abs=3)
