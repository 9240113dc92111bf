"""The kernel's guards, on real files and real programs."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from segtui.errors import InputError, Unconfirmed
from segtui.profiling.guard import guard as guards
from segtui.profiling.guard.changes import Changes

WAYS = [
    "echo junk > $0",
    "echo junk >> $0",
    "cp /bin/sh $0",
    "truncate -s 0 $0",
    "printf x | dd of=$0 conv=notrunc",
    "echo junk > $0.new; mv $0.new $0",
    "mv $0 $0.old",
    "rm $0",
    "ln -sf /bin/sh $0",
    "ln $0 $0.link; echo junk > $0.link",
    "rm -r $(dirname $0)",
]


def need(kind, cwd):
    try:
        return guards.choose_guard(kind, cwd)
    except InputError:
        pytest.skip(f"this machine has no {kind} guard")


def run(kind, cwd, *command, first_step=None):
    changes = Changes(kind == "overlay", first_step)
    with guards.guarded(need(kind, cwd)) as guard:
        done = subprocess.run(guard.command(list(map(str, command))), cwd=cwd, capture_output=True, text=True)
        for mirror in guard.mirrors:
            changes.settle(mirror)
    return done, changes


@pytest.mark.parametrize("kind", ["overlay", "read-only"])
@pytest.mark.parametrize("way", WAYS)
def test_no_program_changes_an_existing_file_outside_its_folder(kind, way, tmp_path):
    for name in ("project", "a,b:c"):
        (tmp_path / name).mkdir()
    (best := tmp_path / "a,b:c/best.pt").write_text("good")
    run(kind, tmp_path / "project", "sh", "-c", way, best)
    assert (best.read_text(), best.is_symlink()) == ("good", False)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_an_overlay_covers_other_mounts_and_the_script_sees_its_own_changes(tmp_path):
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as file:
        print("good", file=file, flush=True)
        done, changes = run("overlay", tmp_path, "sh", "-c", "echo more >> $0; cat $0", file.name)
        assert (done.stdout, Path(file.name).read_text(), changes.spared) == ("good\nmore\n", "good\n", [file.name])


def test_new_files_stay_but_for_checkpoints_saved_after_the_first_step(tmp_path):
    script = "mkdir -p cache/a step-9 empty; echo w > cache/a/yolo.pt; touch -t 200001010000 cache/a/yolo.pt; "
    script += "echo 1 > log.txt; ln -s log.txt link; echo w > cache/a/0.PT; echo w > last.ckpt; "
    script += "touch step-9/state.json step-9/model.bin"
    _, changes = run("overlay", tmp_path, "sh", "-c", script, first_step=1.5e9)
    kept = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert kept == {"cache", "cache/a", "cache/a/yolo.pt", "log.txt", "link"} and (tmp_path / "link").is_symlink()
    assert changes.dropped == [str(tmp_path / name) for name in ("cache/a/0.PT", "last.ckpt", "step-9")]


def test_the_log_of_a_killed_database_is_not_left_beside_the_real_one(tmp_path):
    with sqlite3.connect(tmp_path / "study.db") as study:
        study.executescript("pragma journal_mode=wal; create table trials(a); insert into trials values (1)")
    study.close()
    code = (
        "import os, sqlite3; c = sqlite3.connect('study.db'); c.execute('delete from trials'); c.commit(); os._exit(7)"
    )
    assert run("overlay", tmp_path, sys.executable, "-c", code)[0].returncode == 7
    assert sqlite3.connect(tmp_path / "study.db").execute("select * from trials").fetchall() == [(1,)]


def test_a_server_on_a_named_socket_can_still_be_reached(tmp_path):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/s")
        server.listen()
        code = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
        assert run("overlay", tmp_path, sys.executable, "-c", code, f"{folder}/s")[0].returncode == 0


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="only root can become another user")
def test_a_user_without_privileges_gets_an_overlay_too():
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    if not shutil.which("/usr/bin/python3") or subprocess.call([*as_nobody, "unshare", "-Urm", "true"]):
        pytest.skip("needs user namespaces and the system's Python")
    with tempfile.TemporaryDirectory() as name:
        project, scratch = Path(name, "project"), Path(name, "scratch")
        Path(name).chmod(0o755)
        project.mkdir(), scratch.mkdir(), (project / "best.pt").write_text("good")
        command = guards.Guard("overlay", [scratch], []).command(
            ["sh", "-c", "echo junk > best.pt; cat best.pt; id -u"]
        )
        command[:4] = ["/usr/bin/python3", "-I", "-S", shutil.copy(guards.confine.__file__, name)]
        for path in (project, project / "best.pt", scratch):
            os.chown(path, 65534, 65534)
        done = subprocess.run([*as_nobody, *command], cwd=project, capture_output=True, text=True)
        assert (done.stdout, (project / "best.pt").read_text()) == ("junk\n65534\n", "good"), done.stderr


def test_a_guard_that_does_not_hold_is_not_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(guards.Guard, "command", lambda guard, command: list(command))
    with pytest.raises(Unconfirmed, match="can't guard your files"):
        guards.choose_guard("auto", tmp_path)
    with pytest.raises(InputError, match="can't give the overlay guard"):
        guards.choose_guard("overlay", tmp_path)
    assert guards.choose_guard("off", tmp_path) == "off"
