"""Ranks, on this machine and on a real Slurm (`.ci/slurm` starts one)."""

import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from segtui.launch.slurm import place
from segtui.record.files import read_json
from segtui.record.folder import find_run, list_runs
from tests.runs import ended, state_when, until

ITEMS = 24
ARRAY = {"ARRAY_JOB_ID": 7, "ARRAY_TASK_MIN": 10, "ARRAY_TASK_MAX": 16, "ARRAY_TASK_STEP": 2, "ARRAY_TASK_COUNT": 4}


def on_slurm(test):
    return pytest.mark.slurm(pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="SLURM_CONF is not set")(test))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"NTASKS": 4, "PROCID": 0}, (0, 1, 0)),  # a batch script, which runs once
        ({"STEP_NUM_TASKS": 4, "PROCID": 3, "LOCALID": 1}, (3, 4, 1)),
        ({**ARRAY, "ARRAY_TASK_ID": 14, "PROCID": 0}, (2, 4, 0)),
        ({**ARRAY, "ARRAY_TASK_ID": 14, "STEP_NUM_TASKS": 2, "PROCID": 1, "LOCALID": 1}, (5, 8, 1)),
        ({**ARRAY, "ARRAY_TASK_ID": 10, "ARRAY_TASK_COUNT": 3}, (-1, 3, 0)),
    ],
)
def test_a_task_finds_its_shard(variables, expected):
    found = place({f"SLURM_{name}": str(value) for name, value in {"JOB_ID": 9, **variables}.items()})
    assert (found.rank, found.ranks, found.local_rank) == expected


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from tests.tiny import save_tiny_sam2

    return save_tiny_sam2(tmp_path_factory.mktemp("model"))


@pytest.fixture
def arguments(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "in").mkdir()
    for index in range(ITEMS):
        pixels = np.random.default_rng(index).integers(0, 256, (48, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "in" / f"{index}.png")
    options = {"model": model, "data": "in", "output": "out", "points_per_side": 4}
    return ["--preset", "segment", "--device=cpu", *(f"--set={key}={value}" for key, value in options.items())]


def assert_each_item_done_once(folder, ranks, tmp_path):
    state = ended(folder, 300)
    assert (state.status, len(state.ranks)) == ("ok", ranks), state.cause
    assert len(list((tmp_path / "out").glob("*.masks.json"))) == ITEMS
    done = [sum(held.results.get("done", 0) for held in state.attempts if held.rank == rank) for rank in range(ranks)]
    assert done == [ITEMS // ranks] * ranks
    return state


def test_local_shards(segtui, arguments, tmp_path):
    result = segtui(*arguments, "--procs", 2, "--json").json
    assert (result["results"]["done"], result["progress"]["total"]) == (ITEMS, ITEMS)
    assert_each_item_done_once(find_run(result["id"]), 2, tmp_path)


@on_slurm
def test_submitted_then_requeued(segtui, arguments, tmp_path):
    settings = ["--set=slurm.tasks_per_node=2", "--set=points_per_side=32"]
    folder = find_run(segtui(*arguments, *settings, "--slurm", "--detach").out.strip())
    until(lambda: len(list(tmp_path.glob("out/*.masks.json"))) >= 2, 200)
    subprocess.run(["scontrol", "requeue", read_json(folder.slurm_file)["job"]], check=True)
    waiting = state_when(folder, lambda state: state.status == "queued")
    assert "preempted" in {rank.attempt.outcome.cause.kind for rank in waiting.ranks if rank.status == "queued"}
    assert len(assert_each_item_done_once(folder, 2, tmp_path).attempts) > 2


@on_slurm
def test_srun_tasks_join_one_run(arguments, tmp_path):
    subprocess.run(["srun", "-n2", sys.executable, "-m", "segtui", *arguments], check=True, stdin=subprocess.DEVNULL)
    (folder,) = list_runs()
    assert_each_item_done_once(folder, 2, tmp_path)


@on_slurm
def test_array_tasks_join_one_run(arguments, tmp_path):
    command = shlex.join([sys.executable, "-m", "segtui", *arguments])
    subprocess.run(["sbatch", "--array=3-5:2", "--wrap", command], check=True)
    (folder,) = until(list_runs)
    assert_each_item_done_once(folder, 2, tmp_path)


@on_slurm
def test_the_warning_before_the_time_limit_requeues(segtui, tmp_path):
    script = 'echo going; test "$SLURM_RESTART_COUNT" || sleep 300'
    folder = find_run(segtui("run", "--slurm", "--detach", "--", "sh", "-c", script, cwd=tmp_path).out.strip())
    state_when(folder, lambda state: state.sample)
    subprocess.run(["scancel", "--signal=USR2", read_json(folder.slurm_file)["job"]], check=True)
    state = ended(folder)
    assert (state.status, len(state.attempts)) == ("ok", 2)


@on_slurm
def test_each_run_of_a_sweep_is_a_job_of_its_own(segtui):
    done = segtui("run", "--slurm", "--repeats=2", "--json", "--", "true")
    jobs = [read_json(find_run(run["id"]).slurm_file)["job"] for run in done.json["variants"][0]["runs"]]
    assert (done.code, len(set(jobs))) == (0, 2)
    assert "auto chose" not in done.err


@on_slurm
def test_a_queued_job_is_cancelled_by_stop(segtui):
    folder = find_run(
        segtui("run", "--slurm", '--set=slurm.extra={"hold": true}', "--detach", "--", "true").out.strip()
    )
    assert segtui("show", folder.id, "--json").json["status"] == "queued"
    assert segtui("stop", folder.id).out.endswith("stopped\n")
    until(lambda: not subprocess.check_output(["squeue", "-h", "-j", read_json(folder.slurm_file)["job"]]))


@on_slurm
def test_a_job_that_slurm_refuses_leaves_no_run(segtui):
    done = segtui("run", "--slurm", "--set=slurm.partition=nowhere", "--", "true")
    assert (done.code, list_runs()) == (2, [])
    assert "invalid partition" in done.err.lower()
    assert "Traceback" not in done.err


@on_slurm
def test_a_secret_in_the_set_up_lines_works_and_is_not_stored(segtui, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789")
    setup = "--set=slurm.setup=export COPY=hf_0123456789"
    done = segtui("run", "--slurm", setup, "--json", "--", "sh", "-c", 'test "$COPY" = "$HF_TOKEN"')
    files = [path for path in find_run(done.json["id"]).path.rglob("*") if path.is_file() and path.suffix != ".tmp"]
    assert done.code == 0
    assert not any(b"hf_0123456789" in path.read_bytes() for path in files)
