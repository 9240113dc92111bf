import warnings
from pathlib import Path

import pytest
import torch
from transformers import Sam2Model

from segtui.config.presets import load_preset
from segtui.config.resolve import options_of, resolve
from segtui.config.workload import Variant
from segtui.errors import InputError
from segtui.profiling.guard import guard
from segtui.profiling.script import runner
from segtui.workloads.step_probe.device_use import DeviceUse
from segtui.workloads.step_probe.options import StepProbeOptions
from segtui.workloads.step_probe.review import review
from tests.runs import until
from tests.tiny import save_tiny_sam2

STEPS = Path(__file__).with_name("steps.py")


@pytest.fixture
def probe(run_workload, monkeypatch):
    """Probe a function of steps.py, on a clock that moves only when a step sleeps."""
    monkeypatch.setenv("STEP_CLOCK", "pretend")
    return lambda name, **options: run_workload(
        "step-probe", **{"target": f"{STEPS}:{name}", "time_limit_s": 1000, **options}
    )


def warned(state):
    return state.ranks[0].attempt.warnings


@pytest.mark.parametrize("preset", ["lowlight-probe", "mps-probe"])
def test_the_presets_plan_24_200_steps(preset):
    options = options_of(resolve(load_preset(preset)))
    assert (options.batch_size, options.image_size, options.iterations, options.reference_hours) == (4, 256, 10, 7.6)
    assert options.total_steps(options.batch_size) == 24_200


@pytest.mark.parametrize(
    ("size", "drop_last", "steps"), [(10, True, 12), (10, False, 18), (8, False, 12), (1, False, 6)]
)
def test_a_last_smaller_batch_counts_unless_dropped(size, drop_last, steps):
    assert StepProbeOptions(dataset_size=size, drop_last=drop_last, epochs=3, configs=2).total_steps(4) == steps


def test_the_forecast_is_steps_times_step_time_with_warm_up_left_out(probe):
    state = probe("steady_with_an_optimiser", dataset_size=400, epochs=9, reference_hours=1)
    results = state.results
    assert state.status == "ok" and results["total_steps"] == 900
    assert results["step_s"] == pytest.approx({"median": 2, "low": 1.9, "high": 2.1}, rel=1e-4)
    assert results["estimate_s"] == pytest.approx({"median": 1800, "low": 1710, "high": 1890}, rel=1e-4)
    assert (results["warmup_s"], results["samples_per_s"], results["times_reference"]) == pytest.approx(
        (34, 2, 0.5), rel=1e-4
    )
    assert (state.series("step_s").total.count, state.series("loss").total.count) == (10, 13)
    assert results["drift"]["drifting"] is False and any("validation" in item for item in results["leaves_out"])
    assert results["device"] == {"name": "cpu", "built": True, "available": True, "used": True, "cpu_fallbacks": None}


def test_the_time_limit_cuts_steps_short_and_says_that_the_range_is_weak(probe):
    state = probe("steady", time_limit_s=9)
    assert (state.results["timed_steps"], state.results["drift"]["drifting"]) == (4, None)
    assert "few-steps" in warned(state)


@pytest.mark.parametrize(
    ("budget", "status", "words"),
    [("1h", "ok", "within the budget"), ("31m", "ok", "close"), ("10m", "failed", "would fit")],
)
def test_a_budget_is_a_check(probe, budget, status, words):
    state = probe("steady", dataset_size=3600, budget=budget)
    assert state.status == status and words in state.checks[-1].message


def test_slow_steps_that_the_median_hides_still_count_against_the_budget_and_in_a_comparison(probe):
    state = probe("stuttering", dataset_size=400, budget=200)
    assert state.results["estimate_s"]["median"] == pytest.approx(100, rel=1e-4)
    assert state.results["estimate_at_mean_s"] == pytest.approx(300, rel=1e-4)
    assert state.status == "failed" and "uneven" in warned(state)
    runs = {"steady": probe("steady"), "stuttering": state}
    (note,) = review([Variant(name, {}, [{"results": run.results}]) for name, run in runs.items()]).notes
    assert note.startswith("stuttering: in 1 of 1 runs some steps were much slower")


def test_drifting_step_time_is_said(probe):
    state = probe("heating")
    assert state.results["drift"]["drifting"] and "rose" in warned(state)["drift"]


@pytest.mark.parametrize("name", ["loading", "ring_loading"])
def test_data_wait_is_told_from_compute(probe, name):
    state = probe(name, batch_size=2)
    assert (state.results["data_wait_s"], state.results["compute_s"]) == pytest.approx((1.5, 0.5), rel=1e-3)
    assert "75%" in warned(state)["data-wait"]
    assert state.series("data_wait_s").total.count == 10


def test_waiting_for_a_thread_that_loads_is_not_reported_as_no_wait(probe):
    state = probe("loading_on_a_thread")
    assert state.results["data_wait_s"] is None and "data-wait" in warned(state)


def test_what_cannot_be_seen_is_null_and_said(probe):
    state = probe("without_torch")
    assert state.status == "ok" and {"no-loss", "device-used", "data-wait"} <= warned(state).keys()
    assert (state.results["data_wait_s"], state.results["device"]["used"]) == (None, None)
    assert any("optimiser" in item for item in state.results["leaves_out"])


@pytest.mark.parametrize(("name", "seconds"), [("without_backward", 2), ("five_updates", 5)])
def test_a_step_is_one_call_however_often_it_calls_an_optimiser(probe, name, seconds):
    results = probe(name).results
    assert (results["step_s"]["median"], results["timed_steps"]) == (pytest.approx(seconds, rel=1e-4), 10)


def test_what_a_step_writes_and_logs_is_kept_even_on_a_machine_with_no_guard(probe, tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "_holds", lambda *_: False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pt").write_text("from the last probe")
    state = probe("saving", find_batch_size=True, max_batch_size=2)
    assert state.status == "ok" and state.series("own").total.count == 13  # the trial's 31 steps are not charted
    assert torch.load(tmp_path / "model.pt") == {"batch_size": 2}
    assert (tmp_path / "steps.log").read_text() == "step\n" * 13 + "exit\n"


def test_a_step_that_is_stopped_still_gets_to_flush_its_files(segtui, tmp_path):
    options = (f"target={STEPS}:saving", "iterations=1000000", "time_limit_s=10m")
    run = segtui("--preset", "step-probe", "--detach", *(f"--set={each}" for each in options), cwd=tmp_path).out.strip()
    try:
        until((tmp_path / "model.pt").exists)
    finally:
        segtui("stop", run)
    assert segtui("show", run, "--json").json["status"] == "stopped"
    assert (tmp_path / "steps.log").read_text().endswith("step\nexit\n")


def test_a_native_crash_has_its_signal_as_the_cause(segtui):
    result = segtui("--preset", "step-probe", "--json", f"--set=target={STEPS}:crashing").json
    assert (result["cause"]["kind"], result["cause"]["message"]) == ("signal", "It was killed by SIGSEGV.")


def test_a_thread_that_never_ends_does_not_keep_the_results_back(probe, monkeypatch):
    monkeypatch.setattr(runner, "EXIT_S", 0.2)
    assert probe("leaving_a_thread").results["timed_steps"] == 10


def test_a_model_left_on_another_device_fails_the_run(probe):
    state = probe("elsewhere")
    assert (state.status, state.results["device"]["used"]) == ("failed", False)
    assert "on meta, not on cpu" in state.cause.message


def test_a_missing_device_is_unavailable_with_advice(probe):
    state = probe("steady", device="cuda:99")
    assert (state.status, state.exit_code) == ("unavailable", 3) and state.cause.advice


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("diverging", "non-finite-loss", "nan at timing step 2"),
        ("unreduced", "bad-input", "tensor of shape [4]"),
        ("returns_the_loss", "bad-input", "returned a Tensor"),
        ("forgets_batch_size", "bad-input", "function(device, batch_size)"),
        ("wants_a_batch", "bad-input", "without arguments"),
        ("returns_a_loader", "bad-input", "returned a DataLoader"),
        ("raising", "exception", "ZeroDivisionError: division by zero"),
        ("exiting", "exception", "SystemExit: 0"),
        ("needs_a_module", "unavailable", "no_such_module is not installed"),
        ("one_epoch", "bad-input", "ran out of data at warm-up step 3"),
    ],
)
def test_a_faulty_step_is_named(probe, name, kind, words):
    cause = probe(name).cause
    assert cause.kind == kind and words in cause.message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "lowlite"}, 'Did you mean "lowlight"'),
        ({"image_size": 100}, "multiple of 32"),
        ({"dataset_size": 3, "drop_last": True}, "no step to take"),
        ({"budget": "soon"}, "not a duration"),
        ({"target": "sam2", "train": "all", "cache_embeddings": True}, "cache_embeddings=false"),
    ],
)
def test_bad_options_are_refused_before_the_run(run_workload, options, words):
    with pytest.raises(InputError, match=words):
        run_workload("step-probe", **options)


def test_every_operator_that_mps_hands_to_the_cpu_is_named(monkeypatch):
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 1)
    with DeviceUse(torch.device("mps")).watching() as use:
        assert torch.is_warn_always_enabled()
        for name in ("aten::b.out", "aten::a", "aten::a"):
            warnings.warn(
                f"The operator '{name}' is not currently supported on the MPS backend and will fall back to run on "
                "the CPU. This may have performance implications.",
                stacklevel=1,
            )
    assert use.as_dict()["cpu_fallbacks"] == ["aten::a", "aten::b.out"] and not torch.is_warn_always_enabled()


def test_the_lowlight_preset_trains_and_labels_its_random_detector(run_workload):
    state = run_workload("lowlight-probe", preset=True, image_size=32, warmup=1, iterations=2)
    if state.status == "unavailable":
        pytest.skip(state.cause.message)
    assert (state.status, state.results["weights"]) == ("ok", "random")
    assert state.results["trained_parameters"] == 4_844_803 + 86_464
    assert 0 < state.results["data_wait_s"] < state.results["compute_s"]


@pytest.mark.parametrize("options", [{}, {"cache_embeddings": True}, {"train": "all", "weights": "pretrained"}])
def test_the_sam2_target_trains_what_was_asked(run_workload, tmp_path, options):
    state = run_workload("step-probe", target="SAM2", model=save_tiny_sam2(tmp_path), batch_size=2, **options)
    assert state.status == "ok" and state.series("loss").total.finite == 13
    whole = sum(parameter.numel() for parameter in Sam2Model.from_pretrained(tmp_path).parameters())
    assert (state.results["trained_parameters"] == whole) is (options.get("train") == "all")


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "used"), [("linear", True), ("always_on_cpu", False)])
def test_use_of_cuda_is_seen(run_workload, name, used):
    assert run_workload("step-probe", device="cuda", target=f"{STEPS}:{name}").results["device"]["used"] is used
