"""`--on-end`, with real supervisors and no dashboard."""

import json
import os
from dataclasses import asdict

from segtui.config.presets import Preset
from segtui.config.resolve import preset_of, resolve
from segtui.launch import control
from segtui.launch.start import start_run
from segtui.record.events.writer import EventWriter
from segtui.record.storage.folder import create_run
from segtui.record.storage.identity import Identity
from segtui.record.storage.spec import Spec
from segtui.supervise.on_end import run_on_end
from tests.runs import until

KEEP = "cat >> told"


def told(folder):
    path = folder / "told"
    return [json.loads(line) for line in path.read_text().splitlines(True) if line[-1] == "\n"] if path.exists() else []


def test_the_command_gets_the_result_and_text_from_the_job_stays_text(segtui, tmp_path):
    command = f'sleep 0.5; {KEEP}; echo "$SEGTUI_ID $SEGTUI_STATUS: $SEGTUI_MESSAGE"; exit 4'
    failing = "echo 'Traceback (most recent call last):'; echo 'ValueError: $(touch planted)'; exit 7"
    done = segtui("run", "--json", "--on-end", command, "--", "sh", "-c", failing, cwd=tmp_path)
    (result,) = told(tmp_path)  # already there when the command line returns
    assert (done.code, result["id"], result["status"], result["exit_code"]) == (7, done.json["id"], "failed", 7)
    (warning,) = done.json["warnings"]
    assert warning.startswith("The --on-end command exited with 4.")
    log = (tmp_path / result["dir"] / "on-end-1.log").read_text()
    assert log.startswith(f"{result['id']} failed: ") and "$(touch planted)" in log
    assert not (tmp_path / "planted").exists()


def test_a_sweep_tells_once_with_its_comparison(segtui, tmp_path):
    segtui("run", "--sweep", "n=1,2", "--repeats", 1, "--on-end", KEEP, "--", "echo", "{n}", cwd=tmp_path)
    (result,) = told(tmp_path)
    assert (result["status"], len(result["comparison"]["rows"])) == ("ok", 2)


def test_a_resumed_run_tells_again_and_a_typed_secret_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHAT_TOKEN", "0123456789abcdef")
    values = {"workload": "command", "options.command": ["false"], "on_end": f"echo '0123456789abcdef' > key; {KEEP}"}
    folder = start_run(resolve(Preset("test").override(values)))
    until(lambda: told(tmp_path))
    control.resume(folder)
    assert [result["attempts"] for result in until(lambda: told(tmp_path)[1:] and told(tmp_path))] == [1, 2]
    assert (tmp_path / "key").read_text() == "0123456789abcdef\n"
    assert "0123456789abcdef" not in folder.spec_file.read_text()
    assert preset_of(folder.spec()).values["on_end"] == values["on_end"]


def test_of_several_ranks_only_the_last_tells_even_while_slurm_still_holds_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr("segtui.record.state.liveness.SlurmQueue.holds", lambda self, job: True)
    folder = create_run(Spec("segment", ranks=2, on_end=KEEP, cwd=str(tmp_path)))
    folder.slurm_file.write_text('{"job": "7"}')
    attempts = [folder.claim_attempt(rank) for rank in range(2)]
    writers = [EventWriter(attempt.events) for attempt in attempts]
    for writer in writers:
        writer.emit("start", supervisor=asdict(Identity.of(os.getpid())))
        writer.flush()
    counts = []
    for writer, attempt in [*zip(writers, attempts, strict=True)] * 2:
        writer.emit("end", status="stopped", cause={"kind": "preempted", "message": "Its time ran out."})
        writer.close()
        run_on_end(folder, attempt)
        counts.append(len(told(tmp_path)))
    assert (counts, told(tmp_path)[0]["status"]) == ([0, 1, 1, 1], "stopped")
