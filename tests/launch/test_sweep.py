"""Sweeps and `segtui compare`, with real processes. The job states its own speed, so load can't change a verdict."""

import json
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from segtui.launch import control
from segtui.launch.sweep import schedule
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import find_run, list_runs

JOB = """
import json, os, pathlib, sys, time

name = sys.argv[1]
with open("ledger", "a") as ledger:
    print(name, os.getpid(), file=ledger)
while pathlib.Path(f"hold-{name}").exists():
    time.sleep(0.02)
if pathlib.Path(f"break-{name}").exists():
    raise RuntimeError("it broke")
turn = len(open("ledger").readlines())
speed = {"base": 100, "slow": 80, "quick": 150}[name] + turn % 3 / 2
event = {"t": time.time(), "ev": "metrics", "items": speed, "seconds": 1, "values": {"loss": 0.5}}
pathlib.Path(os.environ["SEGTUI_ATTEMPT_DIR"], "job.jsonl").write_text(json.dumps(event) + "\\n")
"""


class Bench:
    def __init__(self, folder, segtui):
        self.folder, self._segtui = folder, segtui
        (folder / "job.py").write_text(JOB)

    def __call__(self, *arguments):
        return self._segtui(*arguments, cwd=self.folder)

    def sweep(self, names, *flags):
        commands = json.dumps([[sys.executable, "job.py", name] for name in names])
        (self.folder / "sweep.toml").write_text(f'workload = "command"\nrepeats = 3\n[sweep]\ncommand = {commands}\n')
        return self("--preset", "sweep.toml", *flags)

    def run(self, name, *flags):
        return self("run", "--json", *flags, "--", sys.executable, "job.py", name).json["id"]

    def ledger(self, column=0):
        ledger = self.folder / "ledger"
        return [line.split()[column] for line in ledger.read_text().splitlines()] if ledger.exists() else []

    def held_at(self, name, names, *flags):
        """A detached sweep that has come to its first run of `name`, which waits there."""
        (self.folder / f"hold-{name}").touch()
        sweep = find_run(self.sweep(names, "--detach", *flags).out.strip())
        wait_until(lambda: name in self.ledger())
        return sweep


@pytest.fixture
def bench(tmp_path, segtui):
    yield Bench(tmp_path, segtui)
    for run in list_runs():
        control.stop(run)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_order_alternates():
    assert [variant for variant, _ in schedule(3, 3)] == [0, 1, 2, 2, 1, 0, 0, 1, 2]


def test_a_sweep_runs_fresh_processes_in_turn_and_ends_in_verdicts(bench, tmp_path):
    done = bench.sweep(["base", "slow", "quick"], "--json")
    assert done.code == 0, done.out
    assert bench.ledger() == ["base", "slow", "quick", "quick", "slow", "base", "base", "slow", "quick"]
    assert len(set(bench.ledger(1))) == 9
    assert [(variant["options"]["command"][-1], len(variant["runs"])) for variant in done.json["variants"]] == [
        ("base", 3),
        ("slow", 3),
        ("quick", 3),
    ]
    rows = done.json["comparison"]["rows"]
    assert [row["verdict"] for row in rows] == [None, "slower", "faster"]
    assert rows[1]["low"] < rows[1]["ratio"] == pytest.approx(0.8, abs=0.01) and rows[1]["quality"]["value"] == 0.5
    assert "slower" in bench("show", "last").out

    # A CI job keeps the sweep's folder alone as its baseline.
    kept = shutil.copytree(done.json["dir"], tmp_path / "kept")
    control.remove(find_run(done.json["id"]))
    assert bench("compare", kept, "--json").json["rows"] == rows
    assert [bench("compare", kept, "--fail-if-slower", share).code for share in ("5%", "30%")] == [1, 0]


def test_the_gate_fails_a_sweep(bench):
    done = bench.sweep(["base", "slow"], "--repeats", "1", "--fail-if-slower", "5%")
    assert done.code == 1 and "longer than" in done.out and "only one process" in done.out


def test_a_failed_variant_leaves_the_rest_and_a_resume_retries_only_it(bench, tmp_path):
    (tmp_path / "break-slow").touch()
    done = bench.sweep(["base", "slow", "quick"], "--repeats", "1", "--json")
    assert done.code == 1 and "it broke" in done.json["cause"]["message"]
    assert [row["status"] for row in done.json["comparison"]["rows"]] == ["ok", "failed", "ok"]
    (tmp_path / "break-slow").unlink()
    assert bench("resume", "--yes", "last").code == 0
    assert bench.ledger() == ["base", "slow", "quick", "slow"]


def test_the_table_fills_in_and_a_stopped_sweep_resumes_where_it_was(bench, tmp_path):
    sweep = bench.held_at("slow", ["base", "slow"], "--repeats", "2")
    wait_until(lambda: read_run(sweep).info["comparison"]["rows"][1]["status"] == "running")
    state = read_run(sweep)
    assert (state.progress.done, state.progress.total) == (1, 4)
    assert [row["processes"] for row in state.info["comparison"]["rows"]] == [1, 0]
    assert control.stop(sweep).status == "stopped"
    assert not any(read_run(run).live for run in list_runs())
    (tmp_path / "hold-slow").unlink()
    done = bench("resume", "--yes", sweep.id, "--json")
    assert done.code == 0 and [row["processes"] for row in done.json["comparison"]["rows"]] == [2, 2]
    assert bench.ledger() == ["base", "slow", "slow", "slow", "base"]


def test_a_run_that_outlives_a_killed_driver_is_taken_over_and_not_repeated(bench, tmp_path):
    sweep = bench.held_at("slow", ["base", "slow"], "--repeats", "1")
    read_run(sweep).ranks[0].attempt.supervisor.signal(signal.SIGKILL)
    wait_until(lambda: read_run(sweep).status == "lost")
    control.resume(sweep)
    wait_until(lambda: read_run(sweep).status == "running")
    (tmp_path / "hold-slow").unlink()
    wait_until(lambda: not read_run(sweep).live)
    assert (read_run(sweep).status, bench.ledger()) == ("ok", ["base", "slow"])


def test_a_variant_that_can_no_longer_start_leaves_the_rest(bench, tmp_path):
    (tmp_path / "gone").mkdir()
    (tmp_path / "hold-base").touch()
    command = ("--", sys.executable, tmp_path / "job.py", "base")
    sweep = find_run(bench("run", "--sweep", "cwd=.,gone,.", "--repeats", "1", "--detach", *command).out.strip())
    (tmp_path / "gone").rmdir()
    (tmp_path / "hold-base").unlink()
    wait_until(lambda: not read_run(sweep).live)
    rows = read_run(sweep).info["comparison"]["rows"]
    assert [row["status"] for row in rows] == ["ok", "failed", "ok"] and "gone" in rows[1]["cause"]["message"]


def test_a_silent_command_is_compared_with_a_talkative_one_by_duration(bench):
    scripts = ("true", "echo '50%|#| 1/2 [00:01<00:01, 3.00it/s]'")
    runs = [bench("run", "--json", "--", "sh", "-c", script).json for script in scripts]
    comparison = bench("compare", "--json", *(run["id"] for run in runs)).json
    assert [run["results"]["items_per_s"] for run in runs] == [None, pytest.approx(3)]
    assert (comparison["speed"]["name"], comparison["rows"][0]["label"]) == ("duration_s", "command=sh -c true")


def test_commands_that_report_no_speed_are_compared_by_duration(bench):
    comparison = bench("run", "--sweep", "cwd=.,..", "--repeats", "1", "--json", "--", "sleep", "0.1").json[
        "comparison"
    ]
    assert comparison["speed"] == {"name": "duration_s", "higher_is_faster": False, "unit": None}
    assert comparison["rows"][1]["ratio"] > 0 and "whole durations" in " ".join(comparison["notes"])


def test_a_missing_device_is_one_failed_variant_and_is_tried_once(bench):
    steps = Path(__file__).parent.parent / "workloads" / "step_probe" / "steps.py"
    target = f"target={steps}:linear"
    done = bench(
        "--preset", "lowlight-probe", "--set", target, "--sweep", "device=cuda:99,cpu", "--repeats", "2", "--json"
    )
    missing, cpu = done.json["comparison"]["rows"]
    assert (done.code, missing["status"], len(missing["runs"])) == (1, "unavailable", 1)
    assert (cpu["status"], cpu["processes"]) == ("ok", 2) and cpu["figures"]["estimate_s"] > 0


def test_compare_takes_alike_runs_as_repeats_unless_nothing_else_differs(bench):
    base, slow = ([bench.run(name) for _ in range(2)] for name in ("base", "slow"))

    def processes(*arguments):
        return [row["processes"] for row in bench("compare", "--json", *arguments).json["rows"]]

    assert processes(base[0], slow[0], base[1], slow[1]) == [2, 2]
    assert processes(*base, *slow, "--separate") == [1, 1, 1, 1]
    assert processes(*base) == [1, 1]
    for arguments, words in (
        ((base[0], base[0]), "nothing to compare"),
        ((*base, "--fail-if-slower", "5"), "such as 5%"),
    ):
        done = bench("compare", *arguments)
        assert done.code == 2 and words in done.err
