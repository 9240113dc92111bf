"""What is handed to sbatch. A stand-in keeps it, so these need no cluster."""

import os
from pathlib import Path

import pytest

from segtui.config.presets import Preset
from segtui.config.resolve import resolve
from segtui.errors import InputError
from segtui.launch.start import start_run
from segtui.record.storage.folder import list_runs


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Returns the script, and the value of sbatch's option `export`."""
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\nprintf %s "$SBATCH_EXPORT" >{tmp_path}/export\necho job 42\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def submit(command="true", **slurm):
        values = {"workload": "command", "options.command": command}
        values |= {f"slurm.{key}": value for key, value in slurm.items()}
        folder = start_run(resolve(Preset("test").override(values), slurm=True))
        return Path(folder.path, "slurm/42_submission.sh").read_text(), (tmp_path / "export").read_text()

    return submit


def test_a_weak_password_does_not_alter_an_option(submit, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "postgres")
    assert "#SBATCH --account=postgres\n" in submit(account="postgres")[0]


def test_a_switch_that_is_false_is_left_out(submit):
    script, _ = submit(extra={"exclusive": False, "requeue": False, "hold": True})
    assert "#SBATCH --hold\n" in script
    assert "--exclusive" not in script and "--requeue" not in script


def test_an_exported_token_reaches_sbatch_and_not_the_script(submit):
    script, export = submit(extra={"export": "ALL,HF_TOKEN=LEAK12345"})
    del os.environ["SEGTUI_SECRET_HF_TOKEN"]
    assert ("LEAK" in script + list_runs()[0].spec_file.read_text(), export) == (False, "ALL,HF_TOKEN=LEAK12345")
    assert "SBATCH_EXPORT" not in os.environ


def test_a_job_that_would_not_get_its_secret_is_refused(submit, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "LEAK12345")
    with pytest.raises(InputError, match='write export = "HF_TOKEN"'):
        submit("true --token LEAK12345", extra={"export": "NONE"})
    assert not list_runs()
    assert submit("true --token LEAK12345", extra={"export": "HF_TOKEN"})[1] == "HF_TOKEN"
