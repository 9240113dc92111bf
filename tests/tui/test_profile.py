"""A script's Profile tab, its stalls and its stacks."""

import pytest

from segtui.record.storage.files import read_json, write_json
from tests.tui.driving import opened
from tests.tui.recorded import Recording

pytestmark = pytest.mark.usefixtures("frozen")

LINE = {"file": "/project/train.py", "line": 7, "function": "__getitem__", "code": "image = read(paths[/])"}
PROFILE = {
    "steps": 200,
    "counted": "optimiser steps",
    "step_s": 0.5,
    "steps_per_s": 2,
    "samples_per_s": 16,
    "data_wait_share": 0.6,
    "data_wait_source": "timed",
    "parts_s": {"data": 0.3, "forward": 0.06, "backward": 0.1, "optimizer": 0.03, "rest": 0.01},
    "outside_s": {"validation": 4, "between_epochs": 0},
    "startup_s": 20,
    "epoch_steps": 50,
    "loader": {"batch_size": 4, "num_workers": 2, "prefetch_factor": 2, "persistent_workers": False},
    "lr": 0.0003,
    "device": "cuda:0",
    "verdict": "input-bound",
    "reason": "60% of each step is spent waiting for data.",
    "hot_lines": [LINE | {"share": 0.55, "in_worker": True}],
    "advice": ["The loader's workers can't keep up: try num_workers=4."],
    "ranks": [{"rank": n, "steps": 200, "step_s": 0.5, "own_s": 0.4, "data_wait_share": None} for n in (0, 1)],
    "slow_rank": None,
}


def script():
    return Recording("c1c1c1-script", options={"command": ["python", "train.py"], "hooks": True}).start().train()


def stalled():
    run = script().emit(120, "info", results={"profile": PROFILE})
    warning = {"key": "stall", "message": "Stalled? No progress or output for 30 s."}
    return run.emit(120, "info", warning=warning, stalled_at=LINE | {"role": "worker", "pid": 4001})


@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
async def test_the_verdict_the_line_and_the_advice_are_on_the_first_screen(size):
    run = script()
    async with opened(run.folder, size=size) as user:
        await user.press("2")
        await user.sees("▸ Profile", "Waiting for the script's first steps")
        run.emit(120, "info", results={"profile": PROFILE}).end()
        await user.sees("Input-bound", "data wait", "60%", "train.py:7 in __getitem__", "paths[/]", "try num_workers=4")
        await user.press("6")
        await user.sees("▸ Results")
        assert "profile." not in user.text


async def test_a_stalled_run_shows_its_line_and_no_speed_or_time_left():
    async with opened(stalled().folder) as user:
        await user.sees("! stalled", "stalled at train.py:7 in __getitem__ (worker)", "─ stalled  peak")
        assert " left" not in user.text and "mean speed" not in user.text


async def test_a_key_asks_the_supervisor_for_stacks():
    run = stalled()
    frames = [LINE, {"file": "/lib/site-packages/torch/fetch.py", "line": 52, "function": "fetch", "code": ""}]
    worker = {"pid": 4001, "role": "worker", "at": LINE, "waiting": False, "problem": None}
    async with opened(run.folder) as user:
        await user.press("S")
        await user.sees("Asking its processes")
        await user.until(run.folder.stack_request_file.exists)
        processes = [worker | {"threads": [{"name": "MainThread", "frames": frames}]}]
        request = read_json(run.folder.stack_request_file)["id"]
        write_json(run.attempt.stacks, {"request": request, "t": 0, "processes": processes})
        await user.sees("worker (PID 4001)", "/project/train.py:7 in __getitem__", "read(paths[/])")
        assert "fetch.py" not in user.text
        await user.press("a")
        await user.sees("fetch.py:52")
        await user.press("escape")
        await user.until(lambda: "PID 4001" not in user.text)
