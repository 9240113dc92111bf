"""On a GPU the hooks read the device's clock, and never wait for it."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from segtui.inject.observer import Observer
from segtui.inject.stream import StreamReader
from segtui.profiling.script.environment import command_environment
from segtui.profiling.script.profile import build_profile
from segtui.profiling.script.reports import Reports

DEVICE = SimpleNamespace(type="cuda")


class Gpu:
    """Stands in for torch.cuda. Work is queued until `queued_s`, and has been done until `reached_s`."""

    def __init__(self):
        self.queued_s = self.reached_s = 0.0
        self.capturing = False
        self.events = 0

    def is_current_stream_capturing(self):
        return self.capturing

    def is_initialized(self):
        return False

    def current_stream(self, device):
        return self

    def synchronize(self, *_):
        raise AssertionError("the hooks waited for the GPU")

    def Event(self, enable_timing=False):
        self.events += 1
        return Event()


class Event:
    def record(self, gpu):
        assert not gpu.capturing
        self.gpu, self.at_s = gpu, gpu.queued_s

    def query(self):
        return self.at_s <= self.gpu.reached_s

    def synchronize(self):
        assert self.query(), "the hooks waited for the GPU"

    def elapsed_time(self, later):
        assert self.query() and later.query()
        return 1000 * (later.at_s - self.at_s)


class Loss:
    is_cuda, device = True, DEVICE

    def __init__(self, value):
        self.value = value

    def numel(self):
        return 1

    def detach(self):
        return self

    def to(self, device, non_blocking=False):
        assert non_blocking, "the hooks waited for the GPU"
        return self.value


def test_steps_are_timed_as_the_gpu_passes_them_while_the_host_runs_ahead(tmp_path, monkeypatch):
    gpu, optimizer = Gpu(), object()
    torch = SimpleNamespace(cuda=gpu, Tensor=Loss, __version__="0")
    monkeypatch.setitem(sys.modules, "torch", torch)
    observer = Observer(torch, tmp_path)
    for step in range(200):
        gpu.queued_s += 1
        observer.backward_began(Loss(float(step)))
        gpu.queued_s += 2
        observer.backward_ended(None)
        observer.step_began(optimizer)
        gpu.queued_s += 1
        observer.step_ended(optimizer)
        gpu.reached_s = gpu.queued_s - 12
    assert observer.timeline.totals["steps"] < 200 and gpu.events < 200 + 20  # the clock's own are used again
    gpu.capturing = True
    observer.backward_began(Loss(-1.0))
    gpu.reached_s = gpu.queued_s
    observer.close()
    (reports := Reports(tmp_path)).poll()
    profile, (report,) = build_profile(reports, None), reports.trainers
    assert profile["steps"] == 200 and not report.off
    assert profile["parts_s"] == pytest.approx({"data": None, "forward": 1, "backward": 2, "optimizer": 1, "rest": 0})
    assert [loss for _, loss in StreamReader().news(report.losses)] == list(range(200))
    assert [step for _, step in StreamReader().news(report.steps)] == list(range(1, 201))


STRICT_LOOP = """
import torch
model = torch.nn.Linear(64, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = torch.utils.data.DataLoader(torch.rand(400, 64), 4, pin_memory=True)
torch.cuda.set_sync_debug_mode("error")
for batch in loader:
    optimizer.zero_grad()
    model(batch.cuda(non_blocking=True)).square().mean().backward()
    optimizer.step()
torch.cuda.set_sync_debug_mode("default")
torch.cuda.synchronize()
"""


@pytest.mark.gpu
def test_the_hooks_work_where_torch_forbids_every_synchronisation(tmp_path):
    environment = command_environment(os.environ, "cuda", tmp_path)
    subprocess.run([sys.executable, "-c", STRICT_LOOP], env=environment, check=True)
    (reports := Reports(tmp_path)).poll()
    (report,) = reports.trainers
    assert (report.totals["steps"], report.device, report.off) == (100, "cuda:0", {}) and report.losses
