import threading

import pytest
import torch

from segtui.config.registry import get_workload
from segtui.worker import shared_cores
from tests.runs import until


def test_an_idle_team_is_kept_only_while_the_machine_is_busy(monkeypatch):
    others, holders, ones = [0.0], [], torch.ones
    monkeypatch.setattr(shared_cores, "CHECK_S", 0.01)
    monkeypatch.setattr(shared_cores, "other_cores", lambda before, after: others[0])
    monkeypatch.setattr(torch, "ones", lambda size: holders.append(threading.current_thread()) or ones(size))
    threads = torch.get_num_threads()
    with shared_cores.sharing_cores():
        others[0] = 1.0
        until(lambda: holders)
        assert holders[0].is_alive() and torch.get_num_threads() == threads
        others[0] = 0.0
        until(lambda: not holders[0].is_alive())
    assert len(holders) == 1


def test_threads_follow_the_free_cores_and_come_back(monkeypatch):
    asked = []
    monkeypatch.setattr(torch, "set_num_threads", asked.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: asked[-1] if asked else 8)
    for free in (None, 3, 3, 60, 1, None):
        monkeypatch.setattr(shared_cores._watch, "free_cores", free)
        shared_cores.use_free_cores(8)
    assert asked == [3, 8, 1, 8]


@pytest.mark.parametrize(
    ("name", "ours"), [("train", True), ("finetune", True), ("probe", False), ("step-probe", False)]
)
def test_a_users_own_code_is_left_as_it_is(name, ours):
    assert get_workload(name).own_model is ours
