import os
import signal

from segtui.record.state.reader import read_run
from segtui.record.storage.folder import RunFolder
from tests.runs import ended, until


def test_a_killed_run_resumes_where_it_was_saved(segtui, home, tiny, cells):
    settings = [f"--set=model={tiny}", f"--set=data={cells}", "--set=epochs=15"]
    run_id = segtui("--preset", "sam2-finetune", "--device", "cpu", "--detach", *settings).out.strip()
    folder = RunFolder(home / "runs" / run_id)
    until((folder.artifacts / "resume.pt").exists, 240, every=0.01)
    os.kill(read_run(folder).attempts[0].job.pid, signal.SIGKILL)
    ended(folder)

    resumed = segtui("resume", run_id, "--json")
    assert (resumed.code, resumed.json["status"], resumed.json["results"]["steps"]) == (0, "ok", 120)
    assert "resuming after step" in segtui("logs", run_id).out


def test_a_model_that_cannot_be_downloaded_is_one_message_and_exit_code_3(segtui, cells):
    arguments = ["--preset", "sam2-finetune", f"--set=data={cells}", "--set=model=someone/not-cached", "--json"]
    done = segtui(*arguments, env={"HF_HUB_OFFLINE": "1"})
    assert (done.code, done.json["status"]) == (3, "unavailable")
    assert '"someone/not-cached" cannot be downloaded' in done.json["cause"]["message"]
    assert "Traceback" not in done.err
