import subprocess
import sys

import psutil
import pytest

from segtui.launch import control
from segtui.record.storage.identity import Identity
from segtui.supervise.sampler import Sampler
from segtui.system.memory import Cgroup
from segtui.system.process_tree import ProcessTree
from tests.runs import start_python, state_when

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="PSS and cgroups are Linux's")


def test_a_parent_with_four_forked_sleepers_counts_its_memory_once():
    code = "import os, time\nheld = os.urandom(1000) * 200_000\n"
    code += "for _ in range(4):\n    if not os.fork(): break\ntime.sleep(99)"
    folder = start_python(code)
    state = state_when(folder, lambda state: len(state.sample.get("processes", [])) == 5)
    control.stop(folder)
    assert 200e6 < state.sample["ram_bytes"] <= state.peak["ram_bytes"] < 225e6
    table = state.sample["processes"]
    assert [row["role"] for row in table] == ["main"] + ["worker"] * 4
    assert all(row["uss_bytes"] < 10e6 and row["rss_bytes"] > 200e6 for row in table)
    assert state.sample["ram_kind"] == "pss"
    assert state.peak["gpu_bytes"] is None
    assert state.sample["gpu_reason"]


def test_without_pss_the_figure_is_called_rss(monkeypatch):
    def refuse(process):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "memory_full_info", refuse)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(b"\n"), child.stdin.flush(), child.stdout.readline()
        sample = Sampler(ProcessTree(Identity.of(child.pid))).sample({"device": "cpu"})
    (row,) = sample["processes"]
    assert (sample["ram_kind"], sample["ram_bytes"], row["pss_bytes"]) == ("rss", row["rss_bytes"], None)


def cgroup(tmp_path, membership, mount, files):
    for name, text in {
        "proc/self/cgroup": membership,
        "proc/self/mountinfo": mount.format(tmp_path / "cg"),
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return Cgroup.of(proc=tmp_path / "proc")


def test_the_smallest_ancestor_limit_holds(tmp_path):
    files = {"cg/a/memory.max": "2000000", "cg/a/b/memory.max": "max", "cg/a/b/memory.events": "oom 9\noom_kill 3\n"}
    found = cgroup(tmp_path, "0::/a/b\n", "1 2 0:3 / {} rw - cgroup2 cgroup2 rw\n", files)
    assert (found.ceiling(), found.oom_kills()) == ((2_000_000, "cgroup"), 3)


def test_a_containers_own_v1_mount_and_no_limit(tmp_path):
    files = {"cg/memory.limit_in_bytes": str(2**63 - 4096), "cg/memory.oom_control": "oom_kill_disable 0\noom_kill 1\n"}
    found = cgroup(tmp_path, "4:memory:/docker/x\n0::/\n", "1 2 0:3 /docker/x {} rw - cgroup cgroup rw,memory\n", files)
    assert (found.ceiling(), found.oom_kills()) == ((psutil.virtual_memory().total, "machine"), 1)


def test_memory_high_is_a_ceiling_and_a_job_held_there_is_told(tmp_path):
    files = {"cg/a/memory.high": "3000000", "cg/a/memory.max": "max", "cg/a/b/memory.max": "5000000"}
    files |= {"cg/a/memory.current": "3000000", "cg/a/memory.stat": "anon 1000000\ninactive_file 2000000\n"}
    sampler = Sampler(ProcessTree(Identity.of(psutil.Process().pid)))
    sampler.cgroup = found = cgroup(tmp_path, "0::/a/b\n", "1 2 0:3 / {} rw - cgroup2 cgroup2 rw\n", files)
    assert (found.ceiling(), found.free()) == ((3_000_000, "cgroup"), 2_000_000)
    assert sampler.warnings() == {"memory-high": ""}  # page cache fills it, and costs nothing
    (tmp_path / "cg/a/memory.stat").write_text("anon 3000000\n")
    assert "memory.high of 3.00 MB" in sampler.warnings()["memory-high"]
