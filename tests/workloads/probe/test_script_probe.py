import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from pydantic import ValidationError

from segtui.profiling.script.runner import Measured, Script, ScriptFailed, ScriptRun
from segtui.workloads.probe import tuning
from segtui.workloads.probe.options import ProbeOptions
from tests.profiling.test_guard import need

SCRIPT = [sys.executable, str(Path(__file__).with_name("train.py"))]
TEN_STEPS = {"steps": 10, "time_limit_s": 60}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_forecasts_the_whole_run_and_ends_the_script_with_nothing_saved_over(segtui, tmp_path):
    kept = [tmp_path / name for name in ("best.pt", "last.pt", "log.csv")]
    for file in kept:
        file.write_text("a week of training")
    done = segtui("probe", "--json", "--steps", 10, "--set", "budget=10s", "--", *SCRIPT, 2, "optimises")
    result, results = done.json, done.json["results"]
    assert [file.read_text() for file in kept] == ["a week of training"] * 3
    assert (tmp_path / "notes").read_text() == "step\n" * 9  # it never returned from the tenth, and no handler ran
    assert (results["total_steps"], results["batch_size"], results["profile"]["steps"]) == (5 * 300, 2, 10)
    assert results["estimate_s"]["median"] == pytest.approx(1500 * results["step_s"]["median"])
    assert 0.02 < results["step_s"]["low"] <= results["step_s"]["median"] <= results["step_s"]["high"]
    assert (done.code, result["status"], result["checks"][0]["name"]) == (1, "failed", "budget")
    assert any("best.pt" in warning and "left each as it was" in warning for warning in result["warnings"])
    here = [each.info for each in psutil.process_iter(["cwd", "cmdline"]) if each.info["cwd"] == str(tmp_path)]
    assert not [each for each in here if SCRIPT[1] in (each["cmdline"] or [])]


def test_it_finds_the_largest_batch_and_forecasts_for_that(run_workload):
    state = run_workload("probe", command=[*SCRIPT, "{batch_size}"], max_batch_size=4, steps=6, epochs=2)
    search = state.results["batch_search"]
    assert [(trial["batch_size"], trial["fits"]) for trial in search["trials"]] == [(2, True), (3, True), (4, False)]
    assert (search["largest"], search["limited_by"]) == (3, "gpu")
    assert (state.status, state.results["batch_size"], state.results["total_steps"]) == ("ok", 3, 2 * 200)


@pytest.mark.parametrize("guard", ["overlay", "read-only", "off"])
def test_a_script_that_clears_its_old_output_leaves_it(run_workload, tmp_path, guard):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "best.pt").write_text("a week of training")
    state = run_workload("probe", command=[*SCRIPT, "2", "clears"], guard=need(guard, tmp_path), steps=4)
    assert (state.status, (tmp_path / "old" / "best.pt").read_text()) == ("ok", "a week of training")


def test_a_write_that_the_guard_refuses_is_explained(run_workload, tmp_path):
    code = "import sqlite3; sqlite3.connect('study.db').execute('create table trials(a)')"
    state = run_workload("probe", command=[sys.executable, "-c", code], guard=need("read-only", tmp_path))
    assert "under the read-only guard" in state.cause.message and "guard=off" in state.cause.advice


@pytest.mark.parametrize("guard", ["overlay", "read-only", "off"])
def test_every_usual_way_of_saving_goes_through_and_leaves_the_old_checkpoints(run_workload, tmp_path, guard):
    (tmp_path / "final").mkdir()
    names = ("final/model.pt", "a.safetensors", "scripted.pt", "traced.pt", "log.csv", "last.pt")
    for name in names:
        (tmp_path / name).write_text("good\n")
    links = {"latest.pt": "final/model.pt", "latest": "final", "best": "final"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    script = [sys.executable, str(Path(__file__).with_name("saves.py"))]
    state = run_workload("probe", command=script, guard=need(guard, tmp_path))
    assert "ran to its end" in state.cause.message
    assert (tmp_path / "new").exists() == (guard != "read-only")
    assert {(tmp_path / name).read_text() for name in names} == {"good\n"}
    assert {name: str((tmp_path / name).readlink()) for name in links} == links


@pytest.mark.parametrize("guard", ["overlay", "read-only"])
def test_loader_workers_run_under_each_guard(tmp_path, guard):
    script = Script([*SCRIPT, "2"], tmp_path, TEN_STEPS, device="cpu", guard=need(guard, tmp_path))
    assert ScriptRun(script.ordered(loader={"num_workers": 2})).measure().profile["steps"] == 10


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which libraries a process has loaded")
@pytest.mark.parametrize("start", ["PYTHONPATH=. {}", "{} -I"])
def test_a_python_that_the_hooks_can_not_reach_is_ended_before_it_saves(run_workload, tmp_path, start):
    state = run_workload("probe", command=f"{start.format(SCRIPT[0])} {SCRIPT[1]} 2 optimises; true")
    assert "without the hooks" in state.cause.message and "PYTHONPATH" in state.cause.advice
    assert not (tmp_path / "best.pt").exists()


def test_a_script_whose_hooks_fail_to_start_does_not_run_unguarded(tmp_path):
    (tmp_path / "torch.py").touch()
    with pytest.raises(ScriptFailed):
        ScriptRun(Script([sys.executable, "-c", "import torch"], tmp_path, TEN_STEPS)).measure()


def test_a_script_that_dies_gets_the_cause_that_a_run_would(segtui):
    result = segtui("probe", "--json", "--", *SCRIPT, 4).json
    assert (result["status"], result["cause"]["kind"]) == ("failed", "gpu-oom")


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGKILL"])
def test_a_script_that_a_signal_kills_has_that_signal_as_its_cause(segtui, name):
    result = segtui("probe", "--json", "--", SCRIPT[0], "-c", f"import signal as s; s.raise_signal(s.{name})").json
    assert (result["cause"]["kind"], result["cause"]["message"]) == ("signal", f"It was killed by {name}.")
    assert result["results"]["guard"]  # what the probe had reported is kept


def test_a_command_without_torch_is_told_so(run_workload):
    assert "no Python in it imported torch" in run_workload("probe", command=["true"]).cause.message


def test_a_batch_size_with_nowhere_to_go_is_refused():
    with pytest.raises(ValidationError, match=r"no \{batch_size\} to fill"):
        ProbeOptions(command=["python", "train.py"], find_batch_size=True)


def test_loader_settings_on_trial_reach_the_unedited_script(tmp_path):
    settings = {"num_workers": 1, "prefetch_factor": 3, "persistent_workers": True}
    script = Script([*SCRIPT, "2"], tmp_path, TEN_STEPS, device="cpu")
    measured = ScriptRun(script.ordered(loader=settings, time_restart=True)).measure()
    assert measured.profile["loader"].items() >= settings.items() and measured.lead.probe["restart_s"] > 0


def test_tuning_gives_each_setting_an_interval_and_recommends_the_plainest_fast_one(monkeypatch):
    own = {"num_workers": 0, "prefetch_factor": None, "persistent_workers": False, "pin_memory": False}
    noise = defaultdict(lambda: iter([1.0, 1.02, 0.98, 1.0]))

    def measured(settings):
        loader = own | settings
        if loader["num_workers"] == 8:
            raise ScriptFailed(1, "RuntimeError: out of shared memory")
        probe = {
            "step_times": [next(noise[str(settings)]) * (0.1 if loader["num_workers"] else 0.2)],
            "dataset_size": 600,
        }
        profile = {"loader": loader, "ranks": [], "epoch_steps": 300, "data_wait_share": 0.5}
        return Measured(SimpleNamespace(probe=probe, loader=loader, device="cpu"), profile, [])

    monkeypatch.setattr(ScriptRun, "measure", lambda run: measured(run._script.order["loader"]))
    options = ProbeOptions(command=SCRIPT, tune_workers=[2, 4, 8])
    found = tuning.tune(options, mock.Mock(), Script(SCRIPT, Path(), {}), measured({}))
    rows = {row["setting"]: row for row in found["tuning"]}
    assert [row["verdict"] for row in rows.values()] == [
        *("baseline", "faster", "faster", "failed: RuntimeError: out of shared memory", "faster", "faster")
    ]
    assert rows["num_workers=2"]["ratio"]["low"] < 2 < rows["num_workers=2"]["ratio"]["high"]
    assert {"num_workers=2, prefetch_factor=4", "num_workers=2, persistent_workers=True"} < rows.keys()
    assert found["recommendation"].startswith("Give the DataLoader num_workers=2: ")


# The first layer takes far longer than the pauses that a busy machine puts into any other operator.
CONVOLVING = """
import sys, torch
model = torch.nn.Sequential(torch.nn.Conv2d(64, 64, 11), torch.nn.ReLU(), torch.nn.Conv2d(64, 1, 1))
optimizer = torch.optim.SGD(model.parameters(), 0) if sys.argv[1] == "trains" else None
for _ in range(int(sys.argv[2])):
    loss = model(torch.ones(2, 64, 64, 64)).mean()
    if optimizer:
        loss.backward(); optimizer.step()
"""


@pytest.mark.parametrize("length", [999, 12])
def test_a_compute_bound_script_gets_its_costliest_layers_and_operators(run_workload, length):
    Path("convolves.py").write_text(CONVOLVING)
    results = run_workload("probe", command=[sys.executable, "convolves.py", "trains", str(length)]).results
    profile = results["profile"]
    assert (profile["steps"], profile["traced_steps"], results["total_steps"]) == (min(length, 30), 3, length)
    assert profile["layers"][0]["name"] == "0 (Conv2d)" and "conv" in profile["operators"][0]["name"]
    assert Path(profile["trace"]).stat().st_size


def test_a_script_that_only_predicts_gets_a_speed_and_no_forecast(run_workload):
    state = run_workload("probe", command=[sys.executable, "-c", CONVOLVING, "predicts", "100"])
    assert state.results["samples_per_s"] == pytest.approx(2 * state.results["steps_per_s"])
    assert state.results["profile"]["hot_lines"][0]["line"] == 6 and "estimate_s" not in state.results
