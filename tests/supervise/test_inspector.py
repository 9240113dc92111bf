"""Stalls, stacks and growing memory."""

import gc
import sys
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from segtui.launch import control
from segtui.launch.stacks import read_stacks
from segtui.profiling.script.reports import Reports
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder, find_run, list_runs
from segtui.report.headless import status_line
from segtui.supervise.inspector import Inspector

HANGS = """
import time, torch, tqdm

class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(0.3)
        if index == 11:
            time.sleep(9999)
        return torch.ones(1)

weight = torch.ones(1, requires_grad=True)
for batch in tqdm.tqdm(torch.utils.data.DataLoader(Files(), num_workers=2)):
    (batch * weight).sum().backward()
"""
HOLDS_THE_GIL = """
import ctypes, time, torch
time.sleep(0.5)
print("ready", flush=True)
ctypes.PyDLL(None).sleep(9999)
"""


@pytest.fixture
def started(segtui, tmp_path):
    folders = []

    def start(script, *flags):
        (tmp_path / "train.py").write_text(script)
        done = segtui("run", "--detach", *flags, "--", sys.executable, "train.py", cwd=tmp_path)
        folders.append(find_run(done.out.strip()))
        return folders[-1]

    yield start
    for folder in folders:
        if read_run(folder).live:
            control.stop(folder)


def until(condition):
    deadline = time.monotonic() + 400
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return found


def line_of(stall):
    return stall and stall["at"] and stall["at"]["line"]


def test_a_stall_names_the_workers_line_in_every_view_and_has_no_speed_or_time_left(segtui, started):
    sweep = started(HANGS, "--sweep", "device=cpu,auto")
    until(lambda: line_of(read_run(sweep).stall) == 11)
    (folder,) = (each for each in list_runs() if each.id != sweep.id)
    where = "at train.py:11 in __getitem__ (worker"
    for text in (
        segtui("list").out,
        segtui("list", "--all").out,
        segtui("show", folder.id).out,
        status_line(read_run(folder)),
    ):
        assert "stalled" in text and where in text
        assert not any(stale in text for stale in (" left", "it/s", "samples/s", "input-bound"))
    stacks = segtui("stack").out
    assert "train.py:15 in <module>" in stacks and "time.sleep(9999)" in stacks
    control.stop(sweep)
    assert not any("Stalled" in warning for warning in read_run(sweep).warnings)
    recorded = read_stacks(folder)
    assert not recorded["live"] and sorted(each["role"] for each in recorded["processes"]) == ["main", *["worker"] * 2]


def test_a_process_that_holds_the_gil_shows_its_stack_too(started):
    folder = started(HOLDS_THE_GIL)
    until(lambda: any(each.output.exists() and b"ready" in each.output.read_bytes() for each in folder.attempts()))
    (process,) = read_stacks(folder)["processes"]
    assert process["at"]["line"] == 5


def explained(tmp_path, reports, growth):
    """The warning about RAM after a minute in which each role grew by so many bytes a second."""
    inspector = Inspector(RunFolder(tmp_path), None, None, reports, mock.Mock())
    for t in range(60):
        sizes = [(role, 1e9 + t * rate) for role, rate in growth]
        rows = [{"pid": pid, "role": role, "uss_bytes": size} for pid, (role, size) in enumerate(sizes, 100)]
        state = SimpleNamespace(updated=t, sample={"processes": rows})
        said = inspector.explain({"stall": "", "gpu-growth": "", "ram-growth": "It grows." * (t == 59)}, state)
    return said["ram-growth"]


def test_growth_is_laid_at_the_workers_if_together_they_grow_most(tmp_path):
    said = explained(tmp_path, None, [("main", 1.5e6), ("worker", 1e6), ("worker", 1.1e6)])
    assert said == "It grows. Its loader workers grow most, by 126 MB a minute (PID 102 the fastest)."


@pytest.mark.parametrize(
    ("keep", "words"),
    [
        (lambda loss: loss, "more in 10 steps, which still hold their graphs"),
        (lambda loss: loss.detach(), "more in 10 steps. Look for a list"),
        (lambda loss: loss.item(), "Tensors are not piling up"),
    ],
)
def test_growth_says_whether_tensors_are_piling_up(tmp_path, keep, words):
    import torch

    from segtui.inject.observer import Observer

    gc.collect()
    observer, weight, kept = Observer(torch, tmp_path), torch.ones(1, requires_grad=True), []
    for step in range(20):
        observer.reporter.requests = {"tensors": (step + 5) // 10}
        observer.backward_began(loss := weight * 2)
        observer.backward_ended(None)
        kept.append(keep(loss))
    observer.close()
    (reports := Reports(tmp_path)).poll()
    said = explained(tmp_path, reports, [("main", 1e6), ("worker", 0)])
    assert "The main process (PID 100) grows most, by 60.0 MB a minute." in said and words in said
