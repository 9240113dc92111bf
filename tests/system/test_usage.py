"""What `segtui top` finds: on a made-up server with eight GPUs, and on this machine."""

import json
import os
import subprocess
import sys

import psutil
import pynvml
import pytest
from click.testing import CliRunner

from segtui.cli.machine import top
from segtui.errors import UnavailableError
from segtui.launch import control
from segtui.system.holders import short_command
from segtui.system.usage import UsageReader
from tests.fake_nvml import GB, Card, idle_cards, install
from tests.runs import start_python, state_when
from tests.shared_server import shared_server


def printed(*arguments):
    return CliRunner().invoke(top, arguments, catch_exceptions=False).output


def test_the_document_says_who_holds_each_gpu_and_which_is_free(monkeypatch):
    shared_server(monkeypatch)
    found = json.loads(printed("--json"))
    gpus, users = found["gpus"], {user["name"]: user for user in found["users"]}
    assert ([gpu["index"] for gpu in gpus if gpu["free"]], found["free_gpu"]) == ([5, 7], "cuda:5")
    assert (gpus[4]["users"], gpus[4]["runs"], gpus[6]["users"]) == (["user2", "user4"], ["b2b2b2-baseline"], ["user3"])
    assert (gpus[2]["utilisation_percent"], gpus[2]["temperature_c"], gpus[2]["power_w"]) == (99, 83, 395)
    assert (users["user1"]["gpus"], users["user1"]["gpu_bytes"]) == ([0, 1, 2, 3], pytest.approx(4 * 74.6 * GB))
    assert (users["root"]["gpu_bytes"], found["runs"][0]["processes"]) == (None, 12)
    assert "user2, user4" in printed() and "\x1b" not in printed()


def test_the_free_gpu_is_named_as_cuda_numbers_it(monkeypatch):
    shared_server(monkeypatch)
    assert printed("--free") == "cuda:5\n"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,7")
    assert printed("--free") == "cuda:1\n"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,6")
    with pytest.raises(UnavailableError, match="No GPU is free"):
        printed("--free")


def test_among_unlike_gpus_no_number_is_guessed(monkeypatch):
    install(monkeypatch, Card("GPU-a", "T4"), Card("GPU-b", "H100", used=0, busy=0))
    with pytest.raises(UnavailableError, match="CUDA_DEVICE_ORDER"):
        printed("--free")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert printed("--free") == "cuda:1\n"


def test_a_host_pid_is_not_pinned_on_a_process_of_this_container(monkeypatch):
    install(monkeypatch, Card("GPU-a", processes={os.getpid(): GB}))
    monkeypatch.setattr("segtui.system.usage.in_container", lambda: True)
    monkeypatch.setattr("segtui.system.usage.has_gpu_open", lambda pid: False)
    usage = UsageReader().read()
    assert (usage.gpus[0].users, usage.processes[0].user, usage.processes[0].gpu_bytes) == ([], None, GB)
    assert not any(user.gpus for user in usage.users)


def test_a_gpu_that_tells_nothing_or_is_split_is_not_called_free(monkeypatch):
    lost, split = idle_cards(2)
    lost.refuses = dict.fromkeys(("memory", "busy", "processes"), pynvml.NVML_ERROR_GPU_IS_LOST)
    split.slices = [Card("MIG-s", "A100 MIG 1g.10gb", used=0, busy=0)]
    install(monkeypatch, lost, split)
    assert [gpu.free for gpu in UsageReader(processes=False).read().gpus] == [False, False, True]
    assert "memory n/a: the GPU has fallen off the bus" in printed()


def test_a_real_runs_processes_are_found_even_with_their_environment_cleared(segtui):
    child = "subprocess.run(['sleep', '99'], env={'PATH': os.defpath})"
    folder = start_python(f"import os, subprocess; {child}", "--token=hunter2hunter2")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as outsider:
        watching = segtui("watch", outsider.pid, "--detach").out.strip()
        try:
            state_when(folder, lambda state: len(state.sample.get("processes", [])) == 2)
            done = segtui("top", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
        finally:
            control.stop(folder)
    rows = done.json["processes"]
    (sleeper,) = (row for row in rows if row["command"] == "sleep" and row["run"] == folder.id)
    assert sleeper["user"] == psutil.Process().username() and sleeper["rss_bytes"] > 0
    assert [row["run"] for row in rows if row["pid"] == outsider.pid] == [watching]
    assert 0 <= done.json["cpu"]["percent"] <= 100 and done.json["disks"][0]["name"] == "runs"
    assert "hunter2" not in done.out
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "psutil" in imported and not imported & {"torch", "textual"}


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ([sys.executable, "-u", "/a/train.py", "--key", "s3cret"], "train.py"),
        (["python3.12", "-P", "-m", "segtui.worker", "0"], "python3.12 -m segtui.worker"),
        (["python", "-c", "token = 's3cret'"], "python"),
        (["torchrun", "--rdzv-id", "s3cret", "train.py"], "torchrun train.py"),
        (["curl", "s3cret.py"], "name"),
    ],
)
def test_a_command_is_shown_without_its_arguments(words, shown):
    assert short_command("name", words).endswith(shown) and "s3cret" not in short_command("name", words)
