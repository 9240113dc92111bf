"""A resume runs the command as it ran before, from whichever shell."""

import os
import stat

import pytest

from segtui.errors import InputError
from segtui.launch import control
from segtui.record.storage.folder import find_run
from tests.runs import ended, output, start_command


def python_in(folder):
    folder.mkdir()
    (folder / "python").write_text(f'#!/bin/sh\necho "{folder.name} $FOLD $NEW $SSH_TTY $CUDA_VISIBLE_DEVICES"; exit 1')
    (folder / "python").chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def shells(tmp_path):
    first = {"PATH": python_in(tmp_path / "A"), "FOLD": "3", "SSH_TTY": "one", "CUDA_VISIBLE_DEVICES": "0"}
    return first, {"PATH": python_in(tmp_path / "B"), "NEW": "x", "SSH_TTY": "two", "CUDA_VISIBLE_DEVICES": "1"}


def test_the_python_and_the_variables_of_the_start_are_put_back(segtui, shells):
    segtui("run", "--", "python", env=shells[0])
    assert "FOLD, NEW, PATH" in segtui("resume", "last", "--yes", env=shells[1]).err
    segtui("resume", "last", "--yes", "--current-env", env=shells[1])
    assert output(find_run("last")).splitlines() == ["A 3  one 0", "A 3  two 1", "B  x two 1"]


def test_the_runs_of_a_sweep_get_them_too(segtui, shells):
    segtui("run", "--repeats", 2, "--", "python", env=shells[0])
    runs = segtui("resume", "last", "--yes", "--json", env=shells[1]).json["variants"][0]["runs"]
    assert [output(find_run(run["id"])).splitlines()[1] for run in runs] == ["A 3  two 1"] * 2


def test_a_python_that_has_gone_is_named(segtui, shells, tmp_path):
    segtui("run", "--", "sh", "-c", "python", env=shells[0])
    (tmp_path / "A/python").unlink()
    refused = segtui("resume", "last", "--yes", env=shells[1])
    assert refused.code == 2 and f"python was {tmp_path}/A/python and is now" in refused.err


def test_text_is_not_stored_so_a_resume_that_lacks_it_is_refused(monkeypatch, home, tmp_path):
    monkeypatch.chdir(tmp_path)  # outside the repository, whose diff may hold this test
    values = {"WINDOW_KIND": "an-unmarked-secret", "MODE": "offline", "HF_TOKEN": "hf_" + "Ab1" * 8}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    folder = ended(start_command("false")).folder
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert not any(value.encode() in stored for value in values.values())
    assert stat.S_IMODE(folder.environment_file.stat().st_mode) == 0o600
    with monkeypatch.context() as other:
        other.delenv("WINDOW_KIND"), other.delenv("HF_TOKEN"), other.setenv("MODE", "online")
        with pytest.raises(
            InputError, match="WINDOW_KIND is no longer set, HF_TOKEN is no longer set, MODE has another value"
        ):
            control.resume(folder)
    monkeypatch.setenv("HF_TOKEN", "hf_" + "Cd2" * 8)  # a token may be renewed
    control.resume(folder)
    assert len(ended(folder).attempts) == 2


def test_a_run_with_no_record_resumes_only_with_this_shells_variables_asked_for():
    folder = ended(start_command("false")).folder
    folder.environment_file.unlink()
    with pytest.raises(InputError, match="--current-env"):
        control.resume(folder)
    control.resume(folder, current_env=True)
    assert len(ended(folder).attempts) == 2
