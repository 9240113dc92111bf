import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from segtui.launch import control, queue
from segtui.launch.start import start_run
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import list_runs
from segtui.record.storage.identity import Identity
from segtui.record.storage.output import SEGMENT_BYTES, OutputLines
from segtui.record.storage.spec import Spec
from tests.runs import ended, output, start_command, start_python, state_when, until

TICKER = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): print('loss=0.5'); time.sleep(0.05)"
# Leaves a child that ignores TERM and a grandchild that is orphaned in a session of its own, and prints their PIDs.
FAMILY = """
import os, signal, sys, time
if not os.fork():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not os.fork():
        os.setsid()
        if os.fork(): os._exit(0)
    os.write(1, b"%d\\n" % os.getpid())
time.sleep(300)
"""


def family(folder):
    until(lambda: len(output(folder).split()) == 2)
    state = state_when(folder, lambda state: state.started)
    return [state.ranks[0].attempt.job, *(Identity.of(int(pid)) for pid in output(folder).split())]


def grows(folder):
    before = len(output(folder))
    return until(lambda: len(output(folder)) > before + 50)


def test_closing_the_terminal_ends_the_viewer_and_not_the_run(tmp_path):
    terminal, console = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.executable, sys.argv[1:])"
    command = [sys.executable, "-m", "segtui", "run", "--", sys.executable, "-c", TICKER, tmp_path / "end"]
    viewer = subprocess.Popen([sys.executable, "-c", take_terminal, *command], stdin=console)
    os.close(console)
    (folder,) = until(list_runs)
    grows(folder)
    os.close(terminal)
    viewer.wait(10)
    grows(folder)
    (tmp_path / "end").touch()
    assert ended(folder).status == "ok"


def test_a_job_outlives_its_supervisor_and_is_then_lost(tmp_path):
    folder = start_python(TICKER, tmp_path / "end")
    state_when(folder, lambda state: state.series("loss")).ranks[0].attempt.supervisor.signal(signal.SIGKILL)
    assert state_when(folder, lambda state: not state.supervised).status == "running"
    grows(folder)
    (tmp_path / "end").touch()
    state = ended(folder)
    assert (state.status, state.cause.kind, state.cause.last["loss"]) == ("lost", "lost", 0.5)


def test_a_killed_log_writer_is_replaced(tmp_path):
    folder = start_python(TICKER, tmp_path / "end")
    attempt = state_when(folder, lambda state: state.series("loss")).ranks[0].attempt
    (log_writer,) = [
        child for child in psutil.Process(attempt.supervisor.pid).children() if "copy_console" in str(child.cmdline())
    ]
    log_writer.kill()
    grows(folder)
    (tmp_path / "end").touch()
    assert ended(folder).status == "ok"


@pytest.mark.parametrize("how", ["stop", "main dies", "stop with no supervisor"])
def test_no_descendant_is_left(how):
    folder = start_python(FAMILY, grace="0.5s")
    members = family(folder)
    if how == "stop with no supervisor":
        read_run(folder).ranks[0].attempt.supervisor.signal(signal.SIGKILL)
        state_when(folder, lambda state: not state.supervised)
    members[0].signal(signal.SIGKILL) if how == "main dies" else control.stop(folder)
    assert ended(folder).status == ("failed" if how == "main dies" else "stopped")
    assert not any(member.alive() for member in members)


def test_stop_ends_what_a_lost_run_left_behind():
    folder = start_python(FAMILY, grace="0.5s")
    job, *left = family(folder)
    read_run(folder).ranks[0].attempt.supervisor.signal(signal.SIGKILL)
    state_when(folder, lambda state: not state.supervised)
    job.signal(signal.SIGKILL)
    assert ended(folder).status == "lost"
    assert all(member.alive() for member in left)
    said = subprocess.check_output([sys.executable, "-m", "segtui", "stop", folder.id], text=True)
    assert "Ended 2 processes" in said
    assert not any(member.alive() for member in left)


def test_stop_ends_a_loader_worker_stuck_in_getitem():
    code = (
        "import ctypes, os, signal, torch\n"
        "class Stuck(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 1\n"
        "    def __getitem__(self, index):\n"
        "        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
        "        signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "        print('stuck', os.getpid(), flush=True); ctypes.PyDLL(None).sleep(300)\n"
        "list(torch.utils.data.DataLoader(Stuck(), num_workers=1))"
    )
    folder = start_python(code, grace="1s")
    until(lambda: "stuck" in output(folder) and output(folder).endswith("\n"))
    worker = Identity.of(int(output(folder).split()[-1]))
    assert control.stop(folder).status == "stopped"
    assert not worker.alive()


@pytest.mark.parametrize("field", ["boot", "started"])
def test_a_stranger_with_the_same_pid_is_never_signalled(field):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        assert not replace(Identity.of(stranger.pid), **{field: "other"}).signal(signal.SIGKILL)
    assert stranger.returncode == 0


def test_a_flood_takes_bounded_disk_and_memory():
    code = (
        "import os, sys\n"
        "write = sys.stdout.buffer.write\n"
        "write(b'first\\n')\n"
        "for _ in range(900): write((b'\\x1b[31m[/ loss=1 ' + bytes(range(128, 212)) + b'\\n') * 10_000)\n"
        "for _ in range(100): write(b'x' * 1_000_000)\n"
        "write(os.urandom(10_000) + b'\\nlast\\n')"
    )
    folder = start_python(code)
    attempt = state_when(folder, lambda state: state.started).ranks[0].attempt
    supervisor, log, largest = psutil.Process(attempt.supervisor.pid), OutputLines(folder.attempts()[0].output), [0]

    def over(state):
        log.poll()
        if state.live and attempt.supervisor.alive():
            largest.append(supervisor.memory_info().rss)
        return not state.live

    state = state_when(folder, over, 400)
    assert state.status == "ok"
    assert sum(path.stat().st_size for path in folder.path.rglob("*")) < 3.2 * SEGMENT_BYTES
    assert max(largest) < 60e6
    log.poll()
    assert log.lines[-1] == "last"
    assert (folder.attempts()[0].path / "output.first.log").read_bytes().startswith(b"first\n")
    assert any("dropped from the middle" in warning for warning in state.warnings)


def test_twenty_runs_start_at_once():
    with ThreadPoolExecutor(20) as pool:
        folders = list(pool.map(lambda number: start_command("echo", number), range(20)))
    assert [(ended(folder).status, output(folder)) for folder in folders] == [("ok", f"{n}\n") for n in range(20)]


def test_no_secret_reaches_the_run_folder(monkeypatch):
    secret = "hf_0123456789abcdef"
    monkeypatch.setenv("HF_TOKEN", secret)
    monkeypatch.setenv("PLAIN", "an ordinary value")
    code = "import os, sys; assert sys.argv[1] == os.environ['HF_TOKEN']; raise ValueError(sys.argv[1])"
    state = ended(start_python(code, secret))
    until(state.folder.result_file.exists)
    stored = b"".join(path.read_bytes() for path in state.folder.path.rglob("*") if path.is_file())
    assert state.cause.message == "ValueError: <secret:HF_TOKEN>"
    assert secret.encode() not in stored
    assert b"an ordinary value" not in stored


def test_a_queued_run_waits_for_its_turn(tmp_path):
    first = start_python(TICKER, tmp_path / "end")
    assert [result["id"] for result in queue.ahead_of(Spec("command"))] == [first.id]
    second = start_run(replace(first.spec(), after=[first.id]))
    assert state_when(second, lambda state: "waiting" in state.progress.phase).status == "queued"
    (tmp_path / "end").touch()
    assert ended(second).started >= ended(first).ranks[0].attempt.ended


def test_a_password_that_is_also_a_folders_name_does_not_break_the_run(tmp_path, monkeypatch):
    (tmp_path / "postgres").mkdir()
    monkeypatch.chdir(tmp_path / "postgres")
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    assert ended(start_command("touch", "here")).status == "ok"
    assert (tmp_path / "postgres/here").exists()
