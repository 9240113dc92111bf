import os
import shutil
import subprocess
from pathlib import Path

import pytest

from segtui.config.presets import Preset
from segtui.config.resolve import resolve
from segtui.launch.start import start_run
from segtui.record.state.result import build_result
from segtui.report.comparison.build import compare_runs
from segtui.supervise.code import MOST_DIFF_BYTES, MOST_FILE_BYTES
from tests.runs import ended, start_command

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(*arguments):
    return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments], text=True).strip()


def commit(**files):
    for name, text in files.items():
        Path(name).write_text(text)
    git("add", "-A")
    git("commit", "-qm", "change")


def code_of_a_run(script="job.sh"):
    return build_result(ended(start_command("sh", script)))["code"]


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    git("init", "-q")
    commit(**{"job.sh": "true\n", "net.py": "width = 1\n"})
    return tmp_path / "project"


def test_the_commit_and_the_diff_bring_the_code_back_and_the_repository_is_untouched():
    os.utime("job.sh", (1, 1))  # `git diff` would now write the index
    Path("untracked.txt").touch()
    before = {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in Path(".git").rglob("*")}
    clean = code_of_a_run()
    Path("net.py").write_text("width = 2\ntoken = tokens[0]\n")
    dirty = code_of_a_run()
    assert before == {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in Path(".git").rglob("*")}
    assert (clean["commit"], clean["dirty"], clean["diff"]) == (git("rev-parse", "HEAD"), False, None)
    assert (dirty["commit"], dirty["dirty"]) == (clean["commit"], True)
    git("checkout", "--", ".")
    git("apply", dirty["diff"])
    assert Path("net.py").read_text() == "width = 2\ntoken = tokens[0]\n"


def test_the_scripts_repository_counts_and_outside_one_nothing_is_claimed(repository, monkeypatch):
    head = git("rev-parse", "HEAD")
    monkeypatch.chdir(repository.parent)
    assert code_of_a_run(repository / "job.sh")["commit"] == head
    shutil.copy(repository / "job.sh", ".")
    outside = code_of_a_run()
    assert (outside["commit"], outside["dirty"], len(outside["script_sha256"])) == (None, None, 64)


def test_a_diff_is_bounded_and_holds_no_secret(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    changes = {
        ".env": "X=first-leak",
        "net.py": 'login(api_key="second-leak")\nuse("from-the-environment", "hf_Leak456789abcdefghij")\nkept = 1',
        "config.yaml": "password: third-leak\nurl: s3://me:fourth-leak@host\nmonitor_key: val_loss",
        "key.txt": "-----BEGIN RSA PRIVATE KEY-----\nfifth-leak\n-----END RSA PRIVATE KEY-----",
        "book.ipynb": '["token = \\"sixth-leak\\""]',
        "one_line.csv": "x" * 3 * MOST_FILE_BYTES,
        **{f"table{n}.csv": "1,2\n" * 30_000 for n in range(12)},
    }
    commit(**dict.fromkeys(changes, ""))
    for name, text in changes.items():
        Path(name).write_text(text)
    diff = Path(code_of_a_run()["diff"]).read_text()
    assert len(diff) < MOST_DIFF_BYTES + 1000
    assert not [word for word in ("leak", "Leak", "from-the-environment") if word in diff]
    assert all(words in diff for words in ("+kept = 1", "val_loss", "its size: diff --git a/one_line.csv"))


def test_a_git_that_hangs_costs_only_the_record(tmp_path, monkeypatch):
    (tmp_path / "git").write_text("#!/bin/sh\nexec sleep 50")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    result = build_result(ended(start_command("true"), 45))
    assert (result["status"], result["code"]["commit"], result["warnings"]) == ("ok", None, [])


def test_runs_of_different_code_are_not_repeats():
    folders = []
    for width in (1, 1, 2, 2):
        Path("net.py").write_text(f"width = {width}\n")
        folders.append(ended(start_command("sh", "job.sh")).folder)
    comparison = compare_runs(folders)
    assert [row["processes"] for row in comparison["rows"]] == [2, 2]
    assert comparison["rows"][1]["label"].startswith(git("rev-parse", "--short=7", "HEAD") + "+")
    assert any(warning.startswith("Code differs") for warning in comparison["warnings"])


def test_nor_are_the_runs_of_a_sweep_during_which_the_code_was_edited():
    # Each run waits until its own code is on record, and then edits it.
    commit(**{"job.sh": 'until grep -qs dirty "$SEGTUI_ATTEMPT_DIR/code.jsonl"; do sleep .05; done; echo 2 >net.py'})
    values = {"workload": "command", "options.command": "sh job.sh", "repeats": 3}
    sweep = ended(start_run(resolve(Preset("edited").override(values))))
    for comparison in (build_result(sweep)["comparison"], compare_runs([sweep.folder])):
        assert [row["processes"] for row in comparison["rows"]] == [1, 2]
        assert any("changed between repeats" in warning for warning in comparison["warnings"])


def test_only_its_owner_can_read_the_diff():
    Path("net.py").write_text("width = 2\n")
    assert Path(code_of_a_run()["diff"]).stat().st_mode & 0o777 == 0o600
