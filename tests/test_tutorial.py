"""The tutorial's commands, in order, with a tiny encoder in place of the real one."""

import re
import shlex
from pathlib import Path

from tests.manual import assert_results_are_as_described
from tests.tiny_semantic import save_tiny_dino

PAGE = Path(__file__).parent.parent / "docs/tutorial.md"


def test_the_tutorial_runs_and_finds_the_wrong_label(segtui, tmp_path):
    tiny = f"model={save_tiny_dino(tmp_path / 'tiny')}"
    quick = ["--set", tiny, "--set", "epochs=4", "--set", "crop=48", "--set", "scale=0.5"]
    workloads = {"check-data": ["--json"], "train": [*quick, "--json"], "predict": ["--json"], "evaluate": ["--json"]}
    changes = {**workloads, "review": None}  # the review needs a terminal
    done = {}
    for line in re.findall(r"^segtui (.*)", PAGE.read_text(), re.M):
        words = shlex.split(line)
        if (more := changes.get(words[0], [])) is not None:
            done[words[0]] = segtui(*words, *more, cwd=tmp_path)
    assert {name: run.code for name, run in done.items()} == dict.fromkeys(done, 0)
    results = done["evaluate"].json["results"]
    assert [each["name"] for each in results["per_class"]] == ["soil", "crop", "weed"]
    assert "val-04" in results["worst"][0]["image"]
    assert len(list((tmp_path / "masks").glob("new-*.png"))) == 6
    assert "val-04" in (tmp_path / "report.html").read_text()
    for name in workloads:
        assert_results_are_as_described(name, done[name].json["results"])


def test_sample_data_keeps_what_a_folder_holds(segtui, tmp_path):
    (tmp_path / "field").mkdir()
    (tmp_path / "field/mine.txt").touch()
    assert segtui("sample-data", tmp_path / "field").code == 2
    assert [path.name for path in (tmp_path / "field").iterdir()] == ["mine.txt"]
