"""What a release stored must open in every later one. Add a folder for a new format, and never edit an old one."""

import json
import shutil
from pathlib import Path

import pytest

from segtui.config.presets import load_preset
from segtui.config.resolve import options_of, resolve
from segtui.record.state.result import load_result
from segtui.record.storage.folder import RunFolder
from segtui.record.storage.output import OutputLines

FORMAT_1 = Path(__file__).parent / "formats/1"


def assert_holds(now, then, where="result"):
    """Later versions may add fields, and nothing else."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, f"{where}.{key}")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), where


@pytest.mark.parametrize("summaries", ["kept", "deleted"])
def test_a_run_of_format_1_opens_whole(tmp_path, summaries):
    """A command that logged a NaN, exited with 3, and ended well when resumed."""
    folder = RunFolder(shutil.copytree(FORMAT_1 / "run", tmp_path / "run"))
    for attempt in folder.attempts() if summaries == "deleted" else []:
        attempt.summary.unlink()
    result = load_result(folder)
    assert_holds(result, {**json.loads(folder.result_file.read_text()), "dir": str(folder.path)})
    assert (result["status"], result["attempts"], result["metrics"]["loss"]["count"]) == ("ok", 2, 18)
    assert options_of(folder.spec()).command == ["python", "train.py"]
    log = OutputLines(folder.attempts()[-1].output)
    log.poll()
    assert log.lines[-1] == "step 12"


def test_a_preset_of_format_1_means_what_it_did():
    spec = resolve(load_preset(str(FORMAT_1 / "preset.toml")), slurm=True)
    assert (spec.workload, spec.device, spec.repeats, spec.ranks, spec.fail_if_slower) == ("segment", "cpu", 2, 2, 0.05)
    assert (spec.options["data"], spec.options["conf"], spec.sweep) == (
        str(FORMAT_1),
        0.5,
        {"points_per_side": [8, 16]},
    )
    assert spec.limits == {"ram_bytes": 2e9, "gpu_bytes": 2**30, "time_s": 5400, "grace_s": 5}
    assert (spec.slurm["partition"], spec.slurm["time"]) == ("gpu", 28800)
