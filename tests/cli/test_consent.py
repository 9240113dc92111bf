"""What could lose a user's work is asked at a terminal, and refused without one."""

import os
import pty
import subprocess
import sys

import pytest

from segtui.record.storage.folder import find_run, list_runs
from tests.runs import ended, output, start_command

SEGTUI = [sys.executable, "-m", "segtui"]
# As on a machine whose kernel gives no guard.
UNGUARDED = (
    "import segtui.profiling.guard.guard as g; g._holds = lambda *_: False; import segtui.cli.main as m; m.main()"
)


def answering(answer, *command):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    try:
        return subprocess.run(list(map(str, command)), stdin=terminal, capture_output=True, text=True, timeout=120)
    finally:
        os.close(keyboard), os.close(terminal)


def test_rm_deletes_only_after_a_yes(segtui):
    for _ in range(2):
        ended(start_command("true"))
    piped = subprocess.run([*SEGTUI, "rm", "last"], input="y\n", capture_output=True, text=True)
    assert (piped.returncode, "--yes" in piped.stderr) == (2, True)
    answering("n", *SEGTUI, "rm", "last")
    assert len(list_runs()) == 2
    assert answering("y", *SEGTUI, "rm", "last").returncode == segtui("rm", "--yes", "last").code == 0
    assert list_runs() == []


def test_a_command_starts_again_only_after_a_yes_or_with_its_own_arguments(segtui, tmp_path):
    (script := tmp_path / "train.sh").write_text('echo "started with [$*]"; exit 1')
    folder = ended(start_command("sh", script, "-c")).folder
    refused = segtui("resume", "last")
    assert refused.code == 2 and "may overwrite what it saved" in refused.err and "--yes" in refused.err
    assert answering("n", *SEGTUI, "resume", "last").returncode == 130 and len(folder.attempts()) == 1
    answering("y", *SEGTUI, "resume", "last")
    segtui("resume", "last", "--", "--resume", "a b.pt")
    assert "-c --resume 'a b.pt'` starts again" in segtui("resume", "last").err
    assert "goes without --resume" in segtui("resume", "last", "--", "--lr", "1").err
    assert "takes one run" in segtui("resume", "last", "another").err
    segtui("resume", "last", "--yes")
    started = [line.removeprefix("started with ") for line in output(folder).splitlines()]
    assert started == ["[-c]", "[-c]", "[-c --resume a b.pt]", "[-c --resume a b.pt]"]


@pytest.mark.parametrize("command", [["sh", "-c", "exit 1"], ["env", "A=1", "bash", "-ec", "exit 1"], ["sh", "t.sh"]])
def test_arguments_that_would_not_reach_the_script_are_refused(segtui, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.sh").write_text("false")
    folder = ended(start_command(*command)).folder
    assert "might not reach your script" in segtui("resume", "last", "--", "--resume").err
    assert len(folder.attempts()) == 1


def test_a_sweep_asks_before_it_starts_a_failed_run_again(segtui):
    segtui("run", "--sweep", "code=0,1", "--", "sh", "-c", "exit {code}")
    assert "starts again" in segtui("resume", "last").err and len(find_run("last").attempts()) == 1
    assert segtui("resume", "last", "--yes").code == 1 and len(find_run("last").attempts()) == 2


def test_a_probe_that_nothing_would_guard_runs_only_after_a_yes():
    probe, script = [sys.executable, "-c", UNGUARDED, "probe", "--detach"], ["--", "true"]
    refused = subprocess.run([*probe, *script], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert refused.returncode == 2 and "guard=off" in refused.stderr
    assert "Run it all the same?" in answering("n", *probe, *script).stderr and list_runs() == []
    answering("y", *probe, *script)
    subprocess.run([*probe, "--yes", *script], stdin=subprocess.DEVNULL, check=True)
    assert [ended(run).spec.options["guard"] for run in list_runs()] == ["off", "off"]
