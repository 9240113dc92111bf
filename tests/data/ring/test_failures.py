"""What goes wrong is said promptly and clearly, and nothing is left behind."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from segtui.data import RingLoader
from segtui.errors import InputError, SegtuiError, UnavailableError
from tests.data.ring import datasets
from tests.data.ring.datasets import Made

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def failing_at(bad, fail):
    return Made(12, lambda index: fail() if index == bad else index)


def raiser(error):
    def fail(*_):
        raise error

    return fail


def running(pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in pids if alive(pid)]


def shm_mappings(pid="self"):
    return {
        line.split(maxsplit=5)[5] for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "/dev/shm" in line
    }


def test_a_dataset_error_keeps_its_type_and_traceback_and_the_epoch_goes_on():
    with RingLoader(failing_at(5, raiser(FileNotFoundError(2, "gone", "5.png"))), 4, num_workers=2) as loader:
        epoch = iter(loader)
        assert next(epoch).tolist() == [0, 1, 2, 3]
        with pytest.raises(FileNotFoundError) as caught:
            next(epoch)
        assert caught.value.filename == "5.png"
        assert "worker 1" in caught.value.__notes__[0] and "in fail" in caught.value.__notes__[0]
        assert next(epoch).tolist() == [8, 9, 10, 11]


def test_an_error_in_the_very_first_sample_stops_the_workers():
    loader = RingLoader(failing_at(0, raiser(KeyError("first"))), 4, num_workers=2)
    with pytest.raises(KeyError, match="first"):
        list(loader)
    assert loader.worker_pids == []


def test_an_error_that_cannot_be_pickled_still_arrives():
    class LocalError(Exception):
        pass

    with pytest.raises(RuntimeError, match="LocalError: odd"):
        list(RingLoader(failing_at(5, raiser(LocalError("odd"))), 4, num_workers=1))


@pytest.mark.parametrize("workers", [0, 1])
def test_stop_iteration_in_a_dataset_does_not_pass_for_the_end(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(RingLoader(failing_at(5, raiser(StopIteration())), 4, num_workers=workers))


def test_an_error_in_worker_init_fn_arrives():
    with pytest.raises(OSError, match="no database"):
        list(RingLoader(Made(4, int), 2, num_workers=2, worker_init_fn=raiser(OSError("no database"))))


def test_an_error_in_an_abandoned_batch_does_not_reach_the_next_epoch():
    order = [0, 5]
    with RingLoader(failing_at(5, raiser(ValueError())), 1, sampler=order, num_workers=1) as loader:
        next(iter(loader))
        order[:] = [1, 2]
        assert torch.cat(list(loader)).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("die", "told"), [(lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9"), (lambda: os._exit(3), "code 3")]
)
@pytest.mark.timeout(60)
def test_a_death_surfaces_while_another_worker_is_still_busy(die, told):
    def make(index):
        if index == 2:
            time.sleep(3600)
        return die() if index == 3 else index

    loader = RingLoader(Made(8, make), 1, num_workers=2)
    loader.start()
    pids = loader.worker_pids
    with pytest.raises(RuntimeError, match=f"worker 1 .*{told}"):
        list(loader)
    assert running(pids) == []


def test_the_epoch_after_a_death_starts_new_workers():
    with RingLoader(Made(40, int), 2, num_workers=2) as loader:
        epoch = iter(loader)
        os.kill(loader.worker_pids[0], signal.SIGKILL)
        with pytest.raises(RuntimeError, match="killed"):
            list(epoch)
        assert torch.cat(list(loader)).tolist() == list(range(40))


def test_timeout_ends_the_wait_for_a_stuck_worker():
    with pytest.raises(TimeoutError, match=r"0\.2 s"):
        list(RingLoader(failing_at(1, lambda: time.sleep(3600)), 1, num_workers=1, timeout=0.2))


@pytest.mark.parametrize(
    ("first", "other", "told"),
    [
        (torch.zeros(3, 4), torch.zeros(1, 4), r"index 1, sample is float32 of shape \(1, 4\).*\(3, 4\)"),
        ({"m": np.zeros(2, np.uint8)}, {"m": np.zeros(2)}, r"sample\['m'\] is float64.*uint8"),
        ((1, 2), (1, 2.5), r"sample\[1\] is a number \(float64\).*int64"),
        ((1, 2), (1, 2, 3), "has 3 items.*had 2"),
        ({"a": 1}, {"b": 1}, r"keys \['b'\].*\['a'\]"),
        ({"a": 1}, {"a": None}, "index 1.*NoneType"),
        ({"name": "a.png"}, None, r"sample\['name'\] is of type str.*index"),
    ],
)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_sample_unlike_the_first_is_refused_by_name(first, other, told, workers):
    with pytest.raises(InputError, match=told):
        list(RingLoader([first, other], 1, num_workers=workers))


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_read_into_may_not_resize_its_row():
    class Resizing(Made):
        def read_into(self, index, out):
            torch.add(torch.ones(2), 1, out=out)

    with pytest.raises(InputError, match=r"shape \(2,\)"):
        list(RingLoader(Resizing(4, datasets.large), 2))


def test_an_older_epoch_refuses_to_go_on():
    with RingLoader(Made(9, int), 1, num_workers=1) as loader:
        older = iter(loader)
        iter(loader)
        with pytest.raises(RuntimeError, match="newer epoch"):
            next(older)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"num_workers": -1},
        {"prefetch_factor": 0},
        {"timeout": -1},
        {"shuffle": True, "sampler": [0]},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RingLoader([1], **options)


def test_a_missing_device_is_never_swapped_for_another():
    with pytest.raises(UnavailableError, match="cuda:99"):
        RingLoader([1], device="cuda:99")


def test_a_dataset_that_cannot_be_spawned_says_so():
    with pytest.raises(InputError, match="top level"):
        list(RingLoader(Made(2, lambda index: index), num_workers=1, multiprocessing_context="spawn"))


@linux_only
def test_too_little_shared_memory_is_refused_with_both_sizes():
    too_many = shutil.disk_usage("/dev/shm").total // (4 * datasets.LARGE) + 1
    loader = RingLoader(Made(2, datasets.large), too_many, num_workers=1)
    with pytest.raises(
        SegtuiError, match=r"needs [\d.]+ \w+ of shared memory.*/dev/shm has [\d.]+ \w+ free.*--shm-size"
    ):
        iter(loader)
    assert loader.worker_pids == []


@linux_only
def test_dropping_the_loader_frees_workers_descriptors_and_memory():
    gc.collect()
    before = shm_mappings(), psutil.Process().num_fds()
    loader = RingLoader(Made(8, datasets.large), 2, num_workers=2)
    next(iter(loader))
    pids = loader.worker_pids
    assert shm_mappings() > before[0]
    del loader
    assert running(pids) == []
    assert (shm_mappings(), psutil.Process().num_fds()) == before


STUCK_SCRIPT = """
import time
from segtui.data import RingLoader

class Stuck:
    def __len__(self): return 9
    def __getitem__(self, index): return time.sleep(3600) if index else index

loader = RingLoader(Stuck(), num_workers=2, multiprocessing_context="fork")
next(iter(loader))
print(*loader.worker_pids, flush=True)
time.sleep(3600)
"""


@linux_only
def test_sigkill_of_the_parent_leaves_no_worker_and_no_file():
    command = [sys.executable, "-c", STUCK_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        try:
            pids = [int(pid) for pid in parent.stdout.readline().split()]
            mapped = shm_mappings(parent.pid)
        finally:
            parent.kill()
    assert len(pids) == 2
    assert mapped and all(name.endswith("(deleted)") for name in mapped)
    deadline = time.monotonic() + 30
    while running(pids) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert running(pids) == []


def test_spawning_without_a_main_guard_fails_instead_of_hanging(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "from segtui.data import RingLoader\n"
        "list(RingLoader(list(range(10**6)), num_workers=1, multiprocessing_context='spawn'))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=200)
    assert done.returncode == 1
    assert "exited unexpectedly" in done.stderr and "__main__" in done.stderr
