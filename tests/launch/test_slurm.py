"""Ranks, on this machine and on a real Slurm (`.ci/slurm` starts one)."""

import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from segtui.launch.slurm import place
from segtui.record.storage.files import read_json
from segtui.record.storage.folder import find_run, list_runs
from tests.runs import ended, output, state_when, until

ITEMS = 12
SEGTUI = shlex.join([sys.executable, "-m", "segtui"])
ASK_CORES = "scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID"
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


def srun(*arguments, cwd=None):
    """One task on each of the two nodes."""
    command = ["srun", "--nodes=2", "--ntasks=2", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, timeout=300, check=False).returncode


def rank_outputs(folder):
    return [attempt.output.read_text() for attempt in folder.attempts()]


@on_slurm
def test_segment_is_submitted_to_two_nodes_and_requeued(segtui, arguments, tmp_path):
    settings = ["--set=slurm.nodes=2", "--set=points_per_side=32"]
    folder = find_run(segtui(*arguments, *settings, "--slurm", "--detach").out.strip())
    until(lambda: any(tmp_path.glob("out/*.masks.json")), 200)
    subprocess.run(["scontrol", "requeue", read_json(folder.slurm_file)["job"]], check=True)
    waiting = state_when(folder, lambda state: state.status == "queued")
    assert "preempted" in {rank.attempt.outcome.cause.kind for rank in waiting.ranks if rank.status == "queued"}
    assert len(assert_each_item_done_once(folder, 2, tmp_path).attempts) > 2


@on_slurm
def test_srun_tasks_on_two_nodes_train_one_model(tmp_path, monkeypatch):
    from tests.tiny_semantic import save_tiny_dino
    from tests.workloads.train.conftest import draw_shapes

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for number in range(6):
        for part, pixels in zip(("images", "masks"), draw_shapes(number), strict=True):
            (tmp_path / "shapes" / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / "shapes" / part / f"{number}.png")
    options = {"model": save_tiny_dino(tmp_path / "dino"), "epochs": 2, "scale": 1, "crop": 36, "batch_size": 2}
    sets = [f"--set={key}={value}" for key, value in options.items()]
    assert srun(*shlex.split(SEGTUI), "train", tmp_path / "shapes", "--device=cpu", *sets) == 0
    (folder,) = list_runs()
    state = ended(folder)
    assert (state.status, state.results["steps"]) == ("ok", 100)
    assert [bool(rank.attempt.series.get("loss")) for rank in state.ranks] == [True, True]
    assert state.results["miou"] > 0.5 and Path(state.results["checkpoint"]).is_dir()


@on_slurm
def test_torchrun_on_each_node_makes_one_run(tmp_path):
    (tmp_path / "sum.py").write_text(
        "import os, torch, torch.distributed as ranks\n"
        "ranks.init_process_group('gloo')\n"
        "ranks.all_reduce(total := torch.tensor(ranks.get_rank() + 1))\n"
        "print(f'rank {ranks.get_rank()} on {os.environ[\"SLURMD_NODENAME\"]} has {total}')\n"
        "ranks.destroy_process_group()\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = f"--master_addr=127.0.0.1 --master_port={free.getsockname()[1]}"
    torchrun = f"{shlex.quote(sys.executable)} -m torch.distributed.run --nnodes=2 --node_rank=$SLURM_PROCID {place}"
    assert srun("bash", "-c", f"{SEGTUI} run -- {torchrun} sum.py", cwd=tmp_path) == 0
    (folder,) = list_runs()
    first, second = rank_outputs(folder)
    assert ended(folder).status == "ok"
    assert "rank 0 on n1 has 3" in first and "rank 1 on n2 has 3" in second


@on_slurm
def test_an_mpi_program_reaches_slurm():
    greet = "import os; file = int(os.environ['PMI_FD']); os.write(file, b'cmd=init pmi_version=1 pmi_subversion=1\\n')"
    greet += "; print(os.read(file, 200))"
    assert srun("--mpi=pmi2", *shlex.split(SEGTUI), "run", "--", sys.executable, "-c", greet) == 0
    assert output(*list_runs()).count("response_to_init") == 2


LIGHTNING = """
import time, lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        if self.global_step == 3:
            print("waiting", flush=True)
            while not self.trainer.received_sigterm:
                time.sleep(0.05)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

trainer = lightning.Trainer(accelerator="cpu", max_steps=6, logger=False, enable_checkpointing=False)
trainer.fit(Model(), torch.ones(8, 1))
"""


@on_slurm
def test_lightning_saves_on_usr1_and_requeues_itself(tmp_path):
    (tmp_path / "fit.py").write_text(LIGHTNING)
    script = f"srun {SEGTUI} run -- {shlex.quote(sys.executable)} fit.py"
    submit = ["sbatch", "--parsable", "--requeue", "--ntasks-per-node=1", "--nodes=1", "--wrap", script]
    job = subprocess.check_output(submit, cwd=tmp_path, text=True).strip()
    (first,) = until(list_runs)
    until(lambda: "waiting" in output(first), 240)
    subprocess.run(["scancel", "--signal=USR1", job], check=True)
    assert ended(first).cause.kind == "preempted"
    until(lambda: "Restarts=1" in subprocess.check_output(["scontrol", "show", "job", job], text=True))
    subprocess.run(["scancel", job], check=True)
    assert [path.name for path in tmp_path.glob("*.ckpt")] == ["hpc_ckpt_1.ckpt"]


@on_slurm
def test_array_tasks_join_one_run(arguments, tmp_path):
    command = shlex.join([sys.executable, "-m", "segtui", *arguments])
    subprocess.run(["sbatch", "--array=3-5:2", "--wrap", command], check=True)
    (folder,) = until(list_runs)
    assert_each_item_done_once(folder, 2, tmp_path)


@on_slurm
def test_after_the_warning_a_job_has_time_to_save_and_is_requeued(segtui, tmp_path):
    """Side by side: one job saves on USR2, and one that has no handler for it saves on TERM."""
    folders = []
    for name in ("USR2", "TERM"):
        script = f'trap "sleep 1; echo saved; exit" {name}; echo going; test "$SLURM_RESTART_COUNT" && exit; '
        script += "while :; do sleep 0.1; done"
        flags = ["--slurm", "--detach", "--set=limits.grace=0.1", f"--on-end=echo $SEGTUI_STATUS >> {name}"]
        folders.append(find_run(segtui("run", *flags, "--", "sh", "-c", script, cwd=tmp_path).out.strip()))
    for folder in folders:
        until(lambda folder=folder: "going" in output(folder))
        subprocess.run(["scancel", "--signal=USR2", read_json(folder.slurm_file)["job"]], check=True)
    for folder, name in zip(folders, ("USR2", "TERM"), strict=True):
        assert (ended(folder).status, output(folder).split()) == ("ok", ["going", "saved", "going"])
        assert until(lambda name=name: (tmp_path / name).exists() and (tmp_path / name).read_text()) == "ok\n"


@on_slurm
def test_srun_is_told_the_cores_of_a_task(segtui):
    done = segtui("run", "--slurm", "--set=slurm.cpus_per_task=3", "--json", "--", "sh", "-c", ASK_CORES)
    assert "CPUs=3" in output(folder := find_run(done.json["id"]))
    assert re.search(r"^srun .*--cpus-per-task=3 ", next(folder.path.glob("slurm/*.sh")).read_text(), re.MULTILINE)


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


@on_slurm
def test_a_job_that_exports_little_gets_what_its_set_up_lines_set(segtui, tmp_path):
    (tmp_path / "p.toml").write_text(
        """
        workload = "command"
        options.command = "echo $SET_UP.$OUTSIDE"
        slurm = { setup = "export SET_UP=yes", extra = { export = "SLURM_CONF,PYTHONPATH" } }
        """
    )
    done = segtui("--preset", tmp_path / "p.toml", "--slurm", "--json", env={"OUTSIDE": "no"})
    assert (done.code, output(find_run(done.json["id"]))) == (0, "yes.\n")


@on_slurm
def test_a_command_that_did_not_stop_to_save_is_not_started_again_unless_that_is_asked_for(segtui):
    script = 'echo going; test "$SLURM_RESTART_COUNT" || exec sleep 600'
    ways = [("scancel", "--signal=USR2"), ("scontrol", "requeue")]
    for way, asked, status, starts in [
        (ways[0], False, "stopped", 1),
        (ways[1], False, "stopped", 1),
        (ways[0], True, "ok", 2),
    ]:
        flags = ["--slurm", "--detach", f"--set=slurm.restart_unsaved={asked}"]
        folder = find_run(segtui("run", *flags, "--", "sh", "-c", script).out.strip())
        until(lambda folder=folder: "going" in output(folder))
        subprocess.run([*way, job := read_json(folder.slurm_file)["job"]], check=True)
        until(lambda job=job: not subprocess.check_output(["squeue", "--noheader", f"--jobs={job}"]), 240)
        assert (ended(folder).status, output(folder).count("going")) == (status, starts)
