import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from segtui.cli.main import cli
from segtui.errors import InputError
from segtui.record.storage.folder import RunFolder, create_run
from segtui.record.storage.spec import Spec
from segtui.review.colours import ERROR_COLOURS
from segtui.review.flags import Flags
from segtui.review.index import read_review
from segtui.review.maps import Maps
from segtui.review.photo import Photo
from tests.tui.recorded import finished_run
from tests.tui.reviewed import reviewed_run, scenes

# Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
BLINDNESS = {
    "red": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "green": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "blue": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def run(tmp_path):
    return reviewed_run(tmp_path / "photos")


def test_a_review_of_format_1_opens_whole(tmp_path):
    run = RunFolder(shutil.copytree(Path(__file__).parents[1] / "formats/1/reviewed", tmp_path / "run"))
    review = read_review(run.artifacts)
    assert [entry.name for entry in review.images] == ["bad", "fair", "good"]
    for entry in review.images:
        stored = Maps(review, entry).sample(*map(np.arange, entry.shape))
        np.testing.assert_array_equal(stored, scenes()[entry.name])
    bad = review.images[0]
    assert (bad.ious[1:], bad.region, bad.rank) == ([(1, 0.5854), (2, 0.6667)], (20, 20, 20, 60), 1)
    photo = Photo(review, bad, None).crop((0, 0, 120, 160), (160, 120))
    assert photo.getpixel((60, 90)) == pytest.approx((60, 90, 77), abs=3)
    assert (review.classes[2].name, review.background, Flags(run).read()) == ("stem", 0, {"bad"})


def test_the_last_run_to_review_is_not_the_worker_that_labelling_started(run):
    Flags(run).set("bad", True)
    create_run(Spec("label"))
    assert command("flags").split() == ["bad"]


def test_the_latest_word_of_any_viewer_holds_and_is_listed_in_each_format(run, tmp_path):
    first, second = Flags(run), Flags(run)
    for name in ("good", "fair", "bad", "=gone()"):
        first.set(name, True)
    second.read()
    second.set("fair", False)
    assert command("flags", run.id).split() == ["bad", "good", "=gone()"]
    assert json.loads(command("flags", run.id, "--json"))[0]["note"] == "Suspect: half a leaf"
    for name in ("list.txt", "list.csv"):
        command("flags", run.id, "-o", tmp_path / name)
    assert (tmp_path / "list.txt").read_text().splitlines()[0] == str(tmp_path / "photos/bad.png")
    assert "\n'=gone()," in (tmp_path / "list.csv").read_text()
    with pytest.raises(InputError, match="exists"):
        command("flags", run.id, "-o", tmp_path / "list.txt")


def test_a_run_without_scored_images_says_so():
    with pytest.raises(InputError, match="no scored images"):
        command("review", finished_run().id)


def test_the_html_report_has_the_worst_images_though_the_photos_are_gone(run, tmp_path):
    shutil.rmtree(tmp_path / "photos")
    command("export", run.id, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    pictures = re.findall(r"data:image/jpeg;base64,([^\"]+)", page)
    assert len(pictures) == 12 and page.index("half a leaf") < page.index("a speck")
    photo = Image.open(io.BytesIO(base64.b64decode(pictures[0]))).resize((160, 120))
    assert photo.getpixel((60, 90)) == pytest.approx((60, 90, 77), abs=4)


@pytest.mark.parametrize("lacking", BLINDNESS)
def test_colour_blind_people_can_tell_the_errors_from_each_other_and_from_grey(lacking):
    colours = np.array([*ERROR_COLOURS.values(), (40, 40, 40), (100, 100, 100), (165, 165, 165)]) / 255
    seen = 255 * (colours**2.2 @ np.transpose(BLINDNESS[lacking])).clip(0, 1) ** (1 / 2.2)
    distances = np.linalg.norm(seen[:5, None] - seen, axis=2)
    assert distances[~np.eye(5, 8, dtype=bool)].min() > 70
