"""Checkpoints, outputs and runs that `scripts/record_models.py` had the release 6537ade write, after an upgrade."""

import csv
import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import segtui
from segtui.record.state.result import load_result
from segtui.record.storage.folder import RunFolder
from segtui.report.export import write_export
from segtui.review.index import read_review
from segtui.review.maps import Maps
from tests.release.documents import assert_holds
from tests.release.project import STORED, STORED_MODELS, Project, counts, files_in
from tests.release.surface import PREDICTIONS, SEGMENT

RUNS = sorted(path.name for path in (STORED_MODELS / "runs").iterdir())
RESUMED = json.loads((STORED_MODELS / "resumed.json").read_text())


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, STORED_MODELS)


def ids_in(path):
    return tifffile.imread(path) if path.suffix == ".tif" else np.asarray(Image.open(path))


@pytest.mark.parametrize("run", RUNS, ids=[name.partition("-")[2] for name in RUNS])
def test_a_run_gives_its_result_from_its_events_alone_and_exports_a_report(project, monkeypatch, run):
    monkeypatch.setenv("SEGTUI_HOME", str(project.path))
    folder = RunFolder(project.runs / run)
    then = json.loads(folder.result_file.read_text())
    for cache in [folder.result_file, *folder.path.rglob("summary.json")]:
        cache.unlink()
    write_export([folder], project.path / "report.html")
    assert_holds(json.loads(json.dumps(load_result(folder))), then, run)
    assert then["id"] in (project.path / "report.html").read_text()


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_checkpoint_gives_the_masks_and_the_uncertainty_that_it_gave(name):
    """`enlarged` is a whole network. The others have a frozen encoder: one has a `side`, and one reads 16-bit bands."""
    checkpoint, data, output = (STORED_MODELS / PREDICTIONS[name][key] for key in ("model", "data", "output"))
    model = segtui.load_model(checkpoint, "cpu")
    assert [(one.id, one.name) for one in model.classes] == [(0, "background"), (1, "box"), (2, "line")]
    rows = list(csv.reader((output / "uncertainty.csv").read_text().splitlines()))[1:]
    assert len(rows) == sum(path.is_file() for path in data.rglob("*"))
    for image, _, uncertainty in rows:
        (prediction,) = model.predictions(data / image)
        then = ids_in(next(output.glob(f"{image.partition('.')[0]}.*")))
        assert len(np.unique(then)) > 1
        assert (prediction.labels == then).mean() > 0.999, image  # processors round differently
        assert prediction.uncertainty == pytest.approx(float(uncertainty), rel=0.005), image


@pytest.mark.parametrize("name", PREDICTIONS)
def test_predict_skips_what_the_release_wrote(project, name):
    output = project.path / PREDICTIONS[name]["output"]
    before = {path: content for path, (_, content) in files_in(output).items() if ".segtui" not in path.parts}
    result = project.launch("predict", **PREDICTIONS[name]).json
    items = len(list(output.rglob(".segtui/items/**/*.receipt")))
    assert (counts(result), result["warnings"]) == ({"done": 0, "skipped": items, "other_settings": 0, "failed": 0}, [])
    assert {path: path.read_bytes() for path in before} == before


def test_predict_keeps_a_mask_of_the_release_that_a_person_corrected(project):
    corrected = project.path / "masks/enlarged/a.png"
    Image.new("L", (56, 40), 1).save(corrected)
    result = project.launch("predict", **PREDICTIONS["enlarged"], overwrite=True).json
    assert (result["status"], result["results"]["done"] >= 2) == ("ok", True), result["cause"]
    assert (ids_in(corrected) == 1).all()


def test_segment_skips_what_the_release_wrote_and_adds_the_rest(project):
    shutil.copytree(STORED / "model", project.path / "model")
    before = files_in(project.path / "masks/segment")
    options = {"data": "plain/images", "output": "masks/segment", "limit": 3, "overlays": True}
    result = project.launch("segment", **options, **SEGMENT).json
    assert counts(result) == {"done": 1, "skipped": 2, "other_settings": 0, "failed": 0}
    assert before.items() <= files_in(project.path / "masks/segment").items()


def test_evaluate_scores_a_checkpoint_as_it_did_and_knows_what_it_learnt_from(project):
    then = json.loads((project.run_named("evaluate") / "result.json").read_text())["results"]
    trained = json.loads((project.run_named("enlarged") / "result.json").read_text())["results"]
    now = project.launch("evaluate", model="models/enlarged", data="plain", split="all").json["results"]
    assert now["miou_all"] == pytest.approx(then["miou"], abs=0.001)
    assert (now["images"], now["miou"]) == (trained["val_images"], pytest.approx(trained["miou"], abs=0.001))


@pytest.mark.parametrize("name", RESUMED)
def test_a_stopped_train_resumes_with_the_same_plan_and_the_same_images_held_out(project, name):
    folder, then = project.run_named(name), dict(RESUMED[name])
    result = project.segtui("resume", folder, "--json").json
    assert result["status"] == "ok", result["cause"]
    assert sorted(image.name for image in read_review(folder / "artifacts").images) == then.pop("held_out")
    assert result["results"]["last_miou"] == pytest.approx(then.pop("last_miou"), abs=0.02)
    assert_holds(result["results"], then, "results")
    assert result["metrics"]["loss"]["count"] == then["steps"]  # no step was taken twice


def test_a_review_holds_each_images_truth_and_prediction_and_its_flags(project):
    folder = project.run_named("evaluate")
    review = read_review(folder / "artifacts")
    assert len(review.images) == 10
    for image in review.images:
        truth, predicted = Maps(review, image).sample(*map(np.arange, image.shape))
        np.testing.assert_array_equal(truth, ids_in(project.path / "plain/masks" / f"{image.name}.png"))
        ious = [((truth == n) & (predicted == n)).sum() / ((truth == n) | (predicted == n)).sum() for n in range(3)]
        assert image.score == pytest.approx(np.mean(ious))
    assert project.segtui("flags", folder).out.split() == ["0"]
