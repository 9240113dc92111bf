import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest

from segtui.record.storage.folder import find_run, list_runs
from segtui.system.machine import devices
from tests.runs import ended, start_command, state_when, until

NO_CUDA = pytest.mark.skipif(any(d.available and "cuda" in d.name for d in devices()), reason="there is a GPU")


def test_json_is_all_of_stdout_and_show_agrees(segtui):
    done = segtui("run", "--json", "--name", "my job", "--", "sh", "-c", "echo loss=0.9; sleep 0.3; echo loss=0.3")
    result = done.json
    assert (done.code, result["status"], result["cause"], result["peak"]["gpu_bytes"]) == (0, "ok", None, None)
    assert (result["metrics"]["loss"]["first"], result["metrics"]["loss"]["last"]) == (0.9, 0.3)
    assert "loss=0.9" in done.err
    for name in (result["id"], result["id"][:4], "last", result["dir"]):
        assert segtui("show", name, "--json").json == result
    assert segtui("list", "--json").json == [result]
    assert segtui("logs", "last").out == "loss=0.9\nloss=0.3\n"


@pytest.mark.parametrize(("script", "code"), [("exit 0", 0), ("exit 42", 42), ("kill -TERM $$", 143)])
def test_run_returns_the_commands_own_code(segtui, script, code):
    assert segtui("run", "--", "sh", "-c", script).code == code


def test_a_preset_can_hold_a_command_and_then_has_the_usual_codes(segtui, tmp_path):
    (tmp_path / "job.toml").write_text('workload = "command"\n[options]\ncommand = "pwd; exit 42"\ncwd = "."\n')
    done = segtui("--preset", tmp_path / "job.toml")
    assert done.code == 1
    assert f"{tmp_path}\n" in done.err


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--preset", "quickstart", "--set", "epoch=3"], 2, 'Did you mean "epochs"?'),
        (["--preset", "quikstart"], 2, 'Did you mean "quickstart"?'),
        (["--preset", "broken.toml"], 2, "broken.toml is not valid TOML"),
        (["--preset", "sam2-finetune", "--set", "data=nowhere"], 2, "nowhere does not exist"),
        (["--preset", "quickstart", "--set", "epochs"], 2, "KEY=VALUE"),
        (["--preset", "quickstart", "--max-ram", "2GX"], 2, "is not a size"),
        (["--preset", "quickstart", "--screenshot", "mine.png"], 2, "--force replaces it"),
        (["--preset", "quickstart", "--screenshot", "out.jpg"], 2, "must end in .png or .svg"),
        (["--preset", "quickstart", "--tui"], 2, "needs a terminal"),
        (["--presett", "quickstart"], 2, "--preset"),
        (["lst"], 2, 'Did you mean "list"?'),
        (["quickstart"], 2, "segtui --preset quickstart"),
        (["run", "--preset", "quickstart"], 2, "name no command"),
        (["--preset", "quickstart", "epochs=3"], 2, "--set KEY=VALUE"),
        (["--preset", "quickstart", "--epochs", "3"], 2, "--set epochs=VALUE"),
        (["--preset", "quickstart", "--screenshot", "~no-such-user/out.png"], 2, "is not a folder"),
        (["--device", "cpu"], 2, "needs --preset"),
        ([], 2, "needs a terminal"),
        (["run", "--", "no-such-program"], 2, "not a program that can be run"),
        (["run", "--", "python train.py"], 2, "Leave out the quotes"),
        (["run", "--pattern", "(", "--", "true"], 2, "not a regular expression"),
        (["show", "nothing"], 2, 'no run "nothing"'),
        (["attach"], 2, "no runs"),
        (["watch", "99999999"], 2, "no running process"),
        pytest.param(["run", "--device", "cuda", "--", "true"], 3, "cuda is not available", marks=NO_CUDA),
    ],
)
def test_bad_usage_gets_one_message_and_leaves_no_run(segtui, tmp_path, arguments, code, message):
    (tmp_path / "broken.toml").write_text("workload = \n")
    (tmp_path / "mine.png").write_text("mine")
    done = segtui(*arguments, cwd=tmp_path)
    assert (done.code, done.out, done.err.count("\n"), list_runs()) == (code, "", 1, [])
    assert message in done.err
    assert (tmp_path / "mine.png").read_text() == "mine"


def test_a_deleted_current_folder_is_named(tmp_path):
    script = 'mkdir gone; cd gone; rmdir ../gone; "$0" -m segtui run -- true'
    done = subprocess.run(["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "current folder has been deleted" in done.stderr) == (2, True)


def test_an_interactive_shell_in_a_step_of_several_tasks_is_not_one_of_their_ranks():
    step = {**os.environ, "SLURM_JOB_ID": "9", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    ends = pty.openpty()
    command = [sys.executable, "-m", "segtui", "run", "--json", "--", "true"]
    done = subprocess.run(command, stdin=ends[1], env=step, capture_output=True, timeout=90)
    for end in ends:
        os.close(end)
    assert (json.loads(done.stdout)["ranks"], done.returncode) == (1, 0)


def test_an_error_is_a_json_document_too(segtui):
    done = segtui("--preset", "nothing", "--json")
    assert (done.code, done.json["status"], done.json["cause"]["kind"]) == (2, "failed", "bad-input")


@NO_CUDA
def test_a_named_device_is_never_swapped(segtui):
    done = segtui("--preset", "quickstart", "--device", "cuda", "--json")
    assert (done.code, done.json["status"], done.json["device"]) == (3, "unavailable", "cuda")
    assert "cuda is not available" in done.json["cause"]["message"]
    assert "Traceback" not in done.err


def test_ctrl_c_stops_a_headless_run():
    script = "trap 'echo saved; exit' TERM; echo going; sleep 99 & wait"
    command = [sys.executable, "-m", "segtui", "run", "--json", "--", "sh", "-c", script]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background shell ignores it)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as viewer:
        until(lambda: viewer.stderr.readline() == "going\n")
        viewer.send_signal(signal.SIGINT)
        out, err = viewer.communicate(timeout=60)
    assert (json.loads(out)["status"], err.splitlines()[-1]) == ("stopped", "saved")
    assert viewer.returncode == 130


def test_detach_stop_resume_and_rm(segtui, tmp_path):
    script = "echo loss=1; test -e again || sleep 99"
    run_id = segtui("run", "--detach", "--", "sh", "-c", script, cwd=tmp_path).out.strip()
    folder = find_run(run_id)
    state_when(folder, lambda state: state.series("loss"))
    for refused in ("rm", "resume"):
        assert "still running" in segtui(refused, "--yes", run_id).err
    assert segtui("stop", run_id).out == f"{run_id}: stopped\n"
    (tmp_path / "again").touch()
    result = segtui("resume", "--yes", run_id, "--json").json
    assert (result["status"], result["attempts"], result["metrics"]["loss"]["count"]) == ("ok", 2, 2)
    until(folder.result_file.exists)
    assert segtui("rm", "--yes", run_id).code == 0
    assert list_runs() == []


def test_rm_refuses_a_folder_that_is_no_run(segtui, tmp_path):
    (tmp_path / "spec.json").write_text('{"mine": true}')
    assert segtui("rm", "--yes", tmp_path).code == 2
    assert (tmp_path / "spec.json").exists()


def test_logs_follows_to_the_end_and_disarms_escapes(segtui):
    folder = start_command("sh", "-c", r"printf 'a\033]0;title\007\n'; sleep 1; printf b")
    assert segtui("logs", "-f", folder.id).out == "a\nb\n"


def test_watch_records_a_process_and_stop_leaves_it_alone(segtui):
    with subprocess.Popen(["sh", "-c", "cat; :"], stdin=subprocess.PIPE) as process:
        first, second = (find_run(segtui("watch", process.pid, "--detach").out.strip()) for _ in range(2))
        state_when(first, lambda state: len(state.sample.get("processes", [])) == 2)
        state_when(second, lambda state: state.sample)
        assert segtui("stop", first.id).code == 0
        assert process.poll() is None
    state = ended(second)
    assert (state.status, state.exit_code) == ("ok", None)
    assert "exit code" in state.warnings[0]


def test_a_damaged_or_newer_run_does_not_hide_the_others(segtui):
    good = ended(start_command("true")).folder
    until(good.result_file.exists)
    for name, text in (("damaged", "{"), ("newer", '{"format": 2, "workload": "x"}')):
        (shutil.copytree(good.path, good.path.with_name(name)) / "spec.json").write_text(text)
    done = segtui("list")
    assert (done.code, good.id in done.out) == (0, True)
    assert "Upgrade segtui" in done.err
    assert "missing or damaged" in done.err


def test_completion_offers_presets_and_runs(segtui):
    run_id = ended(start_command("true")).id
    assert "_SEGTUI_COMPLETE" in segtui("completion", "bash").out
    offers = {"--preset quick": "quickstart", "--preset quickstart --set ep": "epochs", f"show {run_id[:2]}": run_id}
    for words, offer in offers.items():
        line = {"COMP_WORDS": f"segtui {words}", "COMP_CWORD": str(len(words.split()))}
        done = segtui(env={"_SEGTUI_COMPLETE": "bash_complete", **line})
        assert done.out == f"plain,{offer}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["list"]])
def test_quick_commands_import_nothing_slow(segtui, arguments):
    ended(start_command("true"))
    imported = {
        line.split("|")[-1].strip()
        for line in segtui(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).err.splitlines()
    }
    assert "click" in imported
    assert not imported & {"torch", "textual", "rich", "pydantic", "numpy", "scipy"}


def test_doctor(segtui):
    from segtui.report.doctor import doctor_text

    findings = segtui("doctor", "--json").json
    assert findings["torch"]["auto"].split(":")[0] in ("cpu", "cuda", "mps")
    assert findings["memory"]["ram_limit_bytes"] >= findings["memory"]["ram_free_bytes"] > 0
    assert findings["versions"]["torch"] in doctor_text(findings)


def test_presets_say_why_they_cannot_run_here(segtui, tmp_path):
    def reasons(token):
        listed = segtui("presets", "--json", env={"HF_HOME": str(tmp_path), "HF_TOKEN": token}).json
        return {entry["name"]: entry["why_not"] for entry in listed}

    anonymous = reasons("")
    assert (anonymous["quickstart"], anonymous["segment"]) == (None, "needs data")
    assert anonymous["sam2-finetune"] == "needs data"
    assert "gated" in anonymous["sam3-track"]
    assert reasons("hf_example")["sam3-track"] is None
