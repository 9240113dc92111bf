"""The queue on a machine with several GPUs, which is a fake."""

import os
from dataclasses import asdict

import pytest

from segtui.launch import queue
from segtui.record.events.writer import EventWriter
from segtui.record.storage.folder import create_run
from segtui.record.storage.identity import Identity
from segtui.record.storage.spec import Spec
from segtui.supervise.queueing import watch_gpus
from tests.fake_nvml import GB
from tests.shared_server import shared_server


class Run:
    """Live for as long as this process, which stands for its supervisor."""

    def __init__(self, **fields):
        with queue.last_in_queue(Spec("train", **fields)) as self.spec:
            self.folder = create_run(self.spec)
        self._writer = EventWriter(self.folder.claim_attempt(0).events)
        self.emit("start", supervisor=asdict(Identity.of(os.getpid())))

    def emit(self, kind, **fields):
        self._writer.emit(kind, **fields)
        self._writer.close()

    def take(self, card):
        card.processes = {9000: GB}
        self.emit("info", device=f"cuda:{card.uuid[4:]}", hardware={"gpu_uuid": card.uuid})

    def may_start(self):
        return watch_gpus(self.spec)()


@pytest.fixture
def cards(monkeypatch):
    return shared_server(monkeypatch)


def test_runs_wait_only_when_no_gpu_is_left_and_take_the_next_that_is_freed_in_order(cards):
    first, second, third, fourth = Run(), Run(), Run(), Run()
    assert [len(run.spec.after) for run in (first, second, third, fourth)] == [0, 0, 2, 3]
    first.take(cards[5]), second.take(cards[7])
    assert not third.may_start()
    second.emit("end", status="ok")
    cards[7].processes = {}
    assert (third.may_start(), fourth.may_start()) == (True, False)
    third.take(cards[7])
    cards[6].processes, cards[6].used = {}, 0  # somebody else's notebook closes
    assert fourth.may_start()


def test_a_named_gpu_is_waited_for_and_is_not_counted_as_free(cards):
    named, behind = Run(device="cuda:5"), Run(device="cuda:5")
    assert (behind.spec.after, behind.may_start()) == ([named.folder.id], False)
    assert [len(run.spec.after) for run in (Run(), Run())] == [0, 3]


def test_a_run_of_several_ranks_waits_for_as_many_gpus(cards):
    first = Run()
    assert Run(ranks=2).spec.after == [first.folder.id]
