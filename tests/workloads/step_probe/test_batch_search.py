import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segtui.errors import InputError
from segtui.profiling.batch_search import next_size
from segtui.profiling.trial import Trial
from segtui.workloads.step_probe import batch_search, probe, run, trial_process
from segtui.workloads.step_probe.options import StepProbeOptions
from segtui.workloads.step_probe.trial_process import answer_for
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
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), "gpu"),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"), "gpu"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "ram"),
        (RuntimeError("shapes cannot be multiplied"), None),
    ],
)
def test_only_running_out_of_memory_counts_as_not_fitting(error, reason):
    assert answer_for(error).get("stopped_by") == reason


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
    def run_trial(options, job, size, *_):
        return Trial(size, stopped_by(size)) if stopped_by(size) else Trial(size, step_s=1, ram_bytes=1)

    monkeypatch.setattr(batch_search, "run_trial", run_trial)
    results = run_workload(
        "step-probe", target=f"{STEPS}:linear", batch_size=8, find_batch_size=True, **options
    ).results
    assert (results["batch_search"]["largest"], results["batch_search"]["limited_by"]) == (largest, limited_by)
    assert results["batch_size"] == min(8, largest)


def test_the_forecast_after_a_search_keeps_the_trials_cap_on_gpu_memory(monkeypatch):
    calls = []
    monkeypatch.setattr(run, "find_batch_size", lambda *_: 2)
    monkeypatch.setattr(trial_process, "cap_gpu_memory", lambda *cap: calls.append(cap))
    monkeypatch.setattr(probe, "probe", lambda options, job, size: calls.append(size))
    job = SimpleNamespace(device="cuda", limits={"gpu_bytes": 2e9})
    run.run(StepProbeOptions(find_batch_size=True, batch_size=2), job)
    assert calls == [("cuda", 2e9, 0.1), 2]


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
