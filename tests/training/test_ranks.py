import pickle
from dataclasses import dataclass

import pytest
from torch import distributed

from segtui.training.ranks import Ranks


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
