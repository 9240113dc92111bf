import json
import os
import subprocess
import sys
import time

import pytest

from segtui.record.storage.claim import SILENCE_S, Taken, claim

RACER = """
import os, sys, pathlib
from segtui.record.storage.claim import claim
folder = pathlib.Path(sys.argv[1])
for turn in range(25):
    if not os.fork():
        with claim(folder / "claim", "racer", wait_s=300):
            count = int((folder / "count").read_text())
            os.sched_yield()
            (folder / "count").write_text(str(count + 1))
            if turn % 2:
                os._exit(0)  # it dies with the claim
        os._exit(0)
    os.wait()
"""


def test_racing_processes_take_turns_and_take_over_from_the_dead(tmp_path):
    (tmp_path / "count").write_text("0")
    racers = [subprocess.Popen([sys.executable, "-c", RACER, tmp_path]) for _ in range(6)]
    assert [racer.wait() for racer in racers] == [0] * 6
    assert (tmp_path / "count").read_text() == "150"


def test_a_rival_is_told_who_holds_it_and_nothing_is_left_behind(tmp_path):
    with claim(tmp_path / "claim", "first"), pytest.raises(Taken) as taken, claim(tmp_path / "claim", "second"):
        pass
    assert (taken.value.owner.name, taken.value.owner.process.pid) == ("first", os.getpid())
    assert not list(tmp_path.iterdir())


def test_a_group_holds_it_until_its_last_member_leaves(tmp_path):
    path = tmp_path / "claim"
    with claim(path, "rank 0", group="run"):
        with claim(path, "rank 1", group="run"):
            assert len(list(path.iterdir())) == 2
        with pytest.raises(Taken, match="rank 0"), claim(path, "other", group="other run"):
            pass
    assert not path.exists()


def test_an_owner_on_another_host_keeps_it_until_it_falls_silent(tmp_path):
    (path := tmp_path / "claim").mkdir()
    far = {"name": "far", "group": None, "process": {"host": "n2", "boot": "other", "pid": 1, "started": "1"}}
    (path / "far.owner").write_text(json.dumps(far))
    with pytest.raises(Taken, match="on n2"), claim(path, "near"):
        pass
    os.utime(path / "far.owner", (0, time.time() - SILENCE_S - 5))
    with claim(path, "near"):
        assert not (path / "far.owner").exists()
