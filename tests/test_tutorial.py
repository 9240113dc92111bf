"""The commands of the tutorial and of the pages on scans and cells, with a tiny encoder and little training."""

import asyncio
import csv
import re
import shlex
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from segtui.data.field import CROP, draw_field
from segtui.record.storage.folder import find_run
from segtui.review.index import read_review
from tests.manual import assert_results_are_as_described
from tests.tiny_semantic import save_tiny_dino
from tests.tui.driving import opened
from tests.tui.labelling import drag

DOCS = Path(__file__).parent.parent / "docs"
TABLES = ("objects.csv", "images.csv")


def follow(page, segtui, folder, quick, in_review=lambda: None):
    workloads = {"check-data": ["--json"], "train": [*quick, "--json"], "predict": ["--json"], "evaluate": ["--json"]}
    done = {}
    for block in re.findall(r"^```sh\n(.*?)^```", (DOCS / page).read_text(), re.S | re.M):
        for _, *words in map(shlex.split, block.splitlines()):
            if words[0] == "review":  # which needs a terminal
                in_review()
            elif "model=last" in words:
                done["train again"] = segtui(*words, "--set", "epochs=1", "--json", cwd=folder)
            else:
                done[words[0]] = segtui(*words, *workloads.get(words[0], ()), cwd=folder)
    assert {name: run.code for name, run in done.items()} == dict.fromkeys(done, 0)
    for name in workloads.keys() & done:
        assert_results_are_as_described(name, done[name].json["results"])
    return done


async def fill_the_crop_plants():
    _, truth = draw_field(np.random.default_rng([1, 4]))
    leaves, count = ndimage.label(ndimage.binary_erosion(truth == CROP, iterations=6))
    async with opened(find_run("last")) as user:
        await user.sees("Review")
        await user.press("2")
        await user.sees("╭ val-04")
        await user.press("l")
        await user.sees("Save the labels in")
        await user.press("enter")
        await user.sees(" Both ")
        await user.press("2", "f")
        for leaf in ndimage.center_of_mass(leaves > 0, leaves, range(1, count + 1)):
            if truth[pixel := tuple(map(round, leaf))] == CROP:
                await drag(user, pixel)


def test_the_tutorial_runs_and_finds_and_mends_the_wrong_label(segtui, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("segtui.tui.label.link.Link.start", lambda link: link.close())  # filling needs no models
    tiny = f"model={save_tiny_dino(tmp_path / 'tiny')}"
    quick = ["--set", tiny, "--set", "epochs=4", "--set", "crop=48", "--set", "scale=0.5"]
    done = follow("tutorial.md", segtui, tmp_path, quick, lambda: asyncio.run(fill_the_crop_plants()))
    again, truth = done["train again"].json["results"], draw_field(np.random.default_rng([1, 4]))[1]
    assert (again["labels_replaced"], again["train_images"], again["val_images"]) == (1, 24, 10)
    assert (np.array(Image.open(tmp_path / "labels/masks/val-04.png"))[truth == CROP] == CROP).mean() > 0.8
    results = done["evaluate"].json["results"]
    assert [each["name"] for each in results["per_class"]] == ["soil", "crop", "weed"]
    assert "val-04" in results["worst"][0]["image"]
    assert len(list((tmp_path / "masks").glob("new-*.png"))) == 6
    assert "val-0" in (tmp_path / "report.html").read_text()


def test_the_page_on_scans_runs_and_finds_the_wrong_label(segtui, tmp_path):
    trained = follow("scans.md", segtui, tmp_path, ["--set", "epochs=1", "--set", "scale=0.6"])["train"].json
    assert trained["results"]["chosen"]["model"] == "unet3d"
    cases = read_review(Path(trained["dir"]) / "artifacts").images
    assert min(cases, key=lambda case: dict(case.ious)[1]).name == "val-03"  # class 1 is the liver
    scan, mask = (nibabel.load(tmp_path / folder / "new-01.nii.gz") for folder in ("body/new", "masks"))
    assert mask.shape == scan.shape and np.allclose(mask.affine, scan.affine)
    with (tmp_path / "masks/images.csv").open() as table:
        assert [float(row["liver ml"]) > 0 for row in csv.DictReader(table)] == [True] * 3


def test_sample_data_keeps_what_a_folder_holds(segtui, tmp_path):
    (tmp_path / "field").mkdir()
    (tmp_path / "field/mine.txt").touch()
    assert segtui("sample-data", tmp_path / "field").code == 2
    assert [path.name for path in (tmp_path / "field").iterdir()] == ["mine.txt"]


def test_the_page_on_cells_runs_and_counts_them(segtui, tmp_path):
    quick = ["--set", f"model={save_tiny_dino(tmp_path / 'tiny')}", "--set", "epochs=3", "--set", "batch_size=6"]
    done = follow("objects.md", segtui, tmp_path, quick)
    trained, scored = (done[name].json["results"] for name in ("train", "evaluate"))
    assert trained["task"] == "objects" and scored["object_f1"] > 0.7
    for key in ("object_f1", "count_error", "mask_ap"):
        assert scored[key] == pytest.approx(trained[key], abs=1e-3)
    assert "val-03" in scored["worst"][0]["image"]
    cells, images = (list(csv.DictReader((tmp_path / "counted" / name).read_text().splitlines())) for name in TABLES)
    assert sum(int(row["live count"]) + int(row["dead count"]) for row in images) == len(cells) > 40
    shown = re.search(r"^\| columns .*?\n\n", (DOCS / "objects.md").read_text(), re.S | re.M)[0]
    assert set(re.findall(r"`(\w+)`", shown)) <= cells[0].keys()
    assert (tmp_path / "counted/ids/new-01.png").exists() and (tmp_path / "counted/geojson/new-01.geojson").exists()
