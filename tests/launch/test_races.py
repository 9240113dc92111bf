"""Launches that race, and runs that die at awkward moments."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from segtui.config.presets import Preset
from segtui.config.resolve import resolve
from segtui.errors import InputError
from segtui.launch import control, queue, start
from segtui.record.folder import create_run, find_run, list_runs
from segtui.record.identity import Identity
from segtui.record.reader import read_run
from tests.runs import ended, output, start_command, state_when, until


def spec_of(command, **values):
    return resolve(Preset("test").override({"workload": "command", "options.command": command, **values}))


def test_runs_that_are_queued_at_once_take_turns(tmp_path):
    spec = spec_of(f"cd {tmp_path}; echo start >>turns; sleep 0.3; echo end >>turns", device="cpu")
    with ThreadPoolExecutor(6) as pool:
        folders = list(pool.map(queue.start_queued, [spec] * 6))
    assert [ended(folder).status for folder in folders] == ["ok"] * 6
    assert (tmp_path / "turns").read_text().split() == ["start", "end"] * 6


def test_of_racing_resumes_one_starts_the_job(tmp_path):
    folder = ended(start_command("sh", "-c", 'test -e "$0" && exec sleep 99', tmp_path / "again")).folder
    (tmp_path / "again").touch()
    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(control.resume, folder) for _ in range(8)]]
    control.stop(folder)
    assert sorted(type(error).__name__ for error in errors) == ["InputError"] * 7 + ["NoneType"]
    assert len(folder.attempts()) == 2


def test_resume_keeps_its_released_module_name():
    from segtui.supervise.control import resume

    assert resume is control.resume


def test_a_supervisor_that_dies_before_it_reports_leaves_a_run_that_can_be_resumed(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(start, "module_command", lambda *_: ["sh", "-c", "kill -9 $$"])
        folder = start_command("true")
    assert ended(folder, 30).status == "lost"
    control.resume(folder)
    assert ended(folder).status == "ok"


def test_a_run_whose_launcher_died_before_starting_it_stops_at_once():
    folder = create_run(spec_of("true"))
    assert control.stop(folder, wait=False).status == "stopped"
    assert control.remove(folder) == [folder.id]


@pytest.fixture
def lost():
    """A run whose supervisor and job were killed, and the child that outlived them."""
    folder = start.start_run(spec_of("sleep 99 & echo $!; wait", device="cpu"))
    child = Identity.of(int(until(lambda: output(folder))))
    attempt = state_when(folder, lambda state: state.started).ranks[0].attempt
    attempt.supervisor.signal(signal.SIGKILL)
    attempt.job.signal(signal.SIGKILL)
    assert ended(folder).status == "lost"
    yield folder, child
    child.signal(signal.SIGKILL)


def test_the_queue_waits_for_a_lost_runs_orphans_and_rm_ends_them(lost):
    folder, child = lost
    waiting = queue.start_queued(spec_of("true", device="cpu"))
    assert state_when(waiting, lambda state: f"left by {folder.id}" in state.progress.phase).status == "queued"
    control.remove(folder)
    assert not child.alive()
    assert ended(waiting).status == "ok"


def test_the_queue_waits_for_the_run_of_a_lost_sweep_and_stop_ends_it(segtui):
    sweep = find_run(segtui("run", "--device=cpu", "--sweep=s=98,99", "--detach", "--", "sleep", "{s}").out.strip())
    variant = until(lambda: next((run for run in list_runs() if run != sweep and read_run(run).started), None))
    read_run(sweep).ranks[0].attempt.supervisor.signal(signal.SIGKILL)
    ended(sweep)
    waiting = queue.start_queued(spec_of("true", device="cpu"))
    assert state_when(waiting, lambda state: not state.live or variant.id in state.progress.phase).status == "queued"
    assert f"{variant.id} had gone on, and is now stopped" in segtui("stop", sweep.id).out
    assert ended(waiting).status == "ok"


def test_a_renamed_machine_still_knows_its_processes(monkeypatch):
    folder = start_command("sleep", 99)
    job = state_when(folder, lambda state: state.started).ranks[0].attempt.job
    monkeypatch.setattr(os, "uname", lambda real=os.uname(): os.uname_result((real[0], "renamed", *real[2:])))  # noqa: B008
    assert job.alive()
    assert [result["id"] for result in queue.busy_with("auto")] == [folder.id]
    control.stop(folder)
    assert read_run(folder).status == "stopped"


@pytest.mark.parametrize(
    "value", [{"partition": "a\ntouch x"}, {"extra": {"comment": "a\rb"}}, {"extra": {"a\ntouch x": True}}]
)
def test_a_line_break_in_a_slurm_value_is_refused(value):
    with pytest.raises(InputError, match="holds a line break"):
        spec_of("true", **{f"slurm.{key}": item for key, item in value.items()})
