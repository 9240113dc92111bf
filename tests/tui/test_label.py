"""The labelling screen, by mouse and by keys."""

import json

import numpy as np
import pytest
from PIL import Image
from textual import events

from segtui.data.formats.label_folder.stored import Maker
from segtui.errors import InputError
from segtui.record.state.reader import read_run
from segtui.record.storage.folder import create_run, list_runs
from segtui.tui.terminal.capabilities import Capabilities
from tests import scans
from tests.labelling.desk import read_back
from tests.predictions import files_in, ids_in
from tests.tiny import save_tiny_sam2
from tests.tiny_semantic import save_tiny_dino
from tests.tui.driving import opened
from tests.tui.labelling import drag, labelling

pytestmark = pytest.mark.usefixtures("real_runs")

CLASSES = "background,leaf"


@pytest.fixture
def photos(tmp_path):
    """Soil on the left and leaf on the right, and then the other way."""
    (tmp_path / "photos").mkdir()
    for name, way in (("a", 1), ("b", -1)):
        colours = np.repeat([[(120, 80, 50), (40, 170, 60)][::way]], 36, axis=1)
        noise = np.random.default_rng(ord(name)).integers(0, 12, (48, 72, 3))
        Image.fromarray((colours + noise).astype(np.uint8)).save(tmp_path / f"photos/{name}.png")
    return tmp_path / "photos"


@pytest.fixture
def labels(tmp_path):
    return tmp_path / "labels"


async def test_from_nothing_the_first_stroke_asks_for_classes_and_the_brush_needs_no_worker(photos, labels):
    async with labelling(photos, labels) as user:
        await user.sees("no worker", "0% labelled")
        await drag(user, (10, 10))
        await user.sees("Add classes")
        await user.paste("soil, [/leaf")
        await user.press("enter")
        await user.sees("1 ■ soil", "2 ■ [/leaf")
        await drag(user, (10, 5), (10, 30))
        await user.press("2")
        await drag(user, (30, 40), (30, 65))
        await user.press("e")
        await drag(user, (25, 65), (35, 65))
        await user.press("s")
        await drag(user, (20, 20))
        await user.sees("SAM2 needs the worker", "▸ ● a")
        await user.press("R")
        await user.sees("Rename the class")
        await user.paste("leaf")
        await user.press("enter")
        await user.sees("2 ■ leaf")
    dataset, read = read_back(labels)
    assert [(one.id, one.name) for one in dataset.classes] == [(1, "soil"), (2, "leaf")]
    assert read["a"][0][[10, 30, 30, 20], [20, 50, 65, 20]].tolist() == [1, 2, -1, -1]


async def test_a_class_s_key_holds_for_the_stroke_that_arrives_with_it(photos, labels):
    async with labelling(photos, labels, classes=CLASSES) as user:
        for key, row in ("1", 10), ("2", 24), ("1", 38):
            user.app.post_message(events.Key(key, key))
            await drag(user, (row, 10), (row, 30))
    assert ids_in(labels / "masks/a.png")[[10, 24, 38], 20].tolist() == [0, 1, 0]


async def test_keys_alone_draw_outline_split_and_undo_even_with_no_colour(photos, labels):
    async with labelling(photos, labels, (80, 24), Capabilities(0, False), classes=CLASSES) as user:
        await user.press("2", "o", "v", *["shift+right"] * 2, "shift+down", *["shift+left"] * 2, "v")
        await user.sees("2222222222", "leaf, drawn")
        await user.press("y")
        await user.sees("Tell objects apart")
        await user.press("y")
        await user.sees("right across")
        await user.press("f", "right", "up", "enter", "y", "shift+right", "down", "down", "v", *["up"] * 8, "enter")
        await user.press("x", "left", "down", "down", "down", "down", "enter")
        await user.sees("background, drawn")
        await user.press("u")
        await user.sees("leaf ")
    assert len(read_back(labels)[0].cases[0].slices[0].read_instances()) == 2


async def test_a_volume_is_labelled_on_the_slice_in_view_and_undo_goes_back_to_it(tmp_path, labels):
    scans.save(tmp_path / "scans/ct.nii.gz", scans.voxels(), scans.AXIAL)
    async with labelling(tmp_path / "scans", labels, classes=CLASSES) as user:
        await user.sees("axial 3")
        await user.press("2", "enter", "full_stop", "enter", "comma", "comma")
        await user.sees("axial 2")
        await user.press("u")
        await user.sees("axial 4")
    assert np.flatnonzero((read_back(labels)[1]["ct"] == 1).any(axis=(1, 2))).tolist() == [3]


async def test_one_key_in_a_review_mends_the_dataset_s_own_labels_and_trains_on_both(
    photos, labels, tmp_path, run_workload, monkeypatch
):
    monkeypatch.setattr("segtui.tui.label.link.Link.start", lambda link: link.close())
    monkeypatch.setattr("segtui.tui.label.training.start_run", create_run)
    data = tmp_path / "set"
    for folder in (data / "masks", tmp_path / "found"):
        folder.mkdir(parents=True)
        for name in "ab":
            Image.fromarray(np.tile(np.repeat(np.uint8([0, 1, 7]), 24), (48, 1))).save(folder / f"{name}.png")
    photos.rename(data / "images")
    run, before = run_workload("evaluate", data=data, predictions=tmp_path / "found", ignore=7).folder, files_in(data)
    async with opened(run, size=(100, 32)) as user:
        await user.sees("Review")
        await user.press("2")
        await user.sees("Worst first")
        await user.press("down", "l")
        await user.sees("Save the labels in")
        await user.press("enter")
        await user.sees("╭ b ", " Both ", "67% labelled")
        await user.press("1", "enter", "m")
        await user.sees("Tell objects apart")
        await user.press("y", "t")
        await user.until(lambda: user.app.screen.training.run)
        options = user.app.screen.training.run.spec().options
        await user.press("escape")
        await user.sees("Worst first")
    assert set(np.unique(ids_in(labels / "provenance/b.png"))) == {Maker.NOBODY, Maker.ORIGINAL, Maker.DRAWN}
    given = [options[key] for key in ("data", "more_data", "ignore", "task")]
    assert given == [str(data), [str(labels)], [7], "classes"] and files_in(data) == before


async def test_keys_that_are_typed_ahead_wait_for_their_image(photos, labels):
    async with labelling(photos, labels, classes=CLASSES) as user:
        await user.click("leaf")
        for key in ("enter", "j", "enter"):
            user.app.post_message(events.Key(key, None))
        await user.sees("● a", "● b")
    assert set(np.unique(ids_in(labels / "masks/b.png"))) == {1, 255}


async def test_the_prediction_follows_strokes_sam2_answers_clicks_and_a_trained_model_takes_over(
    photos, labels, tmp_path
):
    models = {"encoder": str(save_tiny_dino(tmp_path / "dino")), "sam2": str(save_tiny_sam2(tmp_path / "sam2"))}
    async with labelling(photos, labels, classes=CLASSES, worker=True, train_time=2, **models) as user:
        page = user.app.screen.labels
        await drag(user, (5, 15), (42, 15))
        await user.press("2")
        await drag(user, (5, 55), (42, 55))
        await user.sees("model from strokes", "● ready")
        await user.press("a", "n")
        await user.sees("╭ b ", "model from strokes", "● ready")
        await user.press("a", "t")
        await user.sees("100% labelled", "training")
        await user.until(lambda: page.editor.guess.model.endswith("checkpoint"))
        await user.press("s")
        await drag(user, (10, 10), (40, 60))
        await user.until(lambda: page.editor.prompting and page.editor.prompting.mask is not None)
        await drag(user, (20, 20), button=3)
        await user.until(lambda: len(page.editor.prompting.clicks) == 1 and not page.editor.asked)
        mask, worker = page.editor.prompting.mask, user.app.screen.link.run
    stored, makers = ids_in(labels / "masks/b.png"), ids_in(labels / "provenance/b.png")
    assert mask.any() and np.array_equal(makers == Maker.CHOSEN, mask) and stored[mask].all()
    assert (ids_in(labels / "masks/a.png") == (np.arange(72) >= 36)).mean() > 0.95
    assert (stored == (np.arange(72) < 36))[~mask].mean() > 0.9
    assert json.loads((labels / "provenance/b.json").read_text())["models"][1] == models["sam2"]
    await user.until(lambda: not read_run(worker).live)
    states = {state.spec.workload: state for state in map(read_run, list_runs())}
    assert (states["label"].status, states["label"].results["masks"]) == ("ok", 2)
    assert any("accepted from a model" in warning for warning in states["train"].warnings)


def test_the_command_names_what_is_wrong(segtui, photos):
    assert "needs a folder to save" in segtui("label", photos).err
    assert "needs a terminal" in segtui("label", photos, "-o", "labels").err


async def test_labels_within_the_data_are_refused(photos):
    with pytest.raises(InputError, match="lies within the data"):
        async with labelling(photos, photos / "labels"):
            pass
    assert not (photos / "labels").exists()
