"""Where a run is not a plain command, it behaves as one or says so."""

import os
import signal
import subprocess
import sys

import pytest

from segtui.launch import control
from segtui.record.folder import find_run
from segtui.record.reader import read_run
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
    again = call("resume", "last", input="right")
    assert again.returncode == 0
    assert "starts again, from the beginning" in again.stderr


def test_input_that_cannot_be_passed_on_gets_a_word(tmp_path):
    (tmp_path / "in").write_text("1\n")
    with (tmp_path / "in").open() as piped:
        done = call("run", "--detach", "--repeats", "2", "--", "true", stdin=piped)
    control.stop(find_run("last"))
    assert "piped input can't reach a sweep" in done.stderr


@pytest.mark.parametrize("code", ["input('Continue? ')", "breakpoint()\nprint()"])
def test_asking_for_the_keyboard_gets_a_hint(code):
    assert "a run has no keyboard" in ended(start_python(code)).cause.advice


def test_sigterm_to_the_viewer_says_that_the_run_goes_on():
    with subprocess.Popen([*SEGTUI, "run", "--", "sleep", "99"], stderr=subprocess.PIPE, text=True) as viewer:
        viewer.stderr.readline()
        viewer.terminate()
        said = viewer.stderr.read()
    folder = find_run("last")
    assert (viewer.returncode, read_run(folder).live) == (-signal.SIGTERM, True)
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


def test_following_a_log_ends_when_its_reader_leaves(unread):
    folder = start_command("sh", "-c", "echo a; sleep 600")
    until(lambda: output(folder))
    done = call("logs", "-f", stdout=unread)
    control.stop(folder)
    assert (done.returncode, done.stderr) == (0, "")


def test_logs_prints_a_long_line_whole():
    ended(start_python("print('x' * 10_000 + 'END')"))
    assert call("logs").stdout == "x" * 10_000 + "END\n"
