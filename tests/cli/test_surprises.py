"""Where a run is not a plain command, it behaves as one or says so."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from segtui.launch import control
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import find_run
from tests.runs import ended, output, start_command, start_python, until

SEGTUI = [sys.executable, "-m", "segtui"]


def call(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run([*SEGTUI, *arguments], text=True, timeout=120, **streams)


def test_piped_input_reaches_the_command_and_its_resume(tmp_path):
    with (tmp_path / "out").open("w") as out:
        first = call("run", "--", "sh", "-c", 'test "$(cat)" = right', input="wrong", stdout=out)
    assert first.returncode == 1
    assert "standard output got the summary" in first.stderr
    again = call("resume", "last", "--yes", input="right")
    assert again.returncode == 0


@pytest.mark.parametrize("start", [["run", "--repeats", "2"], ["probe"]])
def test_input_that_cannot_be_passed_on_gets_a_word(tmp_path, start):
    (tmp_path / "in").write_text("1\n")
    with (tmp_path / "in").open() as piped:
        done = call(*start, "--detach", "--", "true", stdin=piped)
    control.stop(find_run("last"))
    assert "piped input can't reach a sweep" in done.stderr


@pytest.mark.parametrize("code", ["input('Continue? ')", "breakpoint()\nprint()", "import getpass; getpass.getpass()"])
def test_asking_for_the_keyboard_gets_a_hint(code):
    assert "a run has no keyboard" in ended(start_python(code)).cause.advice


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_that_ends_the_viewer_says_that_the_run_goes_on(number):
    usual = signal.signal(number, signal.SIG_DFL)  # the tests themselves may run under nohup
    with subprocess.Popen([*SEGTUI, "run", "--", "sleep", "99"], stderr=subprocess.PIPE, text=True) as viewer:
        signal.signal(number, usual)
        viewer.stderr.readline()
        viewer.send_signal(number)
        said = viewer.stderr.read()
    folder = find_run("last")
    assert (viewer.returncode, read_run(folder).live) == (-number, True)
    assert f"the run goes on. `segtui stop {folder.id}`" in said
    control.stop(folder)


@pytest.fixture
def unread():
    """A pipe whose reader has left, as `head` does."""
    read, write = os.pipe()
    os.close(read)
    yield write
    os.close(write)


@pytest.mark.parametrize("code", [0, 7])
def test_a_reader_that_leaves_does_not_change_the_exit_code(unread, code):
    assert call("run", "--", "sh", "-c", f"seq 9; exit {code}", stdout=unread, stderr=unread).returncode == code


def test_a_socket_whose_reader_has_left_is_as_a_pipe():
    ours, theirs = socket.socketpair()
    theirs.close()
    with ours:
        done = call("list", stdout=ours)
    assert (done.returncode, done.stderr) == (0, "")


def test_closed_streams_do_not_change_the_exit_code():
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *SEGTUI]
    assert subprocess.call([*closing, "run", "--", "sh", "-c", "cat; exit 7"]) == 7


def test_the_list_has_the_result_of_a_sweep_and_of_repeats():
    call("run", "--repeats", "2", "--", "echo", "loss=1 val_iou=0.5")
    call("run", "--repeats", "1", "--sweep", "n=1,2", "--", "echo", "{n}")
    _, sweep, repeats = call("list").stdout.splitlines()
    assert "n=2: " in sweep
    assert "2 runs, duration " in repeats and repeats.endswith("val iou 0.500")


def test_following_a_log_ends_when_its_reader_leaves(unread):
    folder = start_command("sh", "-c", "echo a; sleep 600")
    until(lambda: output(folder))
    done = call("logs", "-f", stdout=unread)
    control.stop(folder)
    assert (done.returncode, done.stderr) == (0, "")


def test_logs_prints_a_long_line_whole():
    ended(start_python("print('x' * 10_000 + 'END')"))
    assert call("logs").stdout == "x" * 10_000 + "END\n"
