"""The driver's CUDA branches, which only this process can pretend to have."""

from pathlib import Path

import pytest
import torch

from segtui.inject import ORDER_FILE
from segtui.profiling.script.reports import Reports
from segtui.record.storage.files import write_json
from segtui.workloads.step_probe import driver
from tests.pretend_cuda import pretend_cuda

STEPS = Path(__file__).with_name("steps.py")


def test_a_trial_on_cuda_is_capped_and_waits_for_the_device_around_each_step(run_workload, monkeypatch, tmp_path):
    run = run_workload("step-probe", device="cuda:99", target=f"{STEPS}:forward_only").folder
    (attempt,), fractions = run.attempts(), []
    order = {"run": str(run.path), "attempt": str(attempt.path), "cap": [None, 0.25]}
    write_json(tmp_path / ORDER_FILE, order | {"trial": {"warmup": 1, "iterations": 5}})
    monkeypatch.setattr(driver.Job, "device", torch.device("cuda", 0))
    monkeypatch.setattr(driver, "stop_on_signals", lambda _: None)
    monkeypatch.setattr(driver, "process_meter", lambda: None)
    monkeypatch.setattr(driver.Hooks, "time_loader", lambda *_: None)  # or every later test would be hooked
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda share, _: fractions.append(share))
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda *_, **__: {})
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: 10**9)
    with pretend_cuda(memory=8e9) as device:
        driver.main(2, tmp_path)
    (reports := Reports(tmp_path)).poll()
    found = reports.trainers[0].probe
    assert fractions == [pytest.approx(0.75)] and (found["gpu_room_bytes"], found["gpu_bytes"]) == (6e9, 1e9)
    assert (len(found["step_times"]), len(device.waits)) == (5, 1 + 2 * (1 + 5))  # the first is for its inputs
