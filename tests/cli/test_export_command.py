import csv
import sys

import pytest
from PIL import Image


@pytest.fixture
def run(segtui):
    script = "import segtui; segtui.log(loss=0.25)"
    return lambda: segtui("run", "--json", "--", sys.executable, "-c", script).json["id"]


def test_every_format_is_written_from_a_real_run_with_no_terminal(segtui, run, tmp_path):
    run_id = run()
    for name in ("a.png", "a.svg", "a.html", "é b/a.MD", "a.csv", "a.json"):
        done = segtui("export", "last", "-o", name, cwd=tmp_path)
        assert (done.code, done.out.strip(), done.err) == (0, name, "")
        assert name == "a.png" or run_id in (tmp_path / name).read_text(encoding="utf-8")
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [row["value"] for row in rows if row["metric"] == "loss"] == ["0.25"]
    assert segtui("export", run_id, run(), "-o", tmp_path / "wide.png", "--size", "160 X 36").code == 0
    usual, wide = (Image.open(tmp_path / name).size for name in ("a.png", "wide.png"))
    assert wide[0] > usual[0] and wide[1] == usual[1]


def test_an_existing_file_needs_force(segtui, run, tmp_path):
    run()
    for path in (tmp_path / "a.md", tmp_path / "a.svg"):
        path.write_text("mine")
        refused = segtui("export", "last", "-o", path)
        assert (refused.code, path.read_text()) == (2, "mine")
        assert "--force" in refused.err
        assert segtui("export", "last", "-o", path, "--force").code == 0
        assert path.read_text(encoding="utf-8") != "mine"


def test_bad_usage_gets_one_line_and_writes_nothing(segtui, run, tmp_path):
    run()
    (tmp_path / "folder.md").mkdir()
    for arguments, message in [
        (["last", "-o", "a.pdf"], ".csv or .json"),
        (["last", "-o", "folder.md", "--force"], "is a folder"),
        (["last", "-o", "a.png", "--size", "big"], "120x36"),
        (["last", "-o", "a.png", "--size", "1920x1080"], "out of range"),
        (["last", "-o", "a.csv", "--size", "120x36"], "--size is for"),
        (["nothing", "-o", "a.md"], "no run"),
    ]:
        done = segtui("export", *arguments, cwd=tmp_path)
        assert (done.code, done.err.count("\n")) == (2, 1)
        assert message in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["folder.md"]
