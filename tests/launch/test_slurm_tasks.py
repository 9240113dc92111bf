"""What a task does with Slurm's variables and signals. These need no cluster."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from segtui.record.state.reader import read_run
from segtui.record.storage.folder import list_runs
from segtui.record.storage.spec import Spec
from segtui.supervise import slurm
from tests.runs import ended, output, start_python, until

# A handler under a shell that has none, with a forked worker that has inherited it.
HANDLER = """
import os, signal, sys, time
for number in (signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda number, _: os.write(1, f"{signal.Signals(number).name}\\n".encode()))
if os.fork():
    print("ready", flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
"""


def task(rank, **more):
    variables = {"JOB_ID": 999_999, "STEP_NUM_TASKS": 2, "PROCID": rank, **more}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


@pytest.mark.parametrize("variables", [{}, task(0, STEP_NUM_TASKS=1)], ids=["alone", "in a task"])
def test_usr1_and_usr2_reach_the_handler_once_and_stop_nothing(variables, tmp_path):
    command = ["sh", "-c", '"$@"; echo over', "sh", sys.executable, "-c", HANDLER, tmp_path / "enough"]
    launcher = subprocess.Popen(
        [sys.executable, "-m", "segtui", "run", "--", *command], env=os.environ | variables, stdin=subprocess.DEVNULL
    )
    (folder,) = until(list_runs)
    until(lambda: "ready" in output(folder))
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        launcher.send_signal(number)
        until(lambda number=number: number.name in output(folder))
    (tmp_path / "enough").touch()
    assert (launcher.wait(90), output(folder).split()) == (0, ["ready", "SIGUSR1", "SIGUSR2", "over"])
    assert any("may have ended early" in warning for warning in read_run(folder).warnings) == bool(variables)


def test_a_signal_that_was_sent_to_every_process_is_not_sent_again(tmp_path):
    folder = start_python(HANDLER, tmp_path / "enough")
    until(lambda: "ready" in output(folder))
    supervisor = psutil.Process(read_run(folder).ranks[0].attempt.supervisor.pid)
    (log_writer,) = (child for child in supervisor.children() if "copy_console" in str(child.as_dict(["cmdline"])))
    for process in (psutil.Process(read_run(folder).ranks[0].attempt.job.pid), log_writer, supervisor):
        process.send_signal(signal.SIGUSR1)
    supervisor.send_signal(signal.SIGUSR2)
    until(lambda: "SIGUSR2" in output(folder))
    (tmp_path / "enough").touch()
    assert (ended(folder).status, output(folder).split()) == ("ok", ["ready", "SIGUSR1", "SIGUSR2"])


def test_a_command_with_no_handler_is_stopped_cleanly():
    code = "import signal, time; signal.signal(15, lambda *_: exit('saved')); print('ready'); time.sleep(300)"
    folder = start_python(code)
    until(lambda: "ready" in output(folder))
    read_run(folder).ranks[0].attempt.supervisor.signal(signal.SIGUSR1)
    assert (ended(folder).status, output(folder).split()) == ("stopped", ["ready", "saved"])


@pytest.mark.parametrize(
    ("table", "left", "seconds"),
    [
        ({}, "1:50", 105),
        ({}, "2-00:00:00", 145),  # sent by hand
        ({}, None, 85),
        ({"signal": "SIGUSR1@600"}, "10:20", 615),
        (None, "4:59", 294),
        (None, "UNLIMITED", 85),
    ],
)
def test_the_time_to_save_is_what_slurm_has_left(table, left, seconds, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(slurm, "ask", lambda *_: left)
    assert slurm.seconds_to_finish(Spec("command", slurm=None if table is None else {"extra": table})) == seconds


def test_each_task_runs_its_own_command_every_time_that_it_asks(segtui):
    for rank, word, restart in [(0, "a", 0), (0, "b", 0), (1, "c", 0), (1, "d", 0), (0, "e", 1), (1, "f", 1)]:
        assert segtui("run", "--", "echo", word, env=task(rank, RESTART_COUNT=restart)).code == 0
    runs = sorted(list_runs(), key=lambda folder: folder.id)
    assert [(read_run(run).status, "".join(output(run).split())) for run in runs] == [("ok", "aecf"), ("ok", "bd")]


def test_a_task_that_never_joined_is_named(segtui, monkeypatch):
    monkeypatch.setattr("segtui.record.state.liveness.ask", lambda *_: "")  # the job has left the queue
    segtui("run", "--", "true", env=task(0))
    cause = read_run(*list_runs()).cause
    assert cause.message == "Rank 1: Its Slurm task never joined this run." and "--procs 1" in cause.advice
