"""Real supervisors and real processes, training one model over gloo."""

import os
import signal
from pathlib import Path

import psutil

from segtui.launch import control
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import find_run
from tests.runs import ended, state_when, until


def test_ranks_train_one_model_through_a_killed_rank_and_a_stop(segtui, tiny_encoder, write_shapes):
    options = {"model": tiny_encoder, "epochs": 6, "scale": 1, "crop": 36, "batch_size": 2, "val_fraction": 0.1}
    sets = [word for key, value in options.items() for word in ("--set", f"{key}={value}")]
    folder = find_run(segtui("train", write_shapes(10), "--procs", 2, "--detach", *sets).out.strip())

    until((folder.artifacts / "resume.pt").exists, 240, every=0.01)
    os.kill(read_run(folder).ranks[1].attempt.job.pid, signal.SIGKILL)
    state = ended(folder)
    assert state.status == "failed" and "Rank 1" in state.cause.message
    assert state.ranks[0].attempt.outcome.cause.kind == "rank-lost"

    assert segtui("resume", folder.id, "--detach").code == 0
    state = state_when(
        folder, lambda state: state.ranks[1].attempt.number and state.ranks[1].attempt.series.get("loss"), 240
    )
    os.kill(state.ranks[1].attempt.job.pid, signal.SIGTERM)
    state = ended(folder)
    assert [rank.status for rank in state.ranks] == ["stopped", "stopped"]
    assert 50 <= state.results["steps"] < 300

    done = segtui("resume", folder.id, "--json").json
    results = done["results"]
    assert (done["status"], results["steps"], results["train_images"]) == ("ok", 300, 9)
    assert results["miou"] > 0.8 and Path(results["checkpoint"]).is_dir()


def test_ranks_on_one_host_listen_only_on_loopback(segtui, tiny_encoder, write_shapes):
    sets = ["--set", f"model={tiny_encoder}", "--set", "epochs=999"]
    folder = find_run(segtui("train", write_shapes(10), "--procs", 2, "--detach", *sets).out.strip())
    state = state_when(folder, lambda state: all(rank.attempt.series.get("loss") for rank in state.ranks), 240)
    sockets = [each for rank in state.ranks for each in psutil.Process(rank.attempt.job.pid).net_connections()]
    control.stop(folder)
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
