import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from segtui.supervise.hook_listener import HookListener
from tests.inject.hooked import HERE, hooked_environment, run_loops

STEPS = {
    "validated": 18,
    "accumulated": 6,
    "scaled": 6,
    "adversarial": 6,
    "cycled": 30,
    "listed": 12,
    "zipped": 6,
    "zipped_unevenly": 6,
    "nested": 7,
    "closures": 3,
    "by_hand": 6,
    "predicting": 6,
    "slow_workers": 16,
    "own_loader": 12,
    "generator_loop": 10,
    "in_a_thread": 6,
    "behind_a_queue": 6,
    "compiled": 6,
    "compiled_whole": 6,
    "untouched": 2,
}


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    """SEGTUI_TEST_PYTHON may name another Python that has torch, such as a 3.8."""
    python = os.environ.get("SEGTUI_TEST_PYTHON", sys.executable)
    return run_loops("loops.py", tmp_path_factory.mktemp("loops"), python=python)


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_gives_the_same_results_and_its_steps_are_counted(loops, name):
    assert loops.answer(name) == loops.answer(name, "plain")
    assert loops.profile(name)["steps"] == STEPS[name]
    assert not loops.reports(name).trainers[0].off


@pytest.mark.parametrize("name", ["validated", "accumulated", "scaled", "adversarial"])
def test_the_loss_is_that_of_a_whole_step_and_is_not_scaled(loops, name):
    assert loops.losses(name) == pytest.approx(loops.answer(name)["losses"])


def test_of_several_optimisers_the_first_gives_the_learning_rate(loops):
    assert loops.profile("adversarial")["lr"] == 0.01


def test_a_loss_that_one_step_evaluates_many_times_is_not_added_up(loops):
    assert loops.losses("closures")[1] == loops.answer("closures")["last"]


def test_scans_and_validation_are_neither_samples_nor_data_wait(loops):
    profile, totals = loops.profile("validated"), loops.reports("validated").trainers[0].totals
    assert (totals["samples"], totals["validation_samples"], profile["epoch_steps"]) == (66, 42, 6)
    assert profile["outside_s"]["validation"] >= 1.5 > totals["data_s"]
    assert (profile["verdict"], profile["lr"], profile["device"]) == ("outside-steps", 0.01, "cpu")
    assert profile["advice"][0].startswith("Validation takes")


def test_an_epoch_has_fewer_steps_than_batches_when_gradients_are_accumulated(loops):
    assert (loops.profile("accumulated")["epoch_steps"], loops.profile("accumulated")["loader"]["batches"]) == (6, 24)
    assert loops.profile("accumulated_with_a_rest")["epoch_steps"] == 4
    assert loops.profile("accumulated_into_the_next_epoch")["epoch_steps"] == 3


@pytest.mark.parametrize(
    ("name", "epoch", "samples"),
    [("cycled", 6, 4), ("listed", None, 0), ("zipped", 6, 8), ("zipped_unevenly", None, 8)],
)
def test_a_loader_that_is_replayed_or_paired_gives_true_figures_or_none(loops, name, epoch, samples):
    profile = loops.profile(name)
    assert profile["epoch_steps"] == epoch
    assert (profile["samples_per_s"] or 0) * profile["step_s"] == pytest.approx(samples)


def test_the_profile_says_what_it_counted_where_no_optimiser_steps(loops):
    assert [loops.profile(name)["counted"] for name in ("by_hand", "predicting")] == ["backward passes", "batches"]


@pytest.mark.parametrize(
    ("name", "code", "in_worker", "source"),
    [
        ("slow_workers", "# the slow line", True, "timed"),
        ("predicting", "# the slow line", False, "timed"),
        ("own_loader", "# the slow line of its own loader", False, "sampled"),
    ],
)
def test_a_slow_loader_is_found_with_its_line(loops, name, code, in_worker, source):
    profile = loops.profile(name)
    hottest = profile["hot_lines"][0]
    assert (profile["verdict"], profile["data_wait_source"], hottest["in_worker"]) == ("input-bound", source, in_worker)
    assert Path(hottest["file"]).read_text().splitlines()[hottest["line"] - 1].endswith(code)


def test_a_loop_with_no_loader_has_no_data_wait_even_if_it_is_a_generator(loops):
    profile = loops.profile("generator_loop")
    assert (profile["verdict"], profile["data_wait_share"], profile["samples_per_s"]) == ("compute-bound", None, None)
    assert profile["hot_lines"][0]["function"] == "forward"


def test_a_hook_that_fails_turns_itself_off_and_the_job_goes_on(loops):
    assert loops.answer("failing_hook") == loops.answer("accumulated", "plain")
    assert loops.reports("failing_hook").all[0].off == {"step timing": "ZeroDivisionError: division by zero"}
    HookListener(loops.reports("failing_hook").folder, mock.Mock(), writer := mock.Mock(), mock.Mock()).poll()
    (warning,) = (call.kwargs["warning"] for call in writer.emit.call_args_list if "warning" in call.kwargs)
    assert warning["message"].startswith("The step timing hook failed and turned itself off (ZeroDivisionError")


def test_torchrun_ranks_train_the_same_weights_and_the_slow_one_is_named(loops, segtui):
    launcher = [os.environ.get("SEGTUI_TEST_PYTHON", sys.executable), "-m", "torch.distributed.run"]
    address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = segtui("run", "--json", "--", *launcher, *address, "--nproc-per-node=2", HERE / "loops.py")
    result = done.json
    profile = result["results"]["profile"]
    assert f"weights {loops.answer('ranks', 'plain')['weights']}" in done.err
    assert (profile["steps"], profile["verdict"], profile["slow_rank"]) == (10, "slow-rank", 1)
    assert [rank["steps"] for rank in profile["ranks"]] == [10, 10] and "waits for data" in profile["advice"][0]
    assert profile["samples_per_s"] * profile["step_s"] == pytest.approx(8, rel=0.2)
    assert (result["fps_unit"], result["metrics"]["loss"]["count"], result["device"]) == ("samples/s", 10, "cpu")
    assert not list(Path(result["dir"]).glob("ranks/*/hooks"))


@pytest.mark.parametrize("own", [None, "WHOSE = 'mine'"])
def test_a_python_that_never_imports_torch_starts_as_it_would_have(tmp_path, monkeypatch, own):
    (tmp_path / "mine").mkdir()
    if own:
        (tmp_path / "mine" / "sitecustomize.py").write_text(own)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "mine"))
    script = "import sys; print(getattr(sys.modules.get('sitecustomize'), 'WHOSE', None), *sys.modules)"
    hooked, plain = (
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
        for environment in (hooked_environment(tmp_path), os.environ)
    )
    trivial = {"__future__", "atexit"}
    assert set(hooked.stdout.split()) - trivial == set(plain.stdout.split()) - trivial | {"_segtui_imports"}
    assert hooked.stdout.startswith("mine" if own else "None") and not hooked.stderr
    assert [path.name for path in (tmp_path / "reports").iterdir()] == ["pythons"]


def test_a_torch_that_can_not_be_hooked_is_left_alone_with_one_line(tmp_path):
    (tmp_path / "torch.py").write_text("answer = 42")
    command = [sys.executable, "-c", "import torch; print(torch.answer)"]
    done = subprocess.run(command, env=hooked_environment(tmp_path), cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "42\n")
    assert done.stderr.startswith("segtui: the hooks are off in this process") and done.stderr.count("\n") == 1
