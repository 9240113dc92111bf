"""Launches that race, and runs that die at awkward moments."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from segtui.config.presets import Preset
from segtui.config.resolve import resolve
from segtui.errors import InputError, SegtuiError
from segtui.launch import control, queue, start
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder, create_run, find_run, list_runs
from segtui.record.storage.identity import Identity
from tests.runs import ended, start_command, state_when, until

PARENT = "sleep 99 & wait"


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


def test_a_supervisor_that_dies_before_it_reports_leaves_a_run_that_can_be_resumed(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(start, "module_command", lambda *_: ["sh", "-c", "kill -9 $$"])
        folder = start_command("true")
    assert ended(folder, 30).status == "lost"
    control.resume(folder)
    assert ended(folder).status == "ok"


def test_a_detaching_shell_that_is_killed_starts_no_rank_and_leaves_no_attempt(monkeypatch, tmp_path):
    script = f"echo >>{tmp_path}/started; exit 1"
    folder = ended(start.start_run(spec := replace(spec_of(script), ranks=2))).folder
    dies_for_rank_1 = f'{start._DETACH}; echo $! >>{tmp_path}/orphans; case "$*" in *" 1 1") kill -9 $$;; esac'
    monkeypatch.setattr(start, "_DETACH", dies_for_rank_1)
    for launch in (lambda: start.start_run(spec), lambda: control.resume(folder)):
        with pytest.raises(SegtuiError, match="Can't start the run's supervisor: /bin/sh got signal 9"):
            launch()
    until(lambda: not any(Identity.of(int(pid)) for pid in (tmp_path / "orphans").read_text().split()))
    assert (tmp_path / "started").read_text() == "\n\n"
    assert (list_runs(), len(folder.attempts()), read_run(folder).status) == ([folder], 2, "failed")


def test_a_run_whose_launcher_died_before_starting_it_stops_at_once():
    folder = create_run(spec_of("true"))
    assert control.stop(folder, wait=False).status == "stopped"
    assert control.remove(folder) == [folder.id]


def orphan_of(folder, rank=0):
    """Kills the supervisor and the job of a rank of `PARENT`, and returns the child that outlives them."""
    attempt = state_when(folder, lambda state: state.ranks[rank].attempt.job).ranks[rank].attempt
    (child,) = until(psutil.Process(attempt.job.pid).children)
    attempt.supervisor.signal(signal.SIGKILL)
    attempt.job.signal(signal.SIGKILL)
    return Identity.even_if_gone(child.pid)


def test_the_queue_waits_for_a_lost_runs_orphans_and_rm_ends_them_by_any_path(tmp_path):
    folder = start.start_run(spec_of(PARENT, device="cpu"))
    child = orphan_of(folder)
    assert ended(folder).status == "lost"
    waiting = queue.start_queued(spec_of("true", device="cpu"))
    assert state_when(waiting, lambda state: f"left by {folder.id}" in state.progress.phase).status == "queued"
    assert child.alive()
    (tmp_path / "link").symlink_to(folder.path.parent)
    control.remove(RunFolder(tmp_path / "link" / folder.id))
    assert not child.alive()
    assert (ended(waiting).status, read_run(waiting).progress.phase) == ("ok", "")


@pytest.mark.parametrize("command", [["rm", "--yes"], ["resume", "--yes", "--detach"]])
def test_rm_and_resume_name_the_orphans_that_they_end(segtui, command):
    folder = start.start_run(spec_of(PARENT))
    child = orphan_of(folder)
    ended(folder)
    assert f"(PID {child.pid}) running" in segtui(*command, folder.id).err
    assert not child.alive()
    if folder.path.exists():
        control.stop(folder)


def test_stop_ends_the_orphans_of_one_lost_rank():
    folder = start.start_run(replace(spec_of(PARENT), ranks=2))
    child = orphan_of(folder, rank=1)
    state_when(folder, lambda state: state.ranks[1].status == "lost")
    assert (control.stop(folder).status, child.alive()) == ("stopped", False)


@pytest.mark.parametrize("driver_dies", [False, True])
def test_the_orphans_of_a_sweeps_lost_run_are_ended(segtui, driver_dies):
    started = segtui("run", "--sweep=s=99,0", "--repeats=1", "--detach", "--", "sh", "-c", "sleep {s} & wait")
    sweep = find_run(started.out.strip())
    variant = until(lambda: next((run for run in list_runs() if run != sweep and read_run(run).started), None))
    if driver_dies:
        read_run(sweep).ranks[0].attempt.supervisor.signal(signal.SIGKILL)
    child = orphan_of(variant)
    ended(variant)
    state = ended(sweep)
    if driver_dies:
        assert "continues it" in state.cause.advice
        assert "Ended 1 process" in segtui("stop", sweep.id).out
    assert not child.alive()


def test_a_run_that_is_resumed_while_the_queue_waits_for_another_is_waited_for(tmp_path):
    first = start.start_run(spec_of("sleep 99", device="cpu"))
    second = queue.start_queued(spec_of("sleep 99", device="cpu"))
    third = queue.start_queued(spec_of("true", device="cpu"))
    control.stop(second)
    state_when(third, lambda state: first.id in state.progress.phase)
    control.resume(second)
    control.stop(first)
    assert state_when(third, lambda state: not state.live or second.id in state.progress.phase).status == "queued"
    read_run(third).ranks[0].attempt.supervisor.signal(signal.SIGKILL)
    assert "died while it was queued" in ended(third).cause.message
    control.stop(second)


def test_a_queue_in_a_folder_that_cannot_be_made_says_what_to_do(tmp_path, monkeypatch):
    spec = spec_of("true")
    (tmp_path / "file").touch()
    monkeypatch.setenv("SEGTUI_HOME", str(tmp_path / "file"))
    with pytest.raises(InputError, match="Can't create a run in"):
        queue.start_queued(spec)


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
    assert [result["id"] for result in queue.ahead_of(spec_of("true"))] == [folder.id]
    control.stop(folder)
    assert read_run(folder).status == "stopped"


@pytest.mark.parametrize(
    "value", [{"partition": "a\ntouch x"}, {"extra": {"comment": "a\rb"}}, {"extra": {"a\ntouch x": True}}]
)
def test_a_line_break_in_a_slurm_value_is_refused(value):
    with pytest.raises(InputError, match="holds a line break"):
        spec_of("true", **{f"slurm.{key}": item for key, item in value.items()})
