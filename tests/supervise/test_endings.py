"""Runs that end awkwardly: with no supervisor, beside a killed cgroup, across a clock step, or far from the reader."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest

from segtui.errors import InputError
from segtui.launch import control
from segtui.record.events.writer import EventWriter
from segtui.record.state import reader
from segtui.record.state.attempt import Outcome
from segtui.record.state.reader import AttemptReader, RunReader, read_run
from segtui.record.storage import identity
from segtui.record.storage.folder import create_run
from segtui.record.storage.identity import Identity
from segtui.record.storage.spec import Spec
from segtui.supervise import supervisor
from segtui.supervise.cause.diagnosis import Evidence
from segtui.supervise.evidence import EvidenceCollector
from segtui.system.memory import Cgroup
from tests.runs import ended, output, start_command, state_when, until

DEAD = replace(Identity.of(os.getpid()), started="never")


def write(path, *events):
    writer = EventWriter(path)
    for kind, fields in events:
        writer.emit(kind, **fields)
    writer.close()


def abandoned(*job_events, seen=(), who=DEAD, workload="finetune", **spec):
    """A run whose supervisor and job are both gone, and whose supervisor recorded no end."""
    folder = create_run(Spec(workload, **spec))
    attempt = folder.claim_attempt(0)
    write(attempt.events, ("start", {"supervisor": asdict(who), "job": asdict(who)}), *seen)
    write(attempt.path / "job.jsonl", *job_events)
    return folder


OK = ("end", {"status": "ok", "exit_code": 0})


def test_a_job_that_recorded_its_own_success_is_done_and_is_not_run_again():
    folder = abandoned(("info", {"results": {"steps": 90}}), OK)
    state = read_run(folder)
    assert (state.status, state.exit_code, state.results) == ("ok", 0, {"steps": 90})
    assert "supervisor died" in state.warnings[0]
    with pytest.raises(InputError, match="ended well"):
        control.resume(folder)
    assert supervisor.main(str(folder.path), "0", "0") == 0  # as after a requeue
    assert len(folder.attempts()) == 1


@pytest.mark.parametrize(
    ("events", "spec", "status", "kind"),
    [
        ([("check", {"name": "x", "passed": False}), OK], {}, "failed", "check"),
        ([("metrics", {"values": {"loss": "NaN"}}), OK], {}, "failed", "non-finite-loss"),
        ([("end", {"status": "failed", "cause": {"kind": "gpu-oom"}})], {}, "failed", "gpu-oom"),
        ([OK], {"judge": "plugin:judge"}, "lost", "lost"),
        ([("end", {})], {"workload": "command"}, "lost", "lost"),
    ],
)
def test_without_a_supervisor_nothing_else_is_ok(events, spec, status, kind):
    state = read_run(abandoned(*events, **spec))
    assert (state.status, state.cause.kind) == (status, kind)


def test_resume_is_said_to_start_a_plain_script_again():
    assert "from the beginning" in read_run(abandoned(workload="command")).cause.advice
    assert "continues it" in read_run(abandoned()).cause.advice


def test_a_run_lost_with_its_whole_cgroup_is_explained(tmp_path):
    def said(ram):
        return read_run(abandoned(seen=[("sample", {"ram_bytes": ram, "ram_limit_bytes": 4e9})])).cause.message

    assert "for want of RAM" in said(3.9e9)
    assert "RAM" not in said(1e9)

    (tmp_path / "memory.oom.group").write_text("1\n")
    (tmp_path / "memory.events").write_text("oom_kill 2\n")
    folder = abandoned()
    writer = EventWriter(folder.attempts()[0].events)
    collector = EvidenceCollector(Cgroup((tmp_path,)), tmp_path, writer)
    writer.flush()
    assert "memory.oom.group" in read_run(folder).cause.advice
    (tmp_path / "memory.events").write_text("oom_kill 3\n")
    collector.poll(time.monotonic())
    writer.close()
    assert "out-of-memory kills had just risen" in read_run(folder).cause.message


def test_a_run_lost_in_a_reboot_says_so(monkeypatch):
    monkeypatch.setattr("segtui.record.state.liveness.SILENCE_S", -1)
    assert "restarted" in read_run(abandoned(who=replace(DEAD, boot="another"))).cause.message


@pytest.mark.parametrize(
    ("signalled", "evidence", "status", "kind"),
    [
        (signal.SIGTERM, Evidence(-9, oom_kills=1), "failed", "oom-kill"),
        (signal.SIGTERM, Evidence(0, oom_kills=1), "failed", "oom-kill"),
        (signal.SIGTERM, Evidence(130, reported=Outcome("stopped"), oom_kills=1), "failed", "oom-kill"),
        (None, Evidence(-15, oom_kills=1), "failed", "oom-kill"),
        (signal.SIGTERM, Evidence(-15), "stopped", "stopped"),
        ("request", Evidence(-15, oom_kills=1), "stopped", "stopped"),
        ("request", Evidence(0, reported=Outcome("ok")), "ok", None),
        (signal.SIGTERM, Evidence(-15, reported=Outcome("ok"), oom_kills=1), "ok", None),
        (None, Evidence(-11, reported=Outcome("ok")), "ok", None),
    ],
)
def test_a_stop_hides_neither_an_oom_kill_nor_finished_work(monkeypatch, signalled, evidence, status, kind):
    folder = create_run(Spec("finetune"))
    if signalled == "request":
        folder.stop_file.touch()
    monkeypatch.setattr(
        supervisor, "Signals", lambda: SimpleNamespace(stop=None if signalled == "request" else signalled)
    )
    watching = supervisor.Supervisor(folder, folder.claim_attempt(0), 0)
    outcome = watching._conclude(evidence, watching._stop_request())
    assert (outcome.status, outcome.cause and outcome.cause.kind) == (status, kind)


@pytest.mark.parametrize("arrived", [None, 0, 20])
def test_a_reader_waits_for_the_jobs_last_events_when_they_arrive_after_the_end(monkeypatch, arrived):
    folder = abandoned(("info", {"results": {"miou": 0.7}}), OK)
    attempt = folder.attempts()[0]
    theirs = AttemptReader(attempt)
    theirs.poll()
    write(attempt.events, ("end", {"status": "ok", "files": theirs.sizes()}))
    job = attempt.path / "job.jsonl"
    whole = job.read_bytes()
    job.unlink() if arrived is None else job.write_bytes(whole[:arrived])
    far = RunReader(folder)
    assert far.poll().status == "running"
    with monkeypatch.context() as patched:
        patched.setattr(reader, "SILENCE_S", -1)
        assert "may be missing" in far.poll().warnings[0]
    job.write_bytes(whole)
    state = far.poll()
    assert (state.status, state.results, state.warnings) == ("ok", {"miou": 0.7}, [])


def test_background_processes_get_the_grace_period_and_those_that_outlast_it_are_named(tmp_path):
    saved = ended(start_command("sh", "-c", 'setsid sh -c "sleep 0.7; touch $0" &', tmp_path / "saved", grace="60s"))
    assert (saved.status, saved.warnings, (tmp_path / "saved").exists()) == ("ok", [], True)
    state = ended(start_command("sh", "-c", "sleep 99 & echo $!", grace="1s"))
    assert state.status == "ok"
    assert f"had to be ended: sleep (PID {output(state.folder).strip()})" in state.warnings[0]


@pytest.fixture
def set_clock(tmp_path, monkeypatch):
    """Steps the wall clock of the processes that the test starts."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\nreal = time.time\n"
        f"time.time = lambda: real() + int(os.readlink({str(tmp_path / 'offset')!r}))"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]))

    def step(seconds):
        (tmp_path / "next").symlink_to(str(seconds))
        (tmp_path / "next").replace(tmp_path / "offset")

    step(0)
    return step


def test_a_clock_that_jumps_ahead_trips_no_limit_and_adds_no_time(set_clock, tmp_path):
    script = 'until test -e "$0"; do sleep 0.1; done; "$1" -c "import segtui; segtui.log(loss=1)"'
    folder = start_command("sh", "-c", script, tmp_path / "end", sys.executable, max_time="30m")
    state_when(folder, lambda state: state.started)
    set_clock(3600)
    state_when(folder, lambda state: state.ranks[0].attempt.lag_s > 3000)
    (tmp_path / "end").touch()
    state = ended(folder)
    assert (state.status, state.warnings) == ("ok", [])
    assert state.series("loss").points()[0].t - state.started < state.duration_s < 600


def test_a_clock_that_jumps_back_lifts_no_limit_and_a_resume_still_comes_later(set_clock):
    folder = start_command("sleep", 600, max_time="1s")
    until(lambda: read_run(folder).started)
    set_clock(-3600)
    assert ended(folder).cause.kind == "limit"
    control.resume(folder)
    assert 2 <= ended(folder).duration_s < 600


def test_a_run_whose_launcher_died_before_its_first_attempt_is_lost_at_once():
    assert read_run(create_run(Spec("command"), starter=Identity.of(os.getpid()))).status == "queued"
    folder = create_run(Spec("command"), starter=DEAD)
    assert read_run(folder).cause.message == "It never started."
    assert control.remove(folder) == [folder.id]


def test_without_proc_a_process_is_known_with_no_fork(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        identity.this_boot()
        monkeypatch.setattr(identity, "HAS_PROC", False)
        monkeypatch.setattr(subprocess, "run", None)
        known = Identity.of(child.pid)
        assert known.alive()
        assert not replace(known, started="Thu Jan  1 00:00:00 1960").alive()
        child.kill()
        until(lambda: not known.alive())  # a zombie, until it is waited for
    assert Identity.of(child.pid) is None


def test_a_training_that_was_left_in_the_background_and_cut_short_is_not_ok(tmp_path):
    code = "import pathlib, sys, time, torch\nfor step in range(999):\n time.sleep(0.1); pathlib.Path(sys.argv[1]"
    code += " + '.' * (step < 20)).touch(); torch.ones(1, requires_grad=True).sum().backward()"
    line = '"$0" -c "$1" "$2" & until test -e "$2"; do sleep 0.1; done'
    state = ended(start_command("sh", "-c", line, sys.executable, code, tmp_path / "going", grace="1s"))
    assert (state.status, state.cause.kind) == ("failed", "limit") and "`wait`" in state.cause.advice
