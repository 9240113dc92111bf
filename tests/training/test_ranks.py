import pickle
from dataclasses import dataclass
from unittest.mock import Mock

import pytest
import torch
from torch import distributed

from segtui.training import ranks
from segtui.training.ranks import Ranks
from segtui.workloads.train.planning import gpu_room


@dataclass(frozen=True)
class Part:
    widths: tuple[int, ...]
    ids: set[int]
    name: str
    seconds: float


def test_what_ranks_exchange_comes_back_whole_and_is_never_a_pickle(monkeypatch):
    monkeypatch.setattr(distributed, "all_reduce", lambda longest, _: longest.add_(5))  # the other's text is longer
    monkeypatch.setattr(distributed, "all_gather", lambda texts, own: [text.copy_(own) for text in texts])
    monkeypatch.setattr(pickle, "Unpickler", lambda *_: pytest.fail("a pickle was loaded"))
    part = Part((8, 16), {3, 7}, "caf\udce9", float("inf"))
    assert Ranks(0, 2).gather(part, Part) == [part, part]


@pytest.fixture
def joined(monkeypatch):
    """`joined(gpus)` is the first of as many ranks. `joined.left` lists each time that it left the group."""

    def join(gpus):
        monkeypatch.setattr(ranks, "_meet", lambda job: (None, gpus))
        return ranks.join_ranks(Mock(shard=0, num_shards=len(gpus)))

    join.left = []
    monkeypatch.setattr(distributed, "init_process_group", Mock())
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "destroy_process_group", lambda: join.left.append(True))
    return join


def test_a_rank_that_fails_does_not_wait_for_the_others_to_leave_nccl(joined):
    with pytest.raises(ValueError), joined(["a", "b"]):
        raise ValueError
    assert not joined.left
    with joined(["a", "b"]):
        pass
    assert joined.left


@pytest.mark.parametrize(("gpus", "room"), [(list("abcdefghijklmnop"), 80e9), (list("aabb"), 40e9)])
def test_a_gpus_memory_is_divided_among_the_ranks_on_it_alone(joined, monkeypatch, gpus, room):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (80e9, 80e9))
    with joined(gpus) as group:
        assert gpu_room(Mock(device=torch.device("cuda"), limits={}), group, free=True) == room
